"""Opens a SOURCE: a folder, a list, shards, arrays, TFDS, the demo sample or generated images."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from instdisc_jax.data import paths
from instdisc_jax.data.sources import arrays, lists, shards
from instdisc_jax.data.sources.folder import open_folder
from instdisc_jax.data.split import Dataset, Numbered, Picture, Split
from instdisc_jax.errors import InputError

MAX_IMAGES = 2**31 - 2**20  # Rows are numbered in int32, with room for padding.


def open_source(source: str | os.PathLike[str], tfds_dir: str = "") -> Dataset:
    source = os.fspath(source)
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
        return _open_files(source)
    # TFDS keeps a data set in NAME/VERSION.
    prepared = [p.parent for p in path.glob("[0-9]*.*.*/features.json")]
    for folder in [path, *sorted(prepared, reverse=True)]:
        if (folder / "features.json").exists() and (folder / "dataset_info.json").exists():
            from instdisc_jax.data.sources import tfds

            return tfds.open_prepared(folder)
    if remote:
        raise InputError(f"{source} is no TFDS data set; mount the bucket to read anything else.")
    return open_folder(source)


def _open_files(source: str) -> Dataset:
    path = Path(os.path.abspath(os.path.expanduser(source)))  # A link's name has the suffix.
    suffix = path.suffix.lower()
    if path.is_file() and suffix in (".csv", ".tsv", ".npz"):
        return arrays.open_npz(path) if suffix == ".npz" else lists.open_csv(path)
    alone = path.is_file() and suffix in (".parquet", ".tar")
    if found := [path] if alone else shards.matching(str(path)):
        return shards.open_shards(str(path), found)
    problem = "is of no kind that can be read" if path.exists() else "does not exist"
    raise InputError(
        f"{source} {problem}; give a folder of pictures, a local .csv, .parquet, .tar or .npz "
        "file, tfds:NAME or demo."
    )


def from_arrays(source: str, file: Mapping[str, np.ndarray]) -> Dataset:
    """`file` has `classes`, and grey `images` and `labels` for `train_` and for `test_`."""

    def split(name: str) -> Split:
        images, labels = file[f"{name}_images"][..., None], file[f"{name}_labels"].tolist()
        return Split(Numbered(f"{name}/", len(images)), images.__getitem__, labels.__getitem__)

    splits = {name: split(name) for name in ("train", "test")}
    return Dataset(source, splits, file["classes"].tolist())


def _synthetic(source: str) -> Dataset:
    """Ten patterns of colour under noise, 16 pixels a side, made as they are read."""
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
