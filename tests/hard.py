"""Pictures that tools for search and duplicates are known to get wrong."""

import random

import numpy as np
import tifffile
from imagecodecs import cms_profile, cms_transform, png_encode
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from support import scene

PHOTO = Image.fromarray(scene(0, 400, 300))
WIDE_GAMUT = cms_profile("adobergb")
COPIES = {
    "a_thumbnail.jpg": (PHOTO.resize((120, 90)), "resized"),
    "barred.png": (ImageOps.expand(PHOTO, (0, 50), "white"), "letterboxed"),
    "bright.jpg": (ImageEnhance.Brightness(PHOTO).enhance(1.2), "brighter"),
    "cropped.jpg": (PHOTO.crop((12, 20, 380, 290)), "cropped"),
    "letterboxed.jpg": (ImageOps.pad(PHOTO, (320, 320)), "letterboxed, resized"),
    "mirrored.jpg": (ImageOps.mirror(PHOTO), "mirrored"),
    "original copy.png": (PHOTO, "identical"),
    "rough.jpg": (PHOTO, "saved again"),
    "squashed.jpg": (PHOTO.resize((256, 256)), "squashed"),
    "turned.jpg": (PHOTO.rotate(90, expand=True), "turned"),
}


def in_wide_gamut(image):
    pixels = cms_transform(
        np.asarray(image), cms_profile("srgb"), WIDE_GAMUT, colorspace="rgb", outcolorspace="rgb"
    )
    return Image.fromarray(pixels)


def write_forms(out):
    """Each is the photo; in grey if so named, and with a white of 4095 if named 12."""
    out.mkdir()
    pixels, grey = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))
    clear, exif = PHOTO.convert("RGBA"), Image.Exif()
    clear.putpixel((0, 0), (0, 0, 0, 0))
    exif[0x0112] = 6
    clear.save(out / "alpha.avif", quality=97)
    clear.save(out / "alpha.tif")
    for name in "phone.avif", "phone.tif":
        options = {"quality": 97} if "avif" in name else {}
        PHOTO.rotate(90, expand=True).save(out / name, exif=exif.tobytes(), **options)
    deep, turn = np.uint16(clear) * 257, [(0x0112, "H", 1, 6)]
    for name, values, options in [
        ("zstd", pixels, {"compression": "zstd"}),
        ("lzma", pixels, {"compression": "lzma"}),
        ("float", pixels / 255, {"compression": "zstd", "photometric": "rgb"}),
        ("planes", deep[..., :3].transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": 2}),
        ("deep_alpha", deep, {"extrasamples": ["assocalpha"], "compression": "lzw"}),
        ("deep_phone", np.rot90(deep), {"extratags": turn}),
        ("deep_cmyk", np.uint16(PHOTO.convert("CMYK")) * 257, {"photometric": "separated"}),
        ("grey_float", np.float32(grey) / 255, {}),
        ("grey_32_bit", np.uint32(grey) * 0x01010101, {}),
        ("grey_signed", np.int16(grey) * 128, {}),
        ("grey_inverted", 65535 - np.uint16(grey) * 257, {"photometric": "miniswhite"}),
        ("12_colour", np.uint16(pixels) * 16, {}),
    ]:
        tifffile.imwrite(out / f"{name}.tif", values, **options)
    wide = in_wide_gamut(PHOTO)
    for suffix in "png", "webp":
        wide.save(out / f"wide.{suffix}", icc_profile=WIDE_GAMUT, lossless=True)
    tifffile.imwrite(out / "wide_deep.tif", np.uint16(wide) * 257, iccprofile=WIDE_GAMUT)
    wide.putalpha(clear.getchannel("A"))
    wide.save(out / "wide_alpha.png", icc_profile=WIDE_GAMUT)
    (out / "deep_alpha.png").write_bytes(png_encode(deep))
    (out / "12_colour.png").write_bytes(png_encode(np.uint16(pixels) * 16))
    for suffix in "png", "tif", "pgm":
        Image.fromarray(np.uint16(grey) * 16).save(out / f"grey_12.{suffix}")
    return out


def write_copies(out):
    out.mkdir(exist_ok=True)
    PHOTO.save(out / "original.png")
    for name, (image, _) in COPIES.items():
        image.save(out / name)
    return out


def text(seed, size, top, lines=99):
    page, rng = Image.new("RGB", size, "white"), random.Random(seed)
    words = "bank row image noise vector batch label score query shard epoch loss".split()
    for y in range(top, size[1] - 40, 24)[:lines]:
        ImageDraw.Draw(page).text((40, y), " ".join(rng.choices(words, k=11)), 0, font_size=16)
    return page


def write_distinct(out):
    """No file is a copy of another. The links are page_0.png itself."""
    out.mkdir(exist_ok=True)
    Image.new("RGB", (900, 300)).save(out / "black.png")
    Image.new("RGB", (900, 300), "white").save(out / "white.png")
    for number, letter in enumerate("AKS"):
        for name, middle in ("panorama", PHOTO), ("wallpaper", Image.new("RGB", PHOTO.size)):
            wide = Image.fromarray(scene((number, len(name)), 1600, 300))
            wide.paste(middle, (600, 0))
            wide.save(out / f"{name}_{number}.jpg")
        art = Image.new("RGBA", (200, 200))
        ImageDraw.Draw(art).text((40, 10), letter, "black", font_size=160)
        art.save(out / f"transparent_{letter}.png")
        shirt = ImageOps.colorize(art.getchannel("A"), "white", ("red", "navy", "green")[number])
        shirt.save(out / f"product_{number}.png")
        shirt.convert("RGB", (0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0)).save(out / f"dyed_{number}.png")
        text(number, (620, 880), 40).save(out / f"page_{number}.png")
        screen = text(10 + number, (1280, 720), 120, lines=1)
        ImageDraw.Draw(screen).rectangle((0, 0, 1280, 80), "navy")
        screen.save(out / f"screenshot_{number}.png")
        Image.fromarray(np.uint16(scene(5 + number)[..., 0]) * 4).save(out / f"dim_{number}.png")
    (out / "a_link.png").symlink_to("page_0.png")
    (out / "a_hard_link.png").hardlink_to(out / "page_0.png")
    return out
