"""Reads many images into an array, and keeps going past those that cannot be read."""

import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from instdisc_jax.data import crops, workers
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)

_PIECE = 32  # Images that a thread takes at a time, at most.

# From a photo and its place in the batch.
Prepare = Callable[[Photo, int], UInt8[np.ndarray, "..."] | list[UInt8[np.ndarray, "..."]]]
Make = Callable[[Photo], UInt8[np.ndarray, "..."]]


class Loaded(NamedTuple):
    pixels: UInt8[np.ndarray, "n ..."]  # Zero where not valid.
    valid: Bool[np.ndarray, " n"]
    failures: dict[int, str]  # Reasons, by row.
    advice: list[str]


def reason(error: OSError) -> str:
    return error.strerror or str(error)


def _load(
    split: Split, rows: Sequence[int], prepare: Prepare, shape: tuple[int, ...], first: int = 0
) -> Loaded:
    """Reads and prepares these rows. Those past the end are padding."""
    loaded = Loaded(np.zeros((len(rows), *shape), np.uint8), np.zeros(len(rows), bool), {}, [])
    for place, row in enumerate(rows):
        try:
            if row < len(split):
                photo = Photo(split.read(row), split.white_level)
                loaded.pixels[place], loaded.valid[place] = prepare(photo, first + place), True
                if photo.advice:
                    loaded.advice.append(f"{split.ids[row]} {photo.advice}.")
        except OSError as error:
            loaded.failures[row] = reason(error)
    return loaded


def batches(
    split: Split,
    plan: Callable[[int], tuple[Sequence[int], Prepare]],
    numbers: range,
    shape: tuple[int, ...],
    using: Workers,
) -> Generator[Loaded, None, None]:
    """Yields a batch of up to `shape` for each number, by its `plan`. Names unreadable images.

    Workers take pieces of batches, so that what they hold does not grow with the batch.
    """
    threads, processes = using.sized(len(numbers) * shape[0])
    fitting = workers.BUFFER_BYTES // workers.most_held(threads, processes) // math.prod(shape[1:])
    size = max(min(_PIECE, fitting), 1)
    cuts = -(-shape[0] // size)

    def piece(count: int) -> Loaded:
        (rows, prepare), first = plan(numbers[count // cuts]), count % cuts * size
        return _load(split, rows[first : first + size], prepare, shape[1:], first)

    pieces = workers.results(piece, cuts * len(numbers), threads, processes)
    advice: list[str] = []
    with contextlib.closing(pieces):
        while parts := list(itertools.islice(pieces, cuts)):
            failures = {row: why for part in parts for row, why in part.failures.items()}
            split.note(failures)
            if not advice and (advice := [text for part in parts for text in part.advice]):
                log.warning("%s", advice[0])
            pixels, valid = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
            yield Loaded(pixels, valid, failures, advice)


def each(
    split: Split, rows: Sequence[int], shape: tuple[int, ...], using: Workers, make: Make
) -> Generator[Loaded, None, None]:
    """Yields what `make` gives for `rows`, in batches of `shape`. The last may be shorter."""

    def plan(start: int) -> tuple[Sequence[int], Prepare]:
        return rows[start : start + shape[0]], lambda photo, _: make(photo)

    return batches(split, plan, range(0, len(rows), shape[0]), shape, using)


def centres(
    split: Split, rows: Sequence[int], shape: tuple[int, ...], using: Workers
) -> Generator[Loaded, None, None]:
    return each(split, rows, shape, using, lambda photo: crops.centre(photo, shape[-2]))


def most_failed(split: Split, failures: dict[int, str], tried: int) -> str:
    row, why = next(iter(failures.items()))
    return (
        f"Most pictures cannot be read ({len(failures)} of the {tried} tried), "
        f"such as {split.ids[row]}: {why}."
    )


def require_most(split: Split, valid: Bool[np.ndarray, " N"]) -> None:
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
    rows = split.spread(count)
    found = []

    def measure(photo: Photo, _: int) -> UInt8[np.ndarray, "0"]:
        found.append((min(photo.height, photo.width), photo.pixels(8).shape[2]))
        return np.zeros(0, np.uint8)

    failures = _load(split, rows, measure, (0,)).failures
    # A sample needs a wider margin. Training notices the cases in between.
    if len(failures) > len(rows) * (0.5 if len(rows) == len(split) else 0.8):
        raise InputError(most_failed(split, failures, len(rows)))
    sides, channels = zip(*found, strict=True)
    return Survey(int(np.median(sides)), max(channels))
