"""Groups of copies, each of a picture to keep and others that were all confirmed against it."""

import functools
import logging
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from instdisc_jax.data.workers import cores
from instdisc_jax.duplicates import compare
from instdisc_jax.duplicates.propose import Proposer
from instdisc_jax.errors import InputError
from instdisc_jax.gallery.store import Gallery

log = logging.getLogger(__name__)

THRESHOLD = 0.9
COLUMNS = ("group", "action", "id", "kind", "width", "height", "bytes", "path", "reason")
LINK = "the same file"
_OPEN = 256  # Pictures kept decoded.
_BATCH = 1024  # Pairs handed to the threads at a time.


class Member(NamedTuple):
    gallery: Gallery
    row: int
    kind: str = ""  # Of copy; none for the first of a group.
    action: str = "keep"  # Or "remove" or "review".
    reason: str = ""  # For the action, in words; none for the first of a group.

    @property
    def id(self) -> str:
        return self.gallery.ids[self.row]


Group = list[Member]


def checked(threshold: float | None) -> float:
    if threshold is not None and not 0 < threshold <= 1:
        raise InputError(f"--threshold={threshold} must be above 0 and at most 1.")
    return threshold or THRESHOLD


def table(groups: list[Group]) -> list[dict[str, Any]]:
    """Returns a dict of `COLUMNS` for each picture, group by group."""
    rows = []
    for number, group in enumerate(groups, 1):
        for member in group:
            notes, path = member.gallery.notes[member.row], member.gallery.path(member.row)
            facts = *notes["size"].tolist(), int(notes["bytes"])
            values = number, member.action, member.id, member.kind, *facts, path, member.reason
            rows.append(dict(zip(COLUMNS, values, strict=True)))
    return rows


def _copy(member: Member, kind: str) -> Member:
    if kind == "identical":
        return member._replace(kind=kind, action="remove", reason="it has the same bytes")
    return member._replace(kind=kind, action="review", reason="its bytes differ")


class _Judge:
    """Compares the pictures of one gallery or two, numbered through. It remembers its verdicts."""

    def __init__(self, members: list[Member], threshold: float):
        self.members, self._threshold = members, threshold
        self.notes = np.array([x.gallery.notes[x.row] for x in members])
        self.kinds: dict[tuple[int, int], str] = {}
        self.merit = functools.cache(self._merit)
        self._pixels = functools.lru_cache(_OPEN)(
            lambda n: members[n].gallery.picture(members[n].row, compare.LONG_SIDE)
        )

    def _kind(self, pair: tuple[int, int]) -> str:
        first, second = (
            compare.Candidate(self.notes[n], functools.partial(self._pixels, n)) for n in pair
        )
        try:
            return compare.kind_of_copy(first, second, self._threshold)
        except OSError:  # One has just gone, so the other is all that there is.
            return ""

    def copies(self, pairs: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        pairs = sorted(pairs)
        new = [pair for pair in pairs if pair not in self.kinds]
        bar = tqdm(desc="Comparing", total=len(new), delay=2, leave=False, disable=None)
        with ThreadPoolExecutor(cores()) as pool, bar:
            for start in range(0, len(new), _BATCH):
                some = new[start : start + _BATCH]
                self.kinds.update(zip(some, pool.map(self._kind, some), strict=True))
                bar.update(len(some))
        return [pair for pair in pairs if self.kinds[pair]]

    def _merit(self, n: int) -> tuple[int, bool, int, int]:
        """Most pixels, then least loss; of equals, the shortest name, which is rarely the copy."""
        notes = self.notes[n]
        pixels = int(notes["size"].prod(dtype=np.int64))
        return pixels, bool(notes["lossless"]), int(notes["bytes"]), -len(self.members[n].id)

    def is_framed(self, n: int, other: int) -> bool:
        """Its extra pixels are only bars."""
        box = self.notes["box"][[n, other]]
        shares = (box[:, 2:] - box[:, :2]).prod(1)
        content = shares * [self.merit(x)[0] for x in (n, other)]
        barred = compare.TRIMMED in self.kinds[n, other] and shares[0] < 0.95 * shares[1]
        return barred and content[0] < 1.1 * content[1]


def _heaps(judge: _Judge) -> list[list[int]]:
    """Pictures joined by any chain of copies. Once joined, one of them searches for them all."""
    count, embeddings = len(judge.members), [x.gallery.embeddings[x.row] for x in judge.members]
    joined, propose = DisjointSet(range(count)), Proposer(np.array(embeddings), judge.notes)
    _, firsts, twins = np.unique(judge.notes["digest"], return_index=True, return_inverse=True)
    pairs, asking = list(enumerate(firsts[twins].tolist())), np.arange(count)
    while len(asking):
        for pair in pairs:
            joined.merge(*pair)
        best = {joined[min(x)]: max(sorted(x), key=judge.merit) for x in joined.subsets()}
        leaders = [best[joined[n]] for n in asking.tolist()]
        wanted, among = (np.isin(np.arange(count), x) for x in (leaders, list(best.values())))
        proposed = propose(wanted, among)
        pairs = judge.copies(
            (a, b) if judge.merit(a) >= judge.merit(b) else (b, a) for a, b in proposed
        )
        asking = np.unique(pairs)
    return [sorted(x) for x in joined.subsets() if len(x) > 1]


def _groups(judge: _Judge, heaps: list[list[int]], keepable: int) -> list[Group]:
    """Each heap's best takes its own copies, and the rest form a heap again.

    With `keepable`, only the pictures numbered below it are kept, and only the others are copies.
    """
    found = []
    heaps = [sorted(heap, key=judge.merit, reverse=True) for heap in heaps]
    heaps = [sorted(heap, key=lambda n: n >= keepable) for heap in heaps]
    tried = set[int]()
    while heaps := [x for x in heaps if len(x) > 1 and (not keepable or x[0] < keepable)]:
        judge.copies((heap[0], n) for heap in heaps for n in heap[1:] if n >= keepable)
        for heap in heaps:
            first = heap.pop(0)
            own = [n for n in heap if judge.kinds.get((first, n))]
            if not keepable and first not in tried and any(judge.is_framed(first, n) for n in own):
                tried.add(first)
                heap.append(first)
            elif own:
                copies = (_copy(judge.members[n], judge.kinds[first, n]) for n in own)
                found.append([judge.members[first], *copies])
                heap[:] = [n for n in heap if not judge.kinds.get((first, n))]
    return sorted(found, key=lambda group: (-len(group), group[0].id))


def _file(member: Member) -> tuple[int, int] | str:
    """What all links to one file share."""
    path = member.gallery.path(member.row)
    status = os.stat(path) if os.path.exists(path) else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else path or member.id


def _files(gallery: Gallery) -> dict[tuple[int, int] | str, Member]:
    """Each file once, by its own name rather than a link's."""
    members = [Member(gallery, row) for row in range(len(gallery.ids))]
    ordered = sorted(members, key=lambda x: os.path.islink(gallery.path(x.row)))
    return {_file(member): member for member in reversed(ordered)}


def groups(
    gallery: Gallery, threshold: float = THRESHOLD, against: Gallery | None = None
) -> list[Group]:
    """Largest first. With `against`, a picture of the gallery and then its copies in that."""
    if gallery.pictures is None:
        log.warning("Without the pictures, only small grey sketches are compared: look first.")
    own, other, linked = _files(gallery), _files(against) if against else {}, []
    for key in own.keys() & other.keys():
        paths = {os.path.abspath(x.gallery.path(x.row)) for x in (own[key], other[key])}
        if isinstance(key, tuple) and len(paths) == 1:  # One set lies inside the other.
            del own[key]
        elif isinstance(key, tuple):
            linked.append([own[key], other.pop(key)._replace(kind=LINK)])
    if not own:
        raise InputError("--against holds every picture of the gallery; give a different set.")
    members = [x for files in (own, other) for x in sorted(files.values(), key=lambda x: x.row)]
    judge = _Judge(members, threshold)
    with threadpool_limits(1, "blas"):  # Its threads would spin between small products.
        found = _groups(judge, _heaps(judge), len(own) if against else 0)
    return found + sorted(linked, key=lambda group: group[0].id)
