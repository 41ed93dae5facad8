"""Folders as people keep them."""

import os
import shutil
import struct
import unicodedata
import zlib

import cv2
import numpy as np
import pytest
from messy import BROKEN, write_messy
from support import flags, resolved, scene, small, write

import instdisc_jax
from instdisc_jax.data import cache, crops, decode
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.sources import open_source
from instdisc_jax.errors import InputError, RunError
from instdisc_jax.training import recipe


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    return write_messy(tmp_path_factory.mktemp("messy"))


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize("kind", ["same", "grey"])
def test_every_form_decodes_to_the_same_picture(messy, kind):
    def prepared(path):
        photo = Photo(path.read_bytes())
        return np.float32(
            [crops.centre(photo, 32), cv2.resize(crops.shrunken(photo, 30), (32, 32))]
        )

    reference = prepared(messy / kind / "reference.png")
    for path in (messy / kind).iterdir():
        assert np.abs(prepared(path) - reference).mean() < 4, path.name


@pytest.mark.parametrize("stored_size", ["auto", 0], ids=["on the device", "streamed"])
def test_broken_files_are_named_once_and_never_trained_on_or_found(cli, messy, stored_size):
    changes = {"data.stored_size": stored_size, "train.epochs": 3}
    log = cli("train", messy, "--workdir=run", *flags(changes)).err
    assert [log.count(name) for name in BROKEN] == [1] * 4
    assert "litter" not in log
    run = instdisc_jax.load("run")
    first = np.asarray(recipe.initial_state(run.settings, len(run.ids))["bank"].shard).reshape(
        -1, 32
    )
    untouched = [run.ids[row] for row in range(len(run.ids)) if (run.bank[row] == first[row]).all()]
    assert untouched == [f"broken/{name}" for name in BROKEN]
    (found,) = cli("search", "run", messy / "same/plain.jpg", "--k=100", "--json").json
    readable = {f"{kind}/{p.name}" for kind in ("same", "grey") for p in (messy / kind).iterdir()}
    assert sorted(match["id"] for match in found["matches"]) == sorted(readable)


def test_an_image_past_the_pixel_limit_is_refused_from_its_header():
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    def png(side):
        header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
        return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT")

    assert Photo(png(15_000)).width == 15_000
    for side in 16_000, 100_000:
        with pytest.raises(decode.Unreadable, match="250 megapixels"):
            Photo(png(side))


def test_listing_skips_litter_loops_and_runs_and_counts_each_folder_once(tmp_path, trained):
    root, latin = tmp_path / "photos", os.fsdecode(b"caf\xe9.jpg")
    touch(root, "b/deep/er/1.jpg", "a/2.PNG", "Фото/3.jpg", latin, "../elsewhere/4.jpg", "../5.jpg")
    touch(root, "__MACOSX/a/2.PNG", ".thumbnails/x.png", "a/.hidden.jpg")
    links = {"a/loop": "..", "a/up": "../..", "0": "b", "linked": "../elsewhere", "self": "self"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    touch(shutil.copytree(trained, root / "run"), "plot.png")
    expected = ["a/2.PNG", "b/deep/er/1.jpg", latin, "linked/4.jpg", "Фото/3.jpg"]
    assert open_source(root).train.ids == expected


def test_rows_do_not_depend_on_the_order_in_which_files_are_listed(pictures, monkeypatch):
    ids, scandir = open_source(pictures).train.ids, os.scandir

    class Reversed(list):
        def __enter__(self):
            return self

        def __exit__(self, *_):
            return False

    monkeypatch.setattr(os, "scandir", lambda path: Reversed(list(scandir(path))[::-1]))
    assert open_source(pictures).train.ids == ids == sorted(ids)


def test_splits_in_any_case_with_classes_matched_by_name(tmp_path):
    decomposed = unicodedata.normalize("NFD", "été")
    touch(tmp_path, "Train/a/1.jpg", "Train/été/2.jpg", "Train/3.jpg", "test/a/4.jpg", "stray.jpg")
    touch(tmp_path, f"VALID/{decomposed}/5.jpg", "VALID/b/6.jpg")
    dataset = open_source(tmp_path)
    assert dataset.classes == ["a", "b", "été"]
    assert (dataset.train.labels().tolist(), dataset.test.labels().tolist()) == ([-1, 0, 2], [1, 2])
    assert len(dataset.whole()) == 7


def test_formats_that_cannot_be_read_are_counted_and_named(tmp_path, caplog):
    touch(tmp_path, "a.CR2", "b.cr2", "c.nef")
    with pytest.raises(InputError, match=r"2 CR2, 1 NEF\): a.CR2, b.cr2, c.nef"):
        open_source(tmp_path)
    touch(tmp_path, "d.jpg")
    assert open_source(tmp_path).train.ids == ["d.jpg"]
    assert "2 CR2, 1 NEF): a.CR2, b.cr2, c.nef" in caplog.text


def test_files_that_break_during_training_are_masked_until_most_have(tmp_path, pictures):
    root = shutil.copytree(pictures, tmp_path / "pictures")
    split = open_source(root).train
    batches = recipe.batches(resolved(small({"data.stored_size": 0})), split, 3)
    (root / split.ids[0]).unlink()
    (root / split.ids[1]).write_bytes(b"half a download")
    for batch in batches.between(0, 15):
        np.testing.assert_array_equal(batch["valid"], np.asarray(batch["index"]) > 1)
        assert np.asarray(batch["images"]).any(axis=(2, 3, 4, 5)).all()
    assert sorted(split.unreadable) == split.ids[:2]
    shutil.rmtree(root / "train/red")
    shutil.rmtree(root / "train/green")
    with pytest.raises(RunError, match="Most pictures cannot be read"):
        list(batches.between(15, 30))


def test_a_folder_of_mostly_broken_files_is_refused(cli, tmp_path):
    touch(tmp_path / "photos", "a.jpg", "b.jpg")
    write(tmp_path / "photos/c.jpg", scene(0))
    assert "Most pictures cannot be read (2 of the 3" in cli("train", "photos", status=2).err


def test_a_file_replaced_by_one_of_the_same_size_and_date_gets_a_new_stamp(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(b"one")
    split, before = open_source(tmp_path).train, path.stat()
    stamp = split.stamp(0)
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The clock has coarse ticks.
        path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert split.stamp(0) != stamp


def test_the_cache_spares_decoding_and_notices_a_changed_file(tmp_path):
    path = write(tmp_path / "photos/a.jpg", scene(0, 800, 600))
    reads, split = [], open_source(path.parent).train
    counted = type(split)(
        split.ids, lambda row: reads.append(row) or split.read(row), stamp=split.stamp
    )
    cached = cache.cached(counted, "photos", str(tmp_path / "cache"), 48)
    for seed in 0, 1:
        for _ in range(2):
            assert np.abs(Photo(cached.read(0)).pixels() - np.float32(scene(seed))).mean() < 8
        assert len(reads) == seed + 1
        write(path, scene(1, 800, 600))
