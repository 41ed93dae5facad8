"""Which files of a folder or an archive are its pictures, and how a user overrules the guess."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from prepared import write_tar
from support import flags, scene

import instdisc_jax
from instdisc_jax.data import decode
from instdisc_jax.data.sources import open_source
from instdisc_jax.errors import InputError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


def put(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        Image.fromarray(content).save(path)


def photo(seed):
    noise = np.random.default_rng(seed).integers(-6, 7, (48, 64, 3))
    return np.uint8((scene(seed, 64, 48) + noise).clip(0, 255))


def mask(seed):
    """The first is blank, as that of a sound part is."""
    pixels = np.zeros((48, 64), np.uint8)
    pixels[8 : 8 + seed, 8:30] = 255
    return pixels


def packed(root):
    with tarfile.open(root.with_suffix(".tar"), "w") as archive:
        archive.add(root, ".")
    return root.with_suffix(".tar")


def sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


@pytest.mark.parametrize(
    "names",
    [
        "{}.jpg {}.png",
        "{}.JPG {}.bmp",
        "{}.tif {}.gif",
        "{}.png {}_mask.png",
        "{}.png {}_mask_2.png",
        "{}.jpg {}_GT.jpg",
        "img{}.jpg mask{}.png",
        "{}_sat.jpg {}_mask.png",
    ],
)
def test_masks_beside_their_photos_are_left_out(root, names):
    photos, masks = ([f"{'ab'[n % 2]}/{x.format(n)}" for n in range(20)] for x in names.split())
    for n in range(20):
        put(root / photos[n], photo(n))
        put(root / masks[n], mask(n))
    dataset = open_source(root)
    assert dataset.whole().ids == sorted(photos) and dataset.classes == ["a", "b"]
    assert dataset.unlisted[masks[3]] == f"it is the mask of {photos[3]}"
    assert len(open_source(f"all:{root}").train) == 40
    assert open_source(f"classes:{packed(root)}").whole().ids == sorted(photos)


def test_a_depth_map_is_left_out_and_a_photo_of_a_mask_is_not(root):
    put(root / "0.jpg", photo(0))
    put(root / "0_depth.png", photo(1)[..., 0])
    put(root / "0_mask.jpg", photo(2))
    assert open_source(root).train.ids == ["0.jpg", "0_mask.jpg"]


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "heic"])
def test_a_cameras_pairs_stay_whole(root, suffix):
    for n in range(4):
        put(root / f"{n}.jpg", photo(n))
        put(root / f"{n}.{suffix}", photo(n) // (1 + n % 2))  # Some are developed darker.
    assert len(open_source(root).train) == len(open_source(packed(root)).train) == 8


def test_large_tiffs_are_not_decoded_to_be_listed(root, monkeypatch):
    put(root / "0.jpg", photo(0))
    put(root / "0.tif", np.random.default_rng(0).integers(0, 256, (1200, 1200, 3), "u1"))
    monkeypatch.delattr(decode.Photo, "pixels")
    assert len(open_source(root).train) == 2


def test_drawings_and_real_pairs_stay_beside_masks(root):
    for n in range(12):
        put(root / f"scraped/{n}.jpg", photo(n))
    put(root / "scraped/9.png", mask(9))
    for suffix in "jpg", "png":
        put(root / f"parts/drawing.{suffix}", mask(5))
        put(root / f"parts/pair.{suffix}", photo(0))
    put(root / "parts/tile.jpg", photo(1))
    put(root / "parts/tile.png", mask(1))
    assert list(open_source(root).unlisted) == ["parts/tile.png"]


@pytest.fixture
def album(root):
    for folder, count in {"train": 20, "test": 5, "beach": 50, "family": 50}.items():
        for number in range(count):
            put(root / folder / f"{number}.png")
    return root


@pytest.mark.parametrize("pack", [str, packed], ids=["folder", "tar"])
@pytest.mark.parametrize(
    ("prefix", "splits", "classes"),
    [
        ("", {"train": 125}, 4),
        ("classes:", {"train": 125}, 4),
        ("all:", {"train": 125}, 0),
        ("splits:", {"train": 20, "test": 5, "other": 100}, 0),
    ],
)
def test_an_album_is_read_whole_or_as_the_user_says(album, pack, prefix, splits, classes):
    source = f"{prefix}{pack(album)}"
    dataset = open_source(source)
    assert (sizes(dataset), len(dataset.classes), dataset.source) == (splits, classes, source)


def test_a_stated_reading_settles_an_ambiguous_folder(root):
    for folder in "train/x train/y test1/x test2/y".split():
        put(root / "data" / folder / "a.jpg")
    dataset = open_source(f"splits:{root}")
    assert sizes(dataset) == {"train": 2, "test": 2} and dataset.classes == ["x", "y"]
    assert open_source(f"classes:{root}").classes == ["test1", "test2", "train"]
    with pytest.raises(InputError, match="no subfolder that is named as a split"):
        open_source(f"splits:{root}/data/train")
    with pytest.raises(InputError, match="takes a local folder or .tar file"):
        open_source("all:demo")


def test_ground_truth_does_not_make_an_album_of_a_data_set(root):
    for folder in "train/good test/good test/bad ground_truth/bad ground_truth/worse".split():
        put(root / folder / "a.png")
    assert sizes(open_source(root)) == {"train": 1, "test": 2, "other": 2}


def test_a_run_remembers_how_its_folder_is_read(trained, pictures):
    run = instdisc_jax.load(trained)
    run.settings = run.settings.replace({"data.source": f"classes:{pictures}"})
    assert run.store.open(f"{pictures}/").classes == ["train", "val"]
    assert not run.store.open(f"all:{pictures}").classes
    assert run.store.open(f"{pictures}/val").classes == ["blue", "green", "red"]


def test_every_command_takes_a_reading_and_training_keeps_it(cli, root):
    for n in range(16):
        put(root / f"{'train' if n < 8 else 'test'}/{n}.png", photo(n))
    cli("train", f"classes:{root}", *flags({"train.stop_after_steps": 1}))
    (workdir,) = Path("runs").iterdir()
    assert workdir.name == "auto-classes-set"
    cli("train", root, f"--workdir={workdir}", *flags({"train.stop_after_steps": 2}))
    run = instdisc_jax.load(workdir)
    assert (run.step, run.settings.data.source) == (2, f"classes:{root}")

    assert str(root / "test/8.png") in cli("search", workdir, f"all:{root}", "--k=1").out
    shutil.rmtree(root)
    assert len(run.gallery(f"all:{root}").ids) == 16


def test_runs_begun_on_masks_or_on_part_of_an_album_keep_their_ids(album):
    put(album / "beach/tile.jpg", photo(1))
    put(album / "beach/tile_mask.png", mask(1))
    for source in album, packed(album):
        for ids in ["beach/tile.jpg", "beach/tile_mask.png"], ["train/0.png", "train/1.png"]:
            stored = open_source(f"all:{source}").train.select(ids).checksums()
            assert open_source(source).with_ids(ids, stored).checksums() == stored


def test_a_packed_folder_reads_as_the_folder_does(root):
    for name in "a/0.jpg b/1.jpg .thumbnails/2.jpg a/.old/3.jpg __MACOSX/a/4.jpg".split():
        put(root / name, name.encode())
    os.link(root / "a/0.jpg", root / "b/hard.jpg")
    (root / "a/soft.jpg").symlink_to("../b/1.jpg")
    put(root / "stats.json", b"{}\n{}")
    put(root / "a/0.json", b'{"category": "holiday"}')
    put(root / "b/1.json", b"\xff")
    ours, theirs = open_source(packed(root)), open_source(root)
    assert ours.train.ids == theirs.train.ids and len(ours.train) == 4
    assert ours.classes == theirs.classes and ours.train.checksums() == theirs.train.checksums()
    assert ours.with_ids([".thumbnails/2.jpg"]).read(0) == b".thumbnails/2.jpg"


def test_a_hidden_folder_can_itself_be_packed(tmp_path):
    write_tar(tmp_path / "x.tar", {".cache/a/0.jpg": b"", ".cache/b/1.jpg": b""})
    assert open_source(tmp_path / "x.tar").classes == ["a", "b"]
