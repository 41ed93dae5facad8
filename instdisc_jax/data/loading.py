"""Reads many images into an array, and keeps going past those that cannot be read."""

import collections
import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Num

from instdisc_jax.data import bands, workers
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)

_PIECE = 32  # Images that a thread takes at a time, at most.
_SURVEYED, _MEASURED = 32, 128  # Images, for their size and for their bands' statistics.

# From a photo and its place in the batch.
Prepare = Callable[[Photo, int], np.ndarray | list[np.ndarray]]
Make = Callable[[Photo], np.ndarray]


class Loaded(NamedTuple):
    pixels: Num[np.ndarray, "n ..."]  # Zero where not valid.
    valid: Bool[np.ndarray, " n"]
    failures: dict[int, str]  # Reasons, by row.
    advice: list[str]


def reason(error: OSError) -> str:
    return error.strerror or str(error)


def _load(
    split: Split,
    rows: Sequence[int],
    prepare: Prepare,
    shape: tuple[int, ...],
    first: int = 0,
    dtype: Any = np.uint8,
) -> Loaded:
    """Reads and prepares these rows. Those past the end are padding."""
    loaded = Loaded(np.zeros((len(rows), *shape), dtype), np.zeros(len(rows), bool), {}, [])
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
    dtype: Any = np.uint8,
) -> Generator[Loaded, None, None]:
    """Yields a batch of up to `shape` for each number, by its `plan`. Names unreadable images.

    Workers take pieces of batches, so that what they hold does not grow with the batch.
    """
    threads, processes = using.sized(len(numbers) * shape[0])
    length = math.prod(shape[1:]) * np.dtype(dtype).itemsize
    fitting = workers.BUFFER_BYTES // workers.most_held(threads, processes) // length
    size = max(min(_PIECE, fitting), 1)
    cuts = -(-shape[0] // size)

    def piece(count: int) -> Loaded:
        (rows, prepare), first = plan(numbers[count // cuts]), count % cuts * size
        return _load(split, rows[first : first + size], prepare, shape[1:], first, dtype)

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
    split: Split,
    rows: Sequence[int],
    shape: tuple[int, ...],
    using: Workers,
    make: Make,
    dtype: Any = np.uint8,
) -> Generator[Loaded, None, None]:
    """Yields what `make` gives for `rows`, in batches of `shape`. The last may be shorter."""

    def plan(start: int) -> tuple[Sequence[int], Prepare]:
        return rows[start : start + shape[0]], lambda photo, _: make(photo)

    return batches(split, plan, range(0, len(rows), shape[0]), shape, using, dtype)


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
    aspect: float = 1.0  # The median width over height. From here on, only of bands.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    like_rgb: bool = False  # Three bands, from 0 to 1.


def _looked_at(split: Split, count: int, look: Callable[[Photo], Any]) -> list[Any]:
    """Returns what `look` finds in images spread over the split. Refuses if most are unreadable."""
    rows, found = split.spread(count), []

    def note(photo: Photo, _: int) -> np.ndarray:
        found.append(look(photo))
        return np.zeros(0, np.uint8)

    failures = _load(split, rows, note, (0,)).failures
    # A sample needs a wider margin. Training notices the cases in between.
    if len(failures) > len(rows) * (0.5 if len(rows) == len(split) else 0.8):
        raise InputError(most_failed(split, failures, len(rows)))
    return found


def usual_bands(split: Split) -> int:
    """Returns the commonest number of bands, which is 0 for pictures."""
    return collections.Counter(_looked_at(split, _SURVEYED, bands.count)).most_common(1)[0][0]


def survey(split: Split, channels: int = 0) -> Survey:
    """Looks at a few pictures, or at images of so many bands."""
    if channels:
        return _survey_bands(split, channels)

    def measure(photo: Photo) -> tuple[int, int]:
        return min(photo.height, photo.width), bands.opened(photo, 0).pixels(8).shape[2]

    sides, depths = zip(*_looked_at(split, _SURVEYED, measure), strict=True)
    return Survey(int(np.median(sides)), max(depths))


def _survey_bands(split: Split, channels: int) -> Survey:
    def measure(photo: Photo) -> tuple[Any, ...]:
        x = bands.opened(photo, channels).samples()
        moments = x.mean((0, 1), np.float64), x.var((0, 1), np.float64)
        return min(x.shape[:2]), x.shape[1] / x.shape[0], *moments, 0 <= x.min() <= x.max() <= 1

    found = zip(*_looked_at(split, _MEASURED, measure), strict=True)
    sides, aspects, means, variances, in_range = map(np.array, found)
    deviations = np.sqrt(variances.mean(0) + means.var(0))
    moments = means.mean(0), np.where(deviations > 0, deviations, 1)
    mean, std = (tuple(float(f"{x:.7g}") for x in row) for row in moments)
    like_rgb = channels == 3 and bool(in_range.all())
    return Survey(int(np.median(sides)), channels, float(np.median(aspects)), mean, std, like_rgb)
