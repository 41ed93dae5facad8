"""Deep and transparent pictures, and the framing of whole ones."""

import io
import struct

import numpy as np
import pytest
import tifffile
from hard import PHOTO, WIDE_GAMUT, in_wide_gamut, write_forms
from imagecodecs import cms_profile
from PIL import Image
from support import flags, scene, write

import instdisc_jax
from instdisc_jax.data import crops
from instdisc_jax.data.decode import Photo, Unreadable
from instdisc_jax.data.sources import arrays


def test_every_form_decodes_to_the_photo(tmp_path):
    for path in write_forms(tmp_path / "forms").iterdir():
        photo = Photo(path.read_bytes(), 4095 * ("12" in path.name))
        expected = PHOTO.convert("L" if "grey" in path.name else "RGB").convert("RGB")
        error = np.abs(photo.pixels() - np.float32(expected)).mean()
        assert error < (2 if path.suffix == ".avif" else 0.7) and not photo.advice, path.name
    with pytest.raises(Unreadable, match="cut short"):
        Photo((tmp_path / "forms/deep_alpha.png").read_bytes()[:9000]).pixels()


@pytest.mark.parametrize(
    ("kind", "extras", "planar"),
    [("u2", 2 * [0], "contig"), ("u2", 2 * [0], "separate"), ("u2", 4 * [0], "contig")]
    + [("u2", [0, 0, 2], "contig"), ("f4", 2 * [0], "contig"), ("u1", 2 * [0], "contig")],
)
def test_a_tiff_of_bands_shows_its_first_three_as_colour(kind, extras, planar):
    white, expected = {"u1": 255, "u2": 65535, "f4": 1}[kind], np.array(PHOTO)
    bands = np.dstack([expected, *[np.full(expected.shape[:2], 255)] * (len(extras) - 2)])
    bands[:9, :, 3:] = 0
    if extras[-1]:  # Alpha.
        expected[:9] = 128
    bands = (bands * (white / 255)).astype(kind)
    options = {"photometric": "minisblack", "planarconfig": planar, "extrasamples": extras}
    bands = bands if planar == "contig" else bands.transpose(2, 0, 1)
    tifffile.imwrite(file := io.BytesIO(), bands, **options)
    level = 4095 * (kind == "u1")  # It is not for 8-bit files.
    np.testing.assert_array_equal(Photo(file.getvalue(), level).pixels(), expected)


def jpeg(image, profile=None):
    image.save(file := io.BytesIO(), "JPEG", quality=98, subsampling=0, icc_profile=profile)
    return Photo(file.getvalue())


def test_a_jpeg_is_converted_from_its_profile_at_any_reduction():
    for shrink in 1, 4:
        expected = np.float32(jpeg(PHOTO).pixels(shrink))
        assert np.abs(jpeg(in_wide_gamut(PHOTO)).pixels(shrink) - expected).mean() > 4
        assert np.abs(jpeg(in_wide_gamut(PHOTO), WIDE_GAMUT).pixels(shrink) - expected).mean() < 2
    linear = cms_profile("gray", gamma=1.0)
    assert np.abs(jpeg(Image.new("L", (8, 8), 55), linear).pixels() - 128.0).max() <= 1


def test_inks_are_converted_by_their_profile():
    ramps, corners = bytes(range(256)), bytes([255, 128, 128, 0, 128, 128]) * 8  # Only K shows.
    matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + ramps * 4 + corners + ramps * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 2 << 24, b"scnrCMYKLab ", b"acsp")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    assert jpeg(PHOTO.convert("CMYK"), profile).pixels().min() > 250


@pytest.mark.parametrize(
    "profile", [cms_profile("srgb"), WIDE_GAMUT[:99], cms_profile("gray")], ids=len
)
def test_an_srgb_damaged_or_unsuited_profile_changes_nothing(profile):
    np.testing.assert_array_equal(jpeg(PHOTO, profile).pixels(), jpeg(PHOTO).pixels())


@pytest.mark.parametrize("form", ["PNG", "WEBP", "TIFF", "GIF", "array"])
def test_black_and_white_drawings_both_show_on_a_transparent_ground(form):
    art, file = np.zeros((8, 24, 4), np.uint8), io.BytesIO()
    art[:, :8], art[:, 16:] = (0, 0, 0, 255), 255
    Image.fromarray(art).save(file, form.replace("array", "PNG"), lossless=True)
    pixels = Photo(arrays.stored(art) if form == "array" else file.getvalue()).pixels()
    assert pixels[4, 4::8].tolist() == [[0] * 3, [128] * 3, [255] * 3]


@pytest.mark.parametrize(
    ("peak", "kind", "level"),
    [(1000, "u2", 1023), (16000, "u2", 16383), (200, "f4", 200), (30000, "u2", 0), (1.3, "f4", 0)],
)
def test_a_white_that_does_not_suit_the_values_is_named(peak, kind, level):
    tifffile.imwrite(file := io.BytesIO(), np.linspace(0, peak, 64).reshape(8, 8).astype(kind))
    photo = Photo(file.getvalue())
    photo.pixels()
    assert photo.advice.endswith(f"--config.data.white_level={level}") == bool(level)


def test_the_white_level_reaches_training_the_cache_and_stored_galleries(cli, trained, tmp_path):
    for n in range(9):
        grey = write(tmp_path / f"plain/{n}.png", scene(n, 90, 90)[..., :1].repeat(3, 2))
        write(tmp_path / f"deep/{n}.png", np.uint16(Image.open(grey)) * 16)
    level, query = "--config.data.white_level=4080", ("plain/0.png", "--gallery=deep", "--json")
    dark = cli("search", trained, *query)
    assert dark.err.count("--config.data.white_level=4095") == 1
    best = cli("search", trained, *query, level).json[0]["matches"][0]
    assert best["id"] == "0.png" and best["similarity"] > 0.9999
    assert dark.json[0]["matches"][0]["similarity"] < 0.99
    for name in "plain", "deep":
        cached = flags({"data.cache_dir": "cache", "train.epochs": 1})
        assert "reaches 4" not in cli("train", name, f"--workdir=r{name}", *cached, level).err
    banks = (instdisc_jax.load(name).bank for name in ("rplain", "rdeep"))
    np.testing.assert_allclose(*banks, atol=1e-5)


def test_search_sees_the_whole_picture_and_embed_its_crop(cli, trained, tmp_path):
    wide = [np.hstack([scene(n, 48), scene(9, 48), scene(n, 48)]) for n in range(2)]
    files = [write(tmp_path / f"wide/{n}.png", x) for n, x in enumerate(wide)]
    run = instdisc_jax.load(trained)
    run.settings = run.settings.replace({"data.eval_fit": "floor"})  # As the paper's presets have.
    np.testing.assert_allclose(*run.embed(files), atol=1e-6)
    assert np.dot(*run.embed(files, whole=True)) < 0.999
    own, other = cli("search", trained, files[1], "--gallery=wide", "--json").json[0]["matches"]
    assert own["id"] == "1.png" and own["similarity"] > 0.9999 and other["similarity"] < 0.999


@pytest.mark.parametrize(("fit", "left"), [("floor", 11), ("round", 12), ("whole", None)])
def test_a_models_own_framing_is_a_resize_and_then_a_crop(fit, left):
    noise = np.random.default_rng(0).integers(0, 256, (100, 138, 3), np.uint8)
    size = (55, 40) if left else (32, 32)
    expected = np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC))
    expected = expected[4:36, left : left + 32] if left else expected
    assert np.abs(crops.Framing(32, 0.8, fit, "bicubic")(Photo(noise)) - 1.0 * expected).max() <= 1
