"""Pictures that are given one by one, as files or in memory, and not as a source."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from instdisc_jax.data import decode
from instdisc_jax.data.sources import arrays, open_source
from instdisc_jax.data.sources.arrays import SOURCE as SOURCE
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def is_source(given: Any) -> bool:
    """Returns whether this names a data set, and not one picture's file."""
    if not is_path(given):
        return False
    suffix = Path(given).suffix[1:].lower()
    return not (suffix in (*decode.READABLE, *decode.FOREIGN) and os.path.isfile(given))


def as_list(given: Any, channels: int = 0) -> list[Any]:
    """Returns a list of pictures, given one or several."""
    if arrays.is_one_image(given, channels):
        return [given]
    if not isinstance(given, Iterable) or isinstance(given, bytes):
        raise InputError(
            f"Pictures must be paths, uint8 arrays or Pillow images, not {type(given).__name__}."
        )
    return list(given)


class _RaisingSplit(Split):
    def note(self, failures: dict[int, str]) -> None:
        if failures:
            raise InputError(f"Cannot read {self.ids[min(failures)]}: {failures[min(failures)]}.")


def _names(pictures: list[Any]) -> list[str]:
    return [os.fspath(x) if is_path(x) else f"image {n}" for n, x in enumerate(pictures)]


def all_or_error(pictures: list[Any], white_level: float) -> Split:
    """Returns the files and images as a split, in which one that cannot be read is an error."""
    read = lambda row: arrays.stored(pictures[row])  # noqa: E731
    return _RaisingSplit(_names(pictures), read, white_level=white_level)


def open_pictures(given: Any, channels: int = 0) -> Dataset:
    """Returns the data set of one picture, of a list of pictures and folders, or of a dict of
    `images` with `labels` and `splits`. A file's id is its path as it was given.
    """
    if isinstance(given, Mapping):
        return arrays.open_arrays(given)
    pictures = []
    for one in as_list(given, channels):
        if is_path(one) and os.path.isdir(one):
            folder = open_source(f"all:{os.fspath(one)}")
            pictures += [os.path.join(one, name) for name in folder.train.ids]
        elif is_path(one) and not os.path.isfile(one):
            raise InputError(f"{os.fspath(one)} does not exist.")
        else:
            pictures.append(one)
    if not pictures:
        raise InputError("No pictures are given.")
    split = Split(_names(pictures), lambda row: arrays.stored(pictures[row]))
    dataset = Dataset(SOURCE, {"train": split}, [], label_origin="none")
    return (
        dataclasses.replace(dataset, folder=Path.cwd()) if all(map(is_path, pictures)) else dataset
    )
