"""Opens a SOURCE: a folder, a list, shards, arrays, TFDS, the demo sample or generated images."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from instdisc_jax.data import paths, readings, shards, tables
from instdisc_jax.data.readings import Reading
from instdisc_jax.data.sources import arrays, folder, lists, tars
from instdisc_jax.data.split import Dataset, Numbered, Picture, Split
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)

MAX_IMAGES = 2**31 - 2**20  # Rows are numbered in int32, with room for padding.
_LISTS = (".csv", ".tsv", ".txt", ".jsonl")
_TFDS_VERSIONS = "[0-9]*.*.*/features.json"


def open_source(source: str | os.PathLike[str], tfds_dir: str = "", strict: bool = True) -> Dataset:
    """Returns the data set, and logs its splits and classes.

    An ambiguous layout raises InputError. Without `strict`, for work that needs only the pictures,
    it gives a warning and no labels.
    """
    dataset = _open(os.fspath(source), tfds_dir)
    if dataset.ambiguity and strict:
        raise InputError(dataset.ambiguity)
    if dataset.ambiguity:
        log.warning("%s Going on without labels.", dataset.ambiguity)
        dataset = dataset.without_labels()
    if dataset.source.partition(":")[0] not in ("demo", "synthetic"):  # These hold no surprise.
        log.info("%s", dataset.summary())
    return dataset


def _open(source: str, tfds_dir: str) -> Dataset:
    reading, plain = readings.parse(source)
    if reading is not Reading.GUESSED:
        dataset = _open_as(reading, plain)
        return dataclasses.replace(dataset, source=reading.value + dataset.source)
    if source == "demo":
        with np.load(Path(__file__).parent.with_name("fashion_mnist.npz")) as file:
            return from_arrays("demo", file)
    if source.startswith("synthetic:"):
        return _synthetic(source)
    if source.startswith("tfds:"):
        from instdisc_jax.data.sources import tfds

        return tfds.open_named(source.removeprefix("tfds:"), tfds_dir)
    if not source:
        raise InputError("No data is named; give a folder of pictures, tfds:NAME or demo.")
    if source == arrays.SOURCE:
        raise InputError("The run's images came from Python; give --data or --gallery=SOURCE.")

    remote, path = paths.is_url(source), paths.locate(source)
    path = path if remote else path.resolve()
    if not remote and not path.is_dir():
        return _open_files(source, tfds_dir)
    # TFDS keeps a data set in NAME/VERSION.
    # epath's own glob would take brackets in a local folder's name for a pattern.
    prepared = [x.parent for x in (path if remote else Path(path)).glob(_TFDS_VERSIONS)]
    for version in [path, *sorted(map(paths.locate, prepared), reverse=True)]:
        if (version / "features.json").exists() and (version / "dataset_info.json").exists():
            from instdisc_jax.data.sources import tfds

            return tfds.open_prepared(version)
    if remote:
        raise InputError(f"{source} is no TFDS data set; mount the bucket to read anything else.")
    contents = folder.scan(Path(path))
    if contents.shards and not contents.pictures:
        found = [contents.root / name for name in contents.shards]
        return _open_shards(str(path), found, tfds_dir)
    return folder.open_folder(contents, reading)


def _open_as(reading: Reading, source: str) -> Dataset:
    """Opens a folder of pictures, or one packed in a tar file, in the way that the user said."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if source and path.is_dir():
        return folder.open_folder(folder.scan(path.resolve()), reading)
    if path.is_file() and path.suffix.lower() == ".tar":
        return tars.open_tars(str(path), {path: None}, reading)
    raise InputError(
        f"{reading.value} takes a local folder or .tar file, and {source!r} is neither."
    )


def _open_files(source: str, tfds_dir: str) -> Dataset:
    path = Path(os.path.abspath(os.path.expanduser(source)))  # A link's name has the suffix.
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix == ".npz":
        return arrays.open_npz(path)
    if suffix in _LISTS:
        return _open_list(path, tfds_dir)
    if found := [path] if suffix in (".parquet", ".tar") else shards.matching(str(path)):
        return _open_shards(str(path), found, tfds_dir)
    problem = "is of no kind that can be read" if path.exists() else "does not exist"
    raise InputError(
        f"{source} {problem}; give a folder of pictures, a local .csv, .parquet, .tar or .npz "
        "file, tfds:NAME or demo."
    )


def _open_list(path: Path, tfds_dir: str) -> Dataset:
    def open_other(source: str) -> Dataset:
        if os.path.realpath(source) == os.path.realpath(path):
            raise InputError(f"{path} names itself as its source.")
        return _open(source, tfds_dir)

    return lists.open_list(tables.read(path), open_other)


def _open_shards(source: str, found: list[Path], tfds_dir: str) -> Dataset:
    splits, kinds = shards.splits_of(source, found), {path.suffix.lower() for path in found}
    if kinds == {".tar"}:
        return tars.open_tars(source, splits)
    if kinds != {".parquet"}:
        raise InputError(
            f"{source} has both Parquet and tar files; give a pattern, such as '*.tar'."
        )
    from instdisc_jax.data.sources import parquet

    if len(found) == 1 and not parquet.image_columns(found[0]):
        return _open_list(found[0], tfds_dir)
    return parquet.open_parquet(source, splits)


def from_arrays(source: str, file: Mapping[str, np.ndarray]) -> Dataset:
    """Returns the data set in `classes`, `train_images` (grey), `train_labels` and `test_…`."""

    def split(name: str) -> Split:
        images, labels = file[f"{name}_images"][..., None], file[f"{name}_labels"].tolist()
        return Split(Numbered(f"{name}/", len(images)), images.__getitem__, labels.__getitem__)

    splits = {name: split(name) for name in ("train", "test")}
    return Dataset(source, splits, file["classes"].tolist())


def _synthetic(source: str) -> Dataset:
    """Returns ten patterns of colour under noise, 16 pixels a side, made as they are read."""
    count = source.removeprefix("synthetic:")
    if not (count.isdecimal() and 0 < int(count) <= MAX_IMAGES):
        raise InputError(f"{source} must be synthetic:N, with N from 1 to {MAX_IMAGES}.")
    patterns = np.random.default_rng(0).integers(0, 128, (10, 4, 4, 3), np.uint8)
    patterns = patterns.repeat(4, axis=1).repeat(4, axis=2)

    def split(name: str, size: int, seed: int) -> Split:
        def read(row: int) -> Picture:
            noise = np.random.default_rng((seed, row)).integers(0, 128, (16, 16, 3), np.uint8)
            return patterns[row % 10] + noise

        return Split(Numbered(f"{name}/", size), read, lambda row: row % 10)

    train, test = split("train", int(count), 1), split("test", min(int(count), 1000), 2)
    return Dataset(source, {"train": train, "test": test}, list("0123456789"))
