"""Reads many images into an array, and keeps going past those that cannot be read."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.errors import InputError

Prepare = Callable[[Photo, int], UInt8[np.ndarray, "..."] | list[UInt8[np.ndarray, "..."]]]


class Loaded(NamedTuple):
    pixels: UInt8[np.ndarray, "n ..."]  # Zero where not valid.
    valid: Bool[np.ndarray, "n"]
    failures: dict[int, str]  # Reasons, by row.


def thread_count(wanted: int = 0) -> int:
    affinity = getattr(os, "sched_getaffinity", None)  # macOS has none.
    return wanted or (len(affinity(0)) if affinity else os.cpu_count() or 1)


def reason(error: OSError) -> str:
    return error.strerror or str(error)


def load(split: Split, rows: Sequence[int], prepare: Prepare, shape: tuple[int, ...]) -> Loaded:
    """`prepare` takes a photo and its place in `rows`. Rows past the end are padding."""
    loaded = Loaded(np.zeros((len(rows), *shape), np.uint8), np.zeros(len(rows), bool), {})
    for place, row in enumerate(rows):
        try:
            if row < len(split):
                loaded.pixels[place] = prepare(Photo(split.read(row)), place)
                loaded.valid[place] = True
        except OSError as error:
            loaded.failures[row] = reason(error)
    return loaded


def in_order(
    split: Split,
    rows: Sequence[int],
    prepare: Prepare,
    shape: tuple[int, ...],
    batch_size: int,
    workers: int = 0,
) -> Iterator[Loaded]:
    """Batches of `rows`, each decoded on all threads. Unreadable images are named."""
    workers = thread_count(workers)
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            size = -(-len(batch) // (2 * workers))
            pieces = [batch[i : i + size] for i in range(0, len(batch), size)]
            parts = list(pool.map(lambda piece: load(split, piece, prepare, shape), pieces))
            failures = {row: why for part in parts for row, why in part.failures.items()}
            split.note(failures)
            pixels, valid = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
            yield Loaded(pixels, valid, failures)


def most_failed(split: Split, failures: dict[int, str], tried: int) -> str:
    row, why = next(iter(failures.items()))
    return (
        f"Most pictures cannot be read ({len(failures)} of the {tried} tried), "
        f"such as {split.ids[row]}: {why}."
    )


def require_most(split: Split, valid: Bool[np.ndarray, "N"]) -> None:
    """Refuses a split that has been read whole if most of it failed."""
    failed = np.flatnonzero(~valid[: len(split)]).tolist()
    if len(failed) > len(split) / 2:
        failures = {row: split.unreadable.get(split.ids[row], "unreadable") for row in failed}
        raise InputError(most_failed(split, failures, len(split)))


class Survey(NamedTuple):
    short_side: int  # The median.
    channels: int


def survey(split: Split, count: int = 32) -> Survey:
    """Looks at a few images spread over the split, and refuses it if most are unreadable."""
    rows = np.unique(np.linspace(0, len(split) - 1, count, dtype=np.int64)).tolist()
    found = []

    def measure(photo: Photo, _: int) -> UInt8[np.ndarray, "0"]:
        found.append((min(photo.height, photo.width), photo.pixels(8).shape[2]))
        return np.zeros(0, np.uint8)

    failures = load(split, rows, measure, (0,)).failures
    # A sample needs a wider margin. Training notices the cases in between.
    if len(failures) > len(rows) * (0.5 if len(rows) == len(split) else 0.8):
        raise InputError(most_failed(split, failures, len(rows)))
    sides, channels = zip(*found, strict=True)
    return Survey(int(np.median(sides)), max(channels))
