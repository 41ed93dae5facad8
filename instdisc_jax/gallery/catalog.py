"""What a source held when it was last seen: its pictures' names, contents, labels and splits."""

import contextlib
import itertools
import json
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt8
from tqdm import tqdm

from instdisc_jax.data import loading, readings
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Dataset, LabelOrigin, Split, Stored
from instdisc_jax.data.workers import Workers
from instdisc_jax.gallery import sketches
from instdisc_jax.gallery.columns import Digests

_DIGESTED = 1024  # Pictures at a time.


class Description(NamedTuple):
    source: str
    folder: str  # What the ids are relative to, if they are paths of files.
    splits: dict[str, int]  # Their sizes, in the order of the rows.
    classes: list[str]
    label_origin: LabelOrigin
    away: dict[str, list[int]]  # The digests in each subfolder that has since lost all its files.


class Catalog(NamedTuple):
    about: Description
    ids: list[str]
    stamps: list[str]
    digests: Digests  # 0 for a picture that cannot be read.
    labels: Int[np.ndarray, " n"]

    def same_as(self, other: "Catalog | None") -> bool:
        if not other or self[:3] != other[:3]:
            return False
        return all(map(np.array_equal, self[3:], other[3:]))

    def is_mostly_known(self) -> bool:
        return bool(2 * np.count_nonzero(self.digests) >= len(self.ids))

    def is_list(self) -> bool:
        """Returns whether the source only names files that lie elsewhere."""
        return self.about.folder not in ("", readings.parse(self.about.source)[1])

    def paths(self) -> Iterator[str]:
        """Yields names that are equal for one file, whichever folder or list it was found by."""
        root = os.path.realpath(self.about.folder) if self.about.folder else self.about.source
        return (os.path.normpath(os.path.join(root, name)) for name in self.ids)

    def dataset(self) -> Dataset:
        """Returns the source as it was, but that no picture can be read."""

        def read(_: int) -> Stored:
            raise FileNotFoundError("it is away")

        splits, about, start = {}, self.about, 0
        for name, size in about.splits.items():
            rows = slice(start, start := start + size)
            splits[name] = Split(self.ids[rows], read, self.labels[rows].tolist().__getitem__)
        folder = Path(about.folder) if about.folder else None
        return Dataset(
            about.source, splits, about.classes, folder, {}, about.label_origin, away=True
        )


def pack(texts: list[str]) -> UInt8[np.ndarray, "bytes"]:
    """Returns the texts as one string, since an array would pad each to the longest."""
    return np.frombuffer("\0".join(texts).encode(errors="surrogateescape"), np.uint8)


def unpack(packed: UInt8[np.ndarray, "bytes"]) -> list[str]:
    return packed.tobytes().decode(errors="surrogateescape").split("\0")


def write(catalog: Catalog, file: IO[bytes]) -> None:
    about, ids, stamps = json.dumps(catalog.about._asdict()), catalog.ids, catalog.stamps
    texts: dict[str, Any] = {"about": pack([about]), "ids": pack(ids), "stamps": pack(stamps)}
    np.savez(file, digests=catalog.digests, labels=catalog.labels, **texts)


def read(file: IO[bytes]) -> Catalog:
    with np.load(file) as arrays:
        (text,), ids, stamps = (unpack(arrays[name]) for name in ("about", "ids", "stamps"))
        about = Description(**json.loads(text))
        return Catalog(about, ids, stamps, arrays["digests"], arrays["labels"])


def listed(dataset: Dataset) -> Catalog:
    """Returns the data set's catalog, with no digests yet."""
    splits, sizes = dataset.splits.values(), {k: len(x) for k, x in dataset.splits.items()}
    folder = str(dataset.folder or "")
    about = Description(dataset.source, folder, sizes, dataset.classes, dataset.label_origin, {})
    ids = [name for split in splits for name in split.ids]
    stamps = [stamp for split in splits for stamp in map(split.stamp, range(len(split)))]
    labels = np.concatenate([split.labels() for split in splits])
    return Catalog(about, ids, stamps, np.zeros(len(ids), np.uint64), labels)


def recognise(new: Catalog, others: Iterable[Catalog], absent: bool = False) -> None:
    """Fills in the digests of the files that another catalog has with the same path and stamp.

    With `absent`, the path is enough for a file that is not there.
    """
    rows: dict[str, int] = {}
    for other in others:
        if (other.about.source, other.ids, other.stamps) == (new.about.source, new.ids, new.stamps):
            new.digests[:] = other.digests
            return
        rows = rows or {path: row for row, path in enumerate(new.paths())}
        for path, stamp, digest in zip(other.paths(), other.stamps, other.digests, strict=True):
            row = rows.get(path, -1)
            if row >= 0 and digest and (new.stamps[row] == stamp or absent and not new.stamps[row]):
                new.digests[row] = digest
        if new.digests.all():
            return


def read_digests(catalog: Catalog, split: Split, workers: Workers) -> None:
    """Fills in the remaining digests from the pictures' bytes, which it does not decode."""

    def digest(photo: Photo) -> UInt8[np.ndarray, "8"]:
        return np.array([sketches.digest(photo)], np.uint64).view(np.uint8)

    if rows := np.flatnonzero(catalog.digests == 0).tolist():
        pieces = loading.each(split, rows, (min(_DIGESTED, len(rows)), 8), workers, digest)
        with tqdm(desc="Reading", total=len(rows), delay=2, leave=False, disable=None) as bar:
            for start, piece in zip(itertools.count(0, _DIGESTED), pieces, strict=False):
                catalog.digests[rows[start : start + _DIGESTED]] = piece.pixels.view("u8")[:, 0]
                bar.update(len(piece.valid))


def away(new: Catalog, old: Catalog) -> dict[str, list[int]]:
    """Returns the digests, by subfolder, of the pictures that have gone with their whole folder.

    That is how a drive that is not mounted looks. A picture that has only moved is not away.
    """
    if not new.about.folder:
        return {}
    found = {folder: list(digests) for folder, digests in old.about.away.items()}
    for row in np.flatnonzero(~np.isin(old.digests, new.digests) & (old.digests > 0)).tolist():
        found.setdefault(posixpath.dirname(old.ids[row]), []).append(int(old.digests[row]))
    present, result = set(new.digests.tolist()) if found else set(), {}
    for folder, digests in found.items():
        with contextlib.suppress(OSError):
            if os.listdir(os.path.join(new.about.folder, folder)):
                continue
        if missing := sorted(set(digests) - present):
            result[folder] = missing
    return result
