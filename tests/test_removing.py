"""A copy is `remove` only if each part of it, and each file beside it, is accounted for."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
import tifffile
from costly import invoice, photo, taken
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from instdisc_jax.data.split import Split
from instdisc_jax.duplicates import decide, lettering
from instdisc_jax.duplicates.companions import Companions
from instdisc_jax.duplicates.kinds import Kind

PHOTO = photo(0)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
GAIN_MAP = b'<x xmlns:hdrgm="urn:gain-map" hdrgm:Version="1.0"/>'
NOWHERE = [os.path.join(os.path.dirname(__file__), x) for x in ("no copy.jpg", "no kept.jpg")]
TOO_SMALL = "its print is too small to show that it is of the same page"


def saved(form, image=PHOTO, **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def files(copy, kept, paths=NOWHERE):
    pictures = Split(["copy", "kept"], [copy, kept].__getitem__)
    return [decide.File(pictures, n, x, "", "", "", "") for n, x in enumerate(paths)]


def loss(copy, kept, paths=NOWHERE):
    """Returns the reason for review, given the two files' bytes."""
    return decide.loss(*files(copy, kept, paths), Kind.RESIZED, Companions())


def jpeg(kind, content, **options):
    file = saved("JPEG", **options)
    return file[:2] + struct.pack(">BBH", 0xFF, kind, len(content) + 2) + content + file[2:]


def png(kind, content):
    file, chunk = saved("PNG"), kind + content
    chunk = struct.pack(">I", len(content)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return file[:33] + chunk + file[33:]


def webp(kind, content):
    body = saved("WEBP", lossless=True, exif=b"")[8:] + kind + struct.pack("<I", 4) + content
    return b"RIFF" + struct.pack("<I", len(body)) + body


def tiff(*extra_bands, **options):
    tifffile.imwrite(
        file := io.BytesIO(), np.dstack([PHOTO, *extra_bands]), metadata=None, **options
    )
    return file.getvalue()


def photoshop(kind, content):
    return jpeg(0xED, b"Photoshop 3.0\0" + struct.pack(">4sHHI", b"8BIM", kind, 0, 4) + content)


def notes(*pairs):
    info = PngInfo()
    for name, text in pairs:
        info.add_itxt(name, text, zip=True)
    return saved("PNG", pnginfo=info)


def with_tag(number, value):
    (exif := Image.Exif())[number] = value
    return saved("JPEG", exif=exif)


HARMLESS = {
    "JPEG": saved("JPEG", dpi=(72, 72), icc_profile=SRGB, restart_marker_rows=1) + b"\0\0",
    "progressive": saved("JPEG", progressive=True),
    "encoder's comment": jpeg(0xFE, b"CREATOR: gd-jpeg v1.0 (using IJG JPEG v80), quality = 75\n"),
    "IPTC's digest": photoshop(0x0425, b"1234"),
    "sRGB by EXIF": with_tag(0xA001, 1),
    "PNG": saved("PNG", dpi=(72, 72), icc_profile=SRGB),
    "sRGB by gamma": png(b"gAMA", struct.pack(">I", 45455)),
    "sRGB by code": png(b"cICP", bytes([1, 13, 0, 1])),
    "program's name": png(b"zTXt", b"Software\0\0" + zlib.compress(b"An editor")),
    "WebP": saved("WEBP", lossless=True, icc_profile=SRGB),
    "BMP": saved("BMP"),
    "TIFF": saved("TIFF", compression="tiff_lzw", icc_profile=SRGB),
    "BigTIFF in tiles": tiff(bigtiff=True, tile=(64, 64)),
    "big-endian TIFF": tiff(byteorder=">"),
}
COSTLY = {
    "APP11": jpeg(0xEB, b"JP content credentials"),
    "APP0": jpeg(0xE0, b"JFXX\0\x10 a thumbnail"),
    "APP1": jpeg(0xE1, b"http://ns.adobe.com/xmp/extension/\0 a depth map"),
    "comment": jpeg(0xFE, b"Created with GIMP, for Grandmother", comment="Lavc61"),
    "resource 2000": photoshop(2000, b"path"),
    "IPTC": photoshop(0x0404, b"\x1c\2\0\0"),
    "stray bytes": saved("JPEG").replace(b"\xff\xdb", b"note\xff\xdb", 1),
    "further pictures": saved("MPO", save_all=True, append_images=[PHOTO], xmp=GAIN_MAP),
    "after the picture": saved("JPEG") + saved("JPEG", PHOTO.convert("L")),
    "EXIF thumbnail": saved("JPEG", exif=taken(0) + saved("JPEG", PHOTO.reduce(8))),
    "DateTimeOriginal": jpeg(0xE1, Image.Exif().tobytes(), exif=taken(0)),
    "ColorSpace": with_tag(0xA001, 65535),
    "colour profile": saved("JPEG", icc_profile=b"cut short"),
    "cICP": png(b"cICP", bytes([12, 13, 0, 1])),
    "gAMA": png(b"gAMA", struct.pack(">I", 100_000)),
    "PNG chunk mkBF": png(b"mkBF", b"layers"),
    "[Comment]": notes(("Comment", "one"), ("Comment", "")),
    "data after": saved("PNG") + saved("PNG"),
    "WebP chunk PSAI": webp(b"PSAI", b"edit"),
    "XMP": saved("WEBP", lossless=True, xmp=b"<rating/>"),
    "(data after the picture)": saved("BMP") + b"more",
    "kind of BMP": saved("BMP", PHOTO.convert("RGBA")),
    "tag 65000": tiff(extratags=[(65000, "s", 0, "private", False)]),
    "besides the picture": tiff() + b"layers",
    "more bands": tiff(PHOTO.convert("L"), photometric="rgb", extrasamples=["unspecified"]),
    "palette": saved("PNG", PHOTO.quantize()),
    "GIF": saved("GIF", Image.linear_gradient("L"), optimize=False),
    "HEIF": saved("HEIF", color_primaries=12, save_nclx_profile=True),
    "cannot be read": saved("JPEG")[:-2],
    "parts cannot": saved("JPEG", exif=Image.Exif().tobytes()[:-2]),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_what_says_only_how_the_pixels_are_stored_is_no_loss(name):
    assert loss(HARMLESS[name], saved("PNG", compress_level=1)) == ""


@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
@pytest.mark.parametrize("words", COSTLY)
def test_any_other_part_is_named(words):
    assert words in loss(COSTLY[words], saved("PNG", compress_level=1))


def test_a_part_that_the_kept_file_holds_too_is_no_loss():
    copy = jpeg(0xEB, b"credentials", quality=60, exif=taken(0))
    assert loss(copy, jpeg(0xEB, b"credentials", quality=95, exif=taken(0))) == ""
    assert "APP11" in loss(copy, jpeg(0xEB, b"others", quality=95, exif=taken(0)))
    assert loss(saved("JPEG", xmp=b"<x/>"), notes(("XML:com.adobe.xmp", "<x/>"))) == ""


def test_colours_under_an_eraser_are_a_loss():
    erased = np.array(PHOTO.convert("RGBA"))
    erased[:30, :30, 3] = 0
    cleared = erased * (erased[..., 3:] > 0)
    erased, cleared = (saved("PNG", Image.fromarray(x)) for x in (erased, cleared))
    assert "where it is transparent" in loss(erased, cleared)
    assert loss(cleared, erased) == ""


def test_a_picture_in_a_table_or_an_archive_may_have_a_caption():
    assert "other columns" in loss(saved("PNG"), saved("PNG"), paths=["", ""])


@pytest.mark.parametrize("width", [70, 140, 350, 700])
def test_no_thumbnail_of_another_page_is_removed(width):
    page, other = invoice("Total 130.00"), invoice("Total 180.00")
    own, another = (saved("JPEG", x.resize((width, width // 2)), quality=30) for x in (page, other))
    assert loss(another, saved("PNG", page))
    assert loss(own, saved("PNG", page)) == ("" if width > 300 else TOO_SMALL)


def test_print_is_found_however_the_page_lies_and_scattered_marks_are_none():
    page = invoice("Total 130.00")
    for angle in 0, 8, 90:
        turned = page.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
        assert 8 <= lettering.letter_height(np.asarray(turned)) <= 12
    dotted = np.full((400, 400, 3), 255, "u1")
    for y, x in np.random.default_rng(0).integers(0, 390, (80, 2)):
        dotted[y : y + 6, x : x + 6] = 0
    assert lettering.letter_height(dotted) == np.inf


@pytest.mark.parametrize("quality", [30, 85])
def test_a_webp_is_compared_at_its_own_quality(quality):
    spotted = np.array(PHOTO)
    spotted[50:56, 50:56] ^= 64
    own, other = (
        saved("WEBP", x, quality=quality, icc_profile=SRGB)
        for x in (PHOTO, Image.fromarray(spotted))
    )
    assert loss(own, saved("PNG")) == ""
    assert "at full size" in loss(other, saved("PNG"))


def test_a_file_saved_again_at_about_its_quality_is_no_original_though_it_is_longer():
    first = saved("JPEG", quality=83, optimize=True)
    again = saved("JPEG", Image.open(io.BytesIO(first)), quality=82)
    assert len(again) > len(first)
    assert decide.is_original(*files(first, again), Kind.RESIZED)
    assert not decide.is_original(*files(again, first), Kind.RESIZED)


def test_a_faint_spot_counts_where_the_rest_is_exact():
    spotted = np.array(large := PHOTO.resize((640, 480)))
    spotted[200:208, 200:208] ^= 16
    own, other = (saved("JPEG", x, quality=20) for x in (large, Image.fromarray(spotted)))
    assert loss(own, saved("PNG", large)) == ""
    assert "at full size" in loss(other, saved("PNG", large))


def orphaned(folder, copy, kept, **others):
    for name, text in ({copy: "picture", kept: "picture"} | others).items():
        (folder / name).write_text(text)
    return Companions().orphaned(str(folder / copy), str(folder / kept))


LONG = "Screenshot_20240501-100000_An app with a long name"


@pytest.mark.parametrize(
    ("picture", "companion"),
    [
        *(("IMG_1.jpg", f"IMG_1{x}") for x in (".XMP", ".AAE", ".MOV", ".png", ".caption", "")),
        ("IMG_1.JPG", "img_1.jpg.supplemental-metadata.json"),
        ("IMG_1.jpg", "IMG_1.jpg.supplemental-me.json"),
        ("IMG_1.jpg", "._IMG_1.jpg"),
        ("IMG_1(1).jpg", "IMG_1.jpg(1).json"),
        ("IMG_1(2).jpg", "IMG_1.jpg.supplemental-metadata(2).json"),
        ("v1.2 [é].jpg", "v1.2 [e\u0301].txt"),
        (f"{LONG}.jpg", f"{LONG[:46]}.json"),
        (f"{LONG}.jpg", f"{LONG[:46]}(1).json"),
    ],
)
def test_a_file_of_its_stem_belongs_to_it(tmp_path, picture, companion):
    assert orphaned(tmp_path, picture, "kept.jpg", **{companion: "its own"}) == companion


@pytest.mark.parametrize(
    ("copy", "kept", "others", "expected"),
    [
        ("10.jpg", "b.jpg", {"1.json": "", "100.txt": "", "10(1).json": ""}, ""),
        ("a(1).jpg", "a.jpg", {"a.jpg.json": "", "a.jpg(2).json": ""}, ""),
        ("a.jpg", "b.jpg", {"a.txt": "cat", "b.jpg.TXT": "cat"}, ""),
        ("a.jpg", "b.jpg", {"a.txt": "cat", "b.txt": "dog"}, "a.txt"),
        ("a.jpg", "b.jpg", {"a.txt": "", "b.lock": ""}, "a.txt"),
        ("a.jpg", "a.png", {"a.txt": "of both", "a.png.json": "of the kept one"}, ""),
        ("a.jpg", "a.png", {"a.jpg.json": "its own"}, "a.jpg.json"),
        ("a.jpg", "a.small.jpg", {}, ""),
        ("a.jpg.png", "a.jpg", {}, ""),
        ("a.jpg", "a.jpg.png", {}, ""),
    ],
)
def test_the_kept_file_and_what_it_has_too_are_no_loss(tmp_path, copy, kept, others, expected):
    assert orphaned(tmp_path, copy, kept, **others) == expected


def test_a_folder_is_listed_once(tmp_path, monkeypatch):
    listed, scandir, companions = [], os.scandir, Companions()
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for n in range(3):
        companions.orphaned(str(tmp_path / f"{n}.jpg"), str(tmp_path / "kept.jpg"))
    assert listed == [str(tmp_path)]
