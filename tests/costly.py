"""Look-alikes of which a careless `remove` would lose something, and plain copies beside them."""

import io
import shutil

import cv2
import numpy as np
import tifffile
from hard import WIDE_GAMUT, in_wide_gamut
from PIL import ExifTags, Image, ImageDraw, ImageOps
from PIL.PngImagePlugin import PngInfo
from support import scene


def photo(seed):
    """Returns a scene with fine detail, which shrinking loses."""
    grain = np.random.default_rng(seed).normal(0, 30, (120, 160, 1)).astype("f4")
    pixels = scene(seed, 160, 120) + cv2.GaussianBlur(grain, (0, 0), 0.8)[..., None]
    return Image.fromarray(np.uint8(pixels.clip(0, 255)))


def taken(second):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 10:00:0{second}"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    return exif.tobytes()


def invoice(total):
    page = Image.new("RGB", (1400, 700), "white")
    for row, line in enumerate([*["Bolts, nuts and washers " * 6] * 20, total]):
        ImageDraw.Draw(page).text((60, 40 + 30 * row), line, "black", font_size=18)
    return page


def as_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def write_costly(root):
    """Returns each file's action and words of its reason. Each case has a photo of its own."""
    expected, photos = {}, map(photo, range(100, 200))

    def add(name, image, action, reason="", **options):
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / image, path) if isinstance(image, str) else image.save(path, **options)
        expected[name] = action, reason
        return path

    x, half = next(photos), (80, 60)
    add("plain.jpg", x, "keep", quality=92, exif=taken(0))
    add("plain copy.jpg", "plain.jpg", "remove", "plain.jpg has the same bytes")
    add("plain small.jpg", x.resize(half), "remove", "all that it holds", comment="Lavc61")
    add("plain nearest.png", as_jpeg(x, 92).resize(half, Image.Resampling.NEAREST), "remove")
    add("plain.webp", x, "remove")
    add("plain.avif", x.resize(half), "review", "AVIF")
    add("plain noted.jpg", x.resize(half), "review", "(comment)", comment="Grandmother")
    (text := PngInfo()).add_text("parameters", "a prompt")
    add("plain prompted.png", x.resize(half), "review", "[parameters]", pnginfo=text)
    motion = add("plain motion.jpg", x.resize(half), "review", "after the picture")
    motion.write_bytes(motion.read_bytes() + b"....ftypmp42")
    add("plain described.jpg", "plain.jpg", "review", "plain described.txt belongs to it")
    (root / "plain described.txt").write_text("A caption")

    x = next(photos)
    add("scan a.tif", x, "keep", save_all=True, append_images=[next(photos)])
    add("scan b2.tif", x, "review", "2 frames", save_all=True, append_images=[next(photos)])
    x = next(photos).quantize()
    add("moving.gif", x, "keep", save_all=True, append_images=[next(photos)])
    add("moving poster.png", x.convert("RGB").resize((320, 240)), "review", "wider")

    add("invoice 130.jpg", invoice("Total 130.00"), "keep", quality=85)
    add("invoice 180.jpg", invoice("Total 180.00"), "keep", "at full size")
    add("invoice 180 (1).jpg", "invoice 180.jpg", "remove", "invoice 180.jpg has the same")
    add("invoice 180 small.jpg", invoice("Total 180.00").resize((1050, 525)), "remove", "180.jpg")
    add("invoice 160.jpg", invoice("Total 160.00"), "review", "at full size")

    x = next(photos)
    add("burst 0.jpg", x, "keep", quality=92, exif=taken(0))
    add("burst 1.jpg", x, "review", "DateTimeOriginal", quality=90, exif=taken(1))
    x = next(photos)
    grain = np.random.default_rng(0).integers(-5, 6, (120, 160, 1))
    add("tripod 0.png", x, "keep")
    add("tripod 1.jpg", Image.fromarray(np.uint8((x + grain).clip(0, 255))), "review", quality=98)

    phone = add("phone.heic", next(photos), "keep", quality=50, exif=taken(0))
    add("phone.jpg", Image.open(phone), "remove", quality=98, exif=taken(0))

    for name, options in ("camera", {"exif": taken(0)}), ("stripped", {}):
        x = Image.open(add(f"{name}.jpg", next(photos), "keep", **options)).convert("RGB")
        add(f"{name} pasted.png", x, "remove", exif=b"")
        add(f"{name} saved again.jpg", x, "remove", quality=98)
        add(f"{name} enlarged.jpg", x.resize((320, 240)), "review", "wider", quality=95)
    x = next(photos)
    add("unturned.jpg", x, "keep", exif=taken(0))
    add("unturned mirrored.jpg", ImageOps.mirror(x), "review", "(mirrored)", quality=98)
    x = next(photos)
    add("large.jpg", x, "keep", quality=95)
    add("large thumbnail.jpg", x.resize(half), "review", "capture", quality=95, exif=taken(0))

    x = next(photos)
    add("colour.jpg", x, "keep")
    add("colour in grey.png", x.convert("L"), "review", "(grey)")
    ImageDraw.Draw(marked := x.copy()).text((20, 40), "PROOF", "white", font_size=36)
    add("colour watermarked.png", marked, "review", "watermark")

    x = next(photos)
    add("wide.png", in_wide_gamut(x), "keep", icc_profile=WIDE_GAMUT)
    add("wide in sRGB.jpg", x, "remove")
    x = next(photos)
    add("narrow.jpg", x, "keep", quality=95, exif=taken(0))
    add("narrow in wide.jpg", in_wide_gamut(x), "review", "colour space", icc_profile=WIDE_GAMUT)

    (x := next(photos)).paste((128, 128, 128), (0, 0, 30, 30))
    (clear := x.convert("RGBA")).paste((0, 0, 0, 0), (0, 0, 30, 30))
    add("opaque.bmp", x, "keep")
    add("opaque but a corner.png", clear, "review", "transparency")
    add("opaque with alpha.png", x.convert("RGBA"), "remove")

    deep = np.uint16(next(photos)) * 256
    for name, values, verdict in ("a", deep, ("keep", "")), ("b2", deep + 9, ("review", "8 bits")):
        tifffile.imwrite(root / f"deep {name}.tif", values)
        expected[f"deep {name}.tif"] = verdict

    add("cat/1.png", next(photos), "keep")
    add("dog/1.png", "cat/1.png", "review", "its folder is dog, and the kept one's is cat")
    add("1.png", "cat/1.png", "remove")

    outside = root.parent / "outside"
    (outside / "folder").mkdir(parents=True)
    shutil.copy(add("the only file here.png", next(photos), "keep"), outside / "a.png")
    (root / "a.png").symlink_to(outside / "a.png")
    expected["a.png"] = "remove", "same bytes"
    (root / "cat/shared").symlink_to(outside / "folder")
    add("cat/ours.png", next(photos), "keep")
    add("cat/shared/x.png", "cat/ours.png", "review", "linked folder")
    add("b.png", next(photos), "keep")
    add("b target.png", "b.png", "review", "dog/b.png is a link to it")
    (root / "dog/b.png").symlink_to("../b target.png")
    return expected
