"""Images of any channels, type and aspect."""

import base64
import io
import shutil

import jax
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import TWO_CORES, assert_same, flags, reported, resolved, scene, small, write

import instdisc_jax
from instdisc_jax import Framing, InputError
from instdisc_jax.config import flatten
from instdisc_jax.convert import instructions
from instdisc_jax.data import bands, loading
from instdisc_jax.data.decode import Photo, Unreadable
from instdisc_jax.data.sources import arrays
from instdisc_jax.duplicates import contents
from instdisc_jax.method import Augmentation
from instdisc_jax.report import advice
from instdisc_jax.settings.resolve import DataFacts, resolve

# The host crops, as it does large images.
TILES = {"data.stored_size": 0, "data.eval_crop": 0.8, "model.readout": True, "train.epochs": 2}
TILES |= {"data.shown_bands": (4, 3, 0), "eval.baselines": True, "eval.every_epochs": 0}


def tile(number):
    """Five bands of 20 × 40. Only the last, which has the least range, tells the class."""
    values = np.dstack([scene(number, 40, 20), scene(number + 99, 40, 20)])[..., :5]
    return values * np.uint16([200, 200, 20, 20, 0]) + np.uint16([0, 0, 0, 0, 7 + number % 2])


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("bands")
    for n in range(24):
        path = root / f"tiles/{'train' if n < 16 else 'test'}/{n % 2}/{n}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tiff(tile(n), photometric="minisblack", planarconfig="contig"))
    return instdisc_jax.train(small(TILES | {"data.source": root / "tiles"}), root / "run")


def test_the_shape_and_the_statistics_come_from_the_files(run, cli):
    data, every = run.settings.data, np.stack([tile(n) for n in range(16)])
    assert (data.channels, data.aspect, run.architecture.shape) == (5, 2, (16, 32, 5))
    np.testing.assert_allclose(data.mean, every.mean((0, 1, 2)), rtol=1e-6)
    np.testing.assert_allclose(data.std, every.std((0, 1, 2)), rtol=1e-6)
    assert not (run.settings.augment.color_strength or run.settings.augment.gamma)
    assert cli("eval", run.path, "--json").json["top1"] == 100
    again = shutil.copytree(run.path, "again")
    assert "has finished" in cli("train", data.source, f"--workdir={again}", *flags(TILES)).err


def test_files_arrays_the_module_and_the_export_embed_alike(run, cli):
    file, program = f"{run.settings.data.source}/train/1/3.tif", {}
    expected = run.embed([file])
    for given in tile(3), [np.float64(tile(3))], tile(3)[None]:
        np.testing.assert_array_equal(run.embed(given), expected)
    framed = run.embedder().framing(Photo(tile(3)))[None]
    np.testing.assert_allclose(jax.jit(run.module())(framed), expected, atol=1e-4)
    exec(run.export("onnx", "model.onnx"), program)
    np.testing.assert_allclose(program["embed"]([file, tile(3)]), expected[[0, 0]], atol=1e-4)
    assert run.embed([]).shape == (0, 32)
    assert run.gallery().search(tile(3))[0]["id"] == "train/1/3.tif"


def test_a_classifier_trains_on_fresh_crops_of_bands(run):
    result = run.evaluate("linear", augment=True, epochs=20)
    assert result["top1"] == 100


def test_the_chosen_bands_are_shown(run):
    mean, std = (np.array(x)[[4, 3, 0]] for x in (run.config.data.mean, run.config.data.std))
    expected = np.clip(127.5 + 51 * (tile(0)[..., [4, 3, 0]] - mean) / std, 0, 255)
    np.testing.assert_allclose(run.gallery(tile(0)).picture(0, 40), expected, atol=0.51)


@pytest.mark.slow
def test_the_report_shows_the_bands_that_it_is_asked_for(run, cli):
    grey = reported(cli, run.path, "--config.data.shown_bands=0,0,0")["thumbnails"][0]
    pixels = Photo(base64.b64decode(grey.partition(",")[2])).pixels()
    assert pixels.shape == (20, 40, 3) and np.ptp(pixels, axis=2).max() < 4 < pixels.std()
    assert contents.read(Photo(tile(0))).undecoded
    other = instdisc_jax.load(run.path)
    other.settings = other.settings.replace({"loss.bank_weight": 2.0})
    assert "--config.loss.bank_weight=2.0" in advice.recipe_flags(other)


def test_an_image_of_the_wrong_kind_is_named(run, trained):
    with pytest.raises(InputError, match="image 0: it has 3 bands, and data.channels=5"):
        run.embed([scene(0)])
    with pytest.raises(InputError, match=r"it is float64 \[48, 64, 3\], and the encoder takes"):
        instdisc_jax.load(trained).embed(scene(0) / 255)
    with pytest.raises(InputError, match="put its channels last"):
        run.embed([np.zeros((5, 20, 20))])
    with pytest.raises(Unreadable, match="damaged"):
        bands.Bands(Photo(tiff(tile(0), compression="zlib", planarconfig="contig")[:-99]), 5)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ((0, 1, 2), {}),
        ((2, 0, 1), {}),
        ((2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate"}),
        ((2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}),
        ((0, 1, 2), {"photometric": "rgb", "planarconfig": "contig", "extrasamples": [0, 0]}),
    ],
)
def test_a_tiffs_bands_are_read_however_they_lie(axes, options, dtype):
    values = tile(0).astype(dtype)
    photo = Photo(tiff(values.transpose(axes), **options))
    assert bands.count(photo) == 5
    np.testing.assert_array_equal(bands.Bands(photo, 5).values, values)


def test_what_may_be_a_picture_is_bands_only_when_asked(tmp_path):
    four, deep = np.uint8(tile(0)[..., :4]), tile(0)[..., :1]
    Image.fromarray(deep[..., 0]).save(tmp_path / "deep.png")
    grey = write(tmp_path / "grey.png", four[..., :1]).read_bytes()
    cases = [(four, four), (tiff(four), four), (tiff(deep[..., 0]), deep), (grey, four[..., :1])]
    for stored, values in [*cases, ((tmp_path / "deep.png").read_bytes(), deep)]:
        assert bands.count(Photo(stored)) == 0
        np.testing.assert_array_equal(bands.Bands(Photo(stored), values.shape[2]).values, values)


def test_a_run_on_rgba_arrays_keeps_its_checksums():
    rgba = np.uint8([tile(n)[..., :4] for n in range(2)])
    shown = np.stack([Photo(x).pixels() for x in rgba])
    assert_same(*(arrays.open_arrays(x).train.checksums() for x in (rgba, shown)))


def test_gaps_are_filled_and_a_constant_band_is_not_divided_by_zero():
    values = np.float32([[[1, np.nan], [np.inf, np.nan], [3, np.nan]]] * 2)
    assert bands.Bands(Photo(values), 2).values[0].tolist() == [[1, 0], [2, 0], [3, 0]]
    assert loading.survey(arrays.open_arrays([values]).train, 2).std[1] == 1


@pytest.mark.parametrize(("scale", "strength"), [(255, 0.4), (1, 0)])
def test_three_bands_change_colour_only_if_they_run_from_0_to_1(scale, strength):
    survey = loading.survey(arrays.open_arrays([scene(0, 20, 40) / scale]).train, 3)
    found = resolve(flatten(small()), DataFacts(43, 20, *survey[2:]), TWO_CORES)
    assert (found.augment.color_strength, found.data.aspect) == (strength, 0.5)


@pytest.mark.parametrize("changes", [{"data.channels": 0}, {"data.aspect": 1.0}, {}])
def test_a_start_from_other_weights_keeps_the_input_that_they_need(run, changes):
    parent = run.settings.replace({"model.name": "vit_tiny", "data.image_size": 32})
    config = flatten(small({"model.name": "auto"} | changes))
    with pytest.raises(InputError, match=f"has {next(iter(changes), 'data.image_size')}="):
        resolve(config, DataFacts(16, 20), TWO_CORES, parent)


def test_augmentation_keeps_the_values_and_the_aspect_of_bands():
    images, key = tile(0)[None], jax.random.key(0)
    moves = {"aspect": 2, "rotation": 1e-6, "blur_probability": 1e-9}
    np.testing.assert_allclose(jax.jit(Augmentation(20, **moves))(key, images)[0], images, atol=0.5)
    with pytest.raises(ValueError, match="gamma needs grey or RGB"):
        Augmentation(20, gamma=0.5)(key, images)


@pytest.mark.parametrize("fit", ["whole", "floor"])
def test_a_wide_picture_is_framed_as_the_exported_program_does(tmp_path, fit):
    changes = {"data.aspect": 3.0, "data.eval_fit": fit}
    exec(instructions.prepare(resolved(small(changes)).data, []), program := {})
    framed = Framing(16, fit=fit, aspect=3)(Photo(scene(0)))
    prepared = program["prepare"](write(tmp_path / "x.png", scene(0)))
    assert framed.shape == (16, 48, 3)
    np.testing.assert_allclose(255 * prepared.transpose(1, 2, 0), framed, atol=1e-3)
    assert tuple(Framing(16, aspect=3)) != tuple(Framing(16)) == (16, 1.0, "whole", "area")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data.mean": (1, 2)}, "must be 5 numbers"),
        ({"data.shown_bands": (0, 1, 5)}, "among the 5 bands"),
        ({"data.cache_dir": "cache"}, "empty for bands"),
        ({"data.eval_filter": "bicubic"}, "must be area"),
        ({"data.aspect": 0.1}, "a width of 4"),
        ({"data.channels": 6}, "it has 5 bands"),
        ({"data.channels": 0}, "takes uint8 pictures"),
    ],
)
def test_settings_that_do_not_suit_bands_are_refused(tmp_path, changes, words):
    with pytest.raises(InputError, match=words):
        instdisc_jax.train(small(changes), tmp_path / "run", [tile(0), tile(1)])
