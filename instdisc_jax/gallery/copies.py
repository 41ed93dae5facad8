"""Tells which pictures are exact, resized or recompressed copies, so that each counts once.

It reads only what a gallery stores. Random projections of the sketches propose pairs, and a pair
is a copy if it differs by no more than resizing and compression explain. Where that is in doubt,
the pictures count as different.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from instdisc_jax.gallery import once
from instdisc_jax.gallery.neighbors import unit
from instdisc_jax.gallery.once import Originals
from instdisc_jax.gallery.rows import Points, Rows
from instdisc_jax.gallery.sketches import SIDE, WHOLE

Pairs = Int[np.ndarray, "2 n"]

_CHUNK, _PAIRS = 4096, 512  # Rows, and pairs of sketches, at a time.
_COARSE = 8  # The side of the sketches by which pairs are proposed.
_ORDERS = 8  # In each, a picture is paired with the next.
_MOST_PASSES = 12

# What a copy may differ by: for a large picture, and more for each cell of a sketch to a pixel.
_BLOCK_LEVELS, _LONE_LEVELS = (7, 22), (2, 30)  # In a coarse cell; in a cell that stands out.
_CELL_SHARE, _PATCH_SHARE = (0.08, 0.5), (0.07, 0.09)  # Of the contrast around a cell.
_PLAIN_LEVELS = 40  # Added to that contrast.
_STANDS_OUT = 7  # Times the root mean square of all cells' differences.
_DETAIL_SHARE = 0.3  # That root mean square, over the contrast's.

_EMBEDDED_SHARE = 0.15  # Of the usual distance between embeddings.
_USUAL_DISTANCE = 0.3  # Where no two pictures differ enough to measure it.
_SHARP_SIDE, _SHARP_SIDE_UNRESIZED = 256, 96  # Below them, a copy's embedding can lie anywhere.


class Pictures(Protocol):
    @property
    def notes(self) -> Any: ...  # [n] of `sketches.NOTES`. Zeros for an unreadable one.

    @property
    def embeddings(self) -> Points: ...


class Noted(NamedTuple):
    notes: np.ndarray | Rows
    embeddings: Points


class Compared(NamedTuple):
    """The copies in two sets of pictures: those that are asked about, and those that are known."""

    asked: Originals
    known: Originals
    twins: Int[np.ndarray, " Q"]  # For each asked row, the known original of its picture, or -1.


class _Summary(NamedTuple):
    """What is held in memory of each picture."""

    digest: np.ndarray
    size: Int[np.ndarray, "N 2"]
    lossless: Bool[np.ndarray, " N"]
    bytes: Int[np.ndarray, " N"]
    coarse: UInt8[np.ndarray, "N cells"]


def _summary(notes: Rows) -> _Summary:
    def of_chunk(start: int) -> list[np.ndarray]:
        part = notes[start : start + _CHUNK]
        strip = part["sketches"][:, WHOLE].reshape(-1, SIDE)
        for _ in range((SIDE // _COARSE).bit_length() - 1):  # Halving is OpenCV's quick case.
            strip = cv2.resize(strip, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        facts = [part[name].copy() for name in _Summary._fields[:-1]]
        return [*facts, strip.reshape(len(part), -1)]

    chunks = map(of_chunk, range(0, len(notes), _CHUNK))
    return _Summary(*map(np.concatenate, zip(*chunks, strict=True)))


def _signs(coarse: UInt8[np.ndarray, "n cells"]) -> UInt8[np.ndarray, "n bytes"]:
    """Returns the side of some random planes on which each sketch lies, as bits."""
    planes = np.random.default_rng(0).standard_normal((_COARSE, _COARSE, 32 * _ORDERS), np.float32)
    planes -= _around(planes, np.add) / 9  # Detail tells more than shade.
    planes = (planes - planes.mean((0, 1))).reshape(_COARSE**2, -1)
    chunks = np.array_split(coarse, len(coarse) // _CHUNK + 1)
    return np.concatenate([np.packbits(x.astype(np.float32) @ planes > 0, axis=1) for x in chunks])


def _allowed(limit: tuple[float, float], sides: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """Returns the limit for pictures with these short sides. Small ones average less noise away."""
    return limit[0] + limit[1] * np.minimum(SIDE / sides, 1.5)


def _around(x: Float[np.ndarray, "S S n"], combine: np.ufunc) -> Float[np.ndarray, "S S n"]:
    """Combines each cell with the eight around it."""
    x = np.pad(x, ((1, 1), (1, 1), (0, 0)), "edge")
    x = combine(combine(x[:-2], x[1:-1]), x[2:])
    return combine(combine(x[:, :-2], x[:, 1:-1]), x[:, 2:])


def _sketch_excess(
    sketches: Sequence[UInt8[np.ndarray, "n S S"]], sides: Int[np.ndarray, " n"]
) -> Float[np.ndarray, " n"]:
    """Returns how much each pair of sketches differs, where a copy has at most 1."""
    first, second = (np.moveaxis(x, 0, 2).astype(np.int16, order="C") for x in sketches)
    gap, contrast = first - second, _around(first, np.maximum) - _around(first, np.minimum)
    size, scale = np.abs(gap), contrast + np.float32(_PLAIN_LEVELS)
    noise, detail = (np.sqrt(np.square(x, dtype="f4").mean((0, 1))) for x in (gap, contrast))
    patches = np.abs(_around(gap, np.add)) / _around(scale, np.add)
    excesses = (
        (size / scale).max((0, 1)) / _allowed(_CELL_SHARE, sides),
        patches.max((0, 1)) / _allowed(_PATCH_SHARE, sides),
        # Another line of text changes a few cells; noise changes all.
        size.max((0, 1)) / np.maximum(_allowed(_LONE_LEVELS, sides), _STANDS_OUT * noise),
        # Two fine textures both have nearly flat sketches.
        noise / (_DETAIL_SHARE * detail + 1e-6),
    )
    return np.max(excesses, axis=0)


def _excess(first: np.ndarray, second: np.ndarray, apart: Float[np.ndarray, " n"]) -> np.ndarray:
    """Returns how much each pair of `sketches.NOTES` differs, where a copy has at most 1.

    `apart` is the distance between their embeddings, where a sharp copy has at most 1.
    """
    sides = np.minimum(first["size"], second["size"]).min(1)
    unresized = (first["size"] == second["size"]).all(1)
    exact = unresized & first["lossless"] & second["lossless"]  # Then a copy has the same pixels.
    a, b = first["sketches"][:, WHOLE], second["sketches"][:, WHOLE]
    # Sketches are grey, so only the embeddings can tell two colours of one brightness apart.
    sharp = exact | (sides >= np.where(unresized, _SHARP_SIDE_UNRESIZED, _SHARP_SIDE))
    possible = (sides > 0) & ~(sharp & (apart > 1) | exact & (a != b).any((1, 2)))
    excess = np.full(len(sides), np.inf)
    if possible.any():
        excess[possible] = _sketch_excess((a[possible], b[possible]), sides[possible])
    return excess


def _chunks(pairs: Pairs) -> list[Pairs]:
    return [pairs[:, start : start + _PAIRS] for start in range(0, pairs.shape[1], _PAIRS)]


class _Finder:
    def __init__(self, sets: Sequence[Pictures]):
        self._notes = Rows(*(x.notes for x in sets))
        self._embeddings = Rows(*(x.embeddings for x in sets))
        self.summary = summary = _summary(self._notes)
        self._sides = np.maximum(np.minimum(*summary.size.T), 1)
        self._signs = _signs(summary.coarse)
        pairs = np.random.default_rng(0).integers(len(self._notes), size=(2, _PAIRS))
        distances = self._distances(pairs[:, ~self._roughly_alike(pairs)])
        usual = np.median(distances) if len(distances) else _USUAL_DISTANCE
        self.reach = _EMBEDDED_SHARE * usual + 1e-6  # Of a sharp copy's embedding.

    def _distances(self, pairs: Pairs) -> Float[np.ndarray, " n"]:
        """Returns the cosine distances between the embeddings."""
        units = ([unit(self._embeddings[rows]) for rows in part] for part in _chunks(pairs))
        return np.concatenate([[], *(np.square(a - b).sum(1) / 2 for a, b in units)])

    def _roughly_alike(self, pairs: Pairs) -> Bool[np.ndarray, " n"]:
        first, second = self.summary.coarse.take(pairs, axis=0)
        gap = np.maximum(first, second) - np.minimum(first, second)
        limit = _allowed(_BLOCK_LEVELS, np.minimum(*self._sides[pairs])).astype(np.uint8)
        return ~(gap > limit[:, None]).view(np.uint64).any(1)

    def propose(self, rows: Int[np.ndarray, " n"]) -> Pairs:
        """Returns pairs of these rows whose coarse sketches are alike."""
        words, found = self._signs.view(np.uint32), [np.zeros((2, 0), int)]
        for turn in range(_ORDERS):
            keys = words[rows, turn].astype(np.uint64) << 32 | words[rows, turn - 1]
            order = rows[np.argsort(keys)]
            for start in range(0, len(rows) - 1, 4 * _CHUNK):
                part = order[start : start + 4 * _CHUNK + 1]
                pairs = np.stack([part[:-1], part[1:]])
                found.append(np.sort(pairs[:, self._roughly_alike(pairs)], axis=0))
        first, second = np.concatenate(found, axis=1)
        return np.stack(np.divmod(np.unique(first * len(words) + second), len(words)))

    def excess(self, pairs: Pairs) -> Float[np.ndarray, " n"]:
        """Returns how much each pair differs, where a copy has at most 1."""
        excesses = (
            _excess(self._notes[part[0]], self._notes[part[1]], self._distances(part) / self.reach)
            for part in _chunks(pairs)
        )
        return np.concatenate([[], *excesses])

    def merge(self, pairs: Pairs, ranks: Int[np.ndarray, " N"]) -> tuple[Originals, np.ndarray]:
        """Joins each copy to its nearest better one. Also returns the rows that had a match."""
        pairs = np.where(ranks[pairs[0]] < ranks[pairs[1]], pairs, pairs[::-1])
        excess = self.excess(pairs)
        pairs = pairs[:, excess <= 1]
        apart = excess[excess <= 1] + self._distances(pairs) / self.reach
        better, worse = pairs[:, np.argsort(apart, kind="stable")]
        worse, nearest = np.unique(worse, return_index=True)
        parents = np.arange(len(ranks))
        parents[worse] = better[nearest]
        roots = parents
        while not np.array_equal(roots, further := roots[roots]):
            roots = further
        # Each must match the end of its chain too, or a slow pan would all be one picture.
        chained = np.flatnonzero(roots != parents)
        drifted = chained[self.excess(np.stack([roots[chained], chained])) > 1]
        roots[drifted] = drifted
        return roots, np.unique(pairs)


def originals(*sets: Pictures) -> Originals:
    """Returns, for each row of the sets laid end to end, the best row among its copies.

    The best has the most pixels, then is lossless, then has the most bytes, then comes first.
    """
    finder = _Finder(sets)
    digest, size, lossless, length, _ = finder.summary
    pixels = size.prod(1, dtype=np.int64)
    order = np.lexsort((-length, ~lossless, -pixels))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    _, firsts, twins = np.unique(digest, return_index=True, return_inverse=True)
    result = np.where(pixels > 0, firsts[twins], np.arange(len(order)))
    rows = np.flatnonzero((result == np.arange(len(order))) & (pixels > 0))
    # A picture's many copies first form several groups, whose best then meet in the next pass.
    for _ in range(_MOST_PASSES):
        roots, matched = finder.merge(finder.propose(rows), ranks)
        result, rows = roots[result], matched[roots[matched] == matched]
        if len(rows) < 2:
            break
    return result


def compared(asked: Pictures, known: Pictures) -> Compared:
    count = len(asked.notes)
    if asked is known:
        own = originals(asked)
        return Compared(own, own, own)
    both = originals(asked, known)
    standing = once.within(both, np.arange(count, len(both)))
    twins = np.full(len(both), -1)
    twins[both[count:]] = standing
    return Compared(once.within(both, np.arange(count)), standing, twins[both[:count]])


def matching(
    pictures: Pictures, others: np.ndarray, distances: Float[np.ndarray, " n"]
) -> Bool[np.ndarray, " n"]:
    """Marks the pictures that are a copy of the same row of `others`, which are `sketches.NOTES`.

    `distances` are the cosine distances between the two embeddings.
    """
    apart = distances / _Finder([pictures]).reach
    matches = pictures.notes["digest"] == others["digest"]
    for start in range(0, len(others), _PAIRS):
        part = slice(start, start + _PAIRS)
        matches[part] |= _excess(pictures.notes[part], others[part], apart[part]) <= 1
    return matches & others["size"].all(1)
