"""Compares pairs of pictures on threads, and joins the matches into connected components."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from tqdm import tqdm

from instdisc_jax.data.workers import cores
from instdisc_jax.duplicates import compare
from instdisc_jax.duplicates.kinds import Kind
from instdisc_jax.duplicates.propose import Proposer
from instdisc_jax.gallery.collection import Collection

_OPEN = 256  # Pictures kept decoded.
_BATCH = 1024  # Items handed to the threads at a time.

T = TypeVar("T")
R = TypeVar("R")
Pair = tuple[int, int]


def in_threads(function: Callable[[T], R], items: Sequence[T], threads: int, title: str) -> list[R]:
    """Returns the function's result for each item, and shows a progress bar if that takes long."""
    results: list[R] = []
    bar = tqdm(desc=title, total=len(items), delay=2, leave=False, disable=None)
    with ThreadPoolExecutor(min(threads, cores())) as pool, bar:
        for start in range(0, len(items), _BATCH):
            for result in pool.map(function, items[start : start + _BATCH]):
                results.append(result)
                bar.update()
    return results


class Matcher:
    """Compares rows of one gallery or two, by their places in `rows`, and remembers the results."""

    def __init__(self, rows: list[tuple[Collection, int]], threshold: float):
        self.rows, self._threshold = rows, threshold
        runs = itertools.groupby(rows, operator.itemgetter(0))
        self.notes = np.concatenate([x.notes[[row for _, row in own]] for x, own in runs])
        self._kinds: dict[Pair, Kind] = {}
        self._pixels = functools.lru_cache(_OPEN)(
            lambda n: rows[n][0].picture(rows[n][1], compare.LONG_SIDE)
        )

    def kind(self, first: int, second: int) -> Kind:
        """Returns what kind of copy of the first the second is."""
        if (first, second) not in self._kinds:
            try:
                self._kinds[first, second] = self._compare(first, second)
            except OSError:  # One has just gone, so the other is all that there is.
                self._kinds[first, second] = Kind.NO_COPY
        return self._kinds[first, second]

    def _compare(self, *pair: int) -> Kind:
        first, second = (
            compare.Candidate(self.notes[n], functools.partial(self._pixels, n)) for n in pair
        )
        if first.notes["digest"] == second.notes["digest"]:
            # Either file may have been replaced since its digest was stored.
            rows = (self.rows[n] for n in pair)
            if len({bytes(x.pictures.read(row)) for x, row in rows if x.pictures}) < 2:
                return Kind.IDENTICAL
        return compare.kind_of_copy(first, second, self._threshold)

    def matches(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Returns the pairs whose second is a copy of their first."""
        pairs = sorted(pairs)
        kinds = in_threads(lambda pair: self.kind(*pair), pairs, cores(), "Comparing")
        return [pair for pair, kind in zip(pairs, kinds, strict=True) if kind]

    def ranks(self) -> list[int]:
        """Returns each picture's place by pixels, losslessness and bytes. The best is 0."""
        pixels = self.notes["size"].prod(1, dtype=np.int64)
        order = np.lexsort((-self.notes["bytes"], ~self.notes["lossless"], -pixels))
        return np.argsort(order).tolist()

    def has_added_bars(self, n: int, other: int) -> bool:
        """Returns whether the first picture is the other with bars, and has no more detail."""
        notes = self.notes[[n, other]]
        shares = (notes["box"][:, 2:] - notes["box"][:, :2]).prod(1)
        content = shares * notes["size"].prod(1, dtype=np.int64)
        barred = Kind.TRIMMED in self.kind(n, other) and shares[0] < 0.95 * shares[1]
        return barred and content[0] < 1.1 * content[1]


def connected_components(matcher: Matcher) -> list[list[int]]:
    """Returns the sets of pictures that a chain of matches connects, each with its best first.

    A set's best picture searches for all of it, or many copies would fill each other's neighbours.
    """
    count, rank = len(matcher.rows), matcher.ranks().__getitem__
    embeddings = np.array([gallery.embeddings[row] for gallery, row in matcher.rows])
    joined, propose = DisjointSet(range(count)), Proposer(embeddings, matcher.notes)
    _, firsts, twins = np.unique(matcher.notes["digest"], return_index=True, return_inverse=True)
    pairs, asking = list(enumerate(firsts[twins].tolist())), np.arange(count)
    while len(asking):
        for pair in pairs:
            joined.merge(*pair)
        best = {joined[min(x)]: min(x, key=rank) for x in joined.subsets()}
        leaders = [best[joined[n]] for n in asking.tolist()]
        wanted, among = (np.isin(np.arange(count), x) for x in (leaders, list(best.values())))
        pairs = matcher.matches(
            (a, b) if rank(a) < rank(b) else (b, a) for a, b in propose(wanted, among)
        )
        asking = np.unique(pairs)
    return [sorted(x, key=rank) for x in joined.subsets() if len(x) > 1]
