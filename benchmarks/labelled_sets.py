"""Writes the sets for the classifier, the inspector and students, as folders of links."""

import re
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.measuring import sized
from instdisc_jax.data.sources import open_source


def _link(file: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.symlink_to(file.resolve())


def _split(files: list[tuple[Path, str]], out: Path, train: int, test: int) -> None:
    for place, row in enumerate(np.random.default_rng(0).permutation(len(files))[: train + test]):
        file, label = files[row]
        _link(file, out / ("train" if place < train else "test") / label / file.name)


def clothes(source: Path, out: Path) -> None:
    for name in "train", "test":
        _link(source / name, out / name)


def steel(source: Path, out: Path, train: int = 600, test: int = 300) -> None:
    files = sorted(source.glob("*.jpg"))
    _split([(x, x.stem.rpartition("_")[0]) for x in files], out, train, test)


def cifar100(source: Path, out: Path, train: int = 700, test: int = 300, count: int = 20) -> None:
    """`source` has a folder for each class."""
    classes = np.random.default_rng(0).permutation(sorted(x.name for x in source.iterdir()))
    files = [(x, name) for name in classes[:count] for x in sorted((source / name).iterdir())]
    _split(files, out, train, test)


def position(_: Path, out: Path) -> None:
    """A demo garment lies somewhere in one quarter of a mottled ground. That is its class."""
    garments, rng = open_source("demo").train, np.random.default_rng(0)
    train, test = sized((400, 200), (28, 8))
    for number in range(train + test):
        ground = cv2.resize(rng.integers(0, 120, (6, 6, 3), np.uint8), (112, 112))
        quarter, side = number % 4, int(rng.integers(28, 48))
        top, left = 56 * np.array(divmod(quarter, 2)) + rng.integers(0, 57 - side, 2)
        part = ground[top : top + side, left : left + side]
        np.maximum(
            part, cv2.resize(np.asarray(garments.read(number)), (side, side))[..., None], out=part
        )
        file = out / ("train" if number < train else "test") / str(quarter) / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(ground).save(file)


def _tiles(folder: Path) -> list[list[Path]]:
    """Returns the photos of each tile: exp1 to exp6, with nearby numbers."""
    found = [(re.findall(r"\d+", x.stem), x) for x in folder.glob("Imgs/*.jpg")]
    tiles: list[list[Path]] = []
    last = 9, 0
    for number, exposure, file in sorted((int(n), int(e), x) for (e, n), x in found):
        if exposure < last[0] or number - last[1] > 500:
            tiles.append([])
        tiles[-1].append(file)
        last = exposure, number
    return tiles


def tiles(source: Path, out: Path) -> None:
    """Writes two halves, `chosen` and `apart`, each with `normal` and a labelled `test`.

    No tile is in two of these.
    """
    for folder in sorted(source.glob("MT_*")):
        groups, good = _tiles(folder), folder.name == "MT_Free"
        for place, row in enumerate(np.random.default_rng(0).permutation(len(groups))):
            half = out / ("chosen", "apart")[place % 2]
            part = "test/defect" if not good else "normal" if place // 2 % 5 < 3 else "test/good"
            for file in groups[row]:
                _link(file, half / part / f"{folder.name}-{file.name}")
