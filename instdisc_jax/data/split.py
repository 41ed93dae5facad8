"""What every source becomes: numbered images with ids, in named splits."""

import bisect
import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8

log = logging.getLogger(__name__)

Picture = UInt8[np.ndarray, "H W C"]  # C is 3 for RGB, or 1 for grey.
Stored = bytes | Picture  # An image file's content, or pixels.

EVALUATION_SPLITS = ("val", "valid", "validation", "test")  # In order of preference.
_FINGERPRINTED = 16


@dataclasses.dataclass(frozen=True)
class Numbered(Sequence[str]):
    """The ids PREFIX0, PREFIX1 and so on, in no memory."""

    prefix: str
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, row: Any) -> Any:
        return f"{self.prefix}{range(self.size)[row]}"


@dataclasses.dataclass(frozen=True)
class Split:
    """Images by row. `read` raises OSError for one that is gone."""

    ids: Sequence[str]
    read: Callable[[int], Stored]
    label: Callable[[int], int] = lambda _: -1  # -1 for none.
    stamp: Callable[[int], str] = lambda _: ""  # Changes when the image does.
    unreadable: dict[str, str] = dataclasses.field(default_factory=dict)  # Reasons, by id.
    white_level: float = 0  # As the config's.

    def __len__(self) -> int:
        return len(self.ids)

    def labels(self, rows: Iterable[int] | None = None) -> Int[np.ndarray, "n"]:
        """Gives -1 for rows past the end and for images known to be unreadable."""

        def label(row: int) -> int:
            usable = row < len(self) and not (self.unreadable and self.ids[row] in self.unreadable)
            return self.label(row) if usable else -1

        def labels(piece: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
            return np.fromiter(map(label, piece.tolist()), np.int32)

        wanted = np.fromiter(range(len(self)) if rows is None else rows, np.int64)
        with ThreadPoolExecutor() as pool:  # TFDS keeps a label inside its image's record.
            return np.concatenate(list(pool.map(labels, np.array_split(wanted, 64))))

    def spread(self, count: int) -> list[int]:
        """Up to so many rows, evenly from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, count, dtype=np.int64)).tolist()

    def checksums(self, rows: list[int] | None = None) -> dict[str, int]:
        """By row, of those that can be read. By default, of a few that stand for all."""
        found = {}
        for row in self.spread(_FINGERPRINTED) if rows is None else rows:
            with contextlib.suppress(OSError):
                found[str(row)] = zlib.crc32(bytes(self.read(row)))
        return found

    def note(self, failures: dict[int, str]) -> None:
        """Names each unreadable image, once."""
        for row, reason in failures.items():
            if self.ids[row] not in self.unreadable:
                self.unreadable[self.ids[row]] = reason
                log.warning("Skipping %s: %s.", self.ids[row], reason)

    def with_white(self, level: float) -> "Split":
        return dataclasses.replace(self, white_level=level)

    def subset(self, rows: Sequence[int] | Int[np.ndarray, "n"]) -> "Split":
        return self.view([self.ids[row] for row in rows], [int(row) for row in rows])

    def select(self, ids: Sequence[str]) -> "Split":
        """These images in this order. One that is gone keeps its place, and is unreadable."""
        places = {name: row for row, name in enumerate(self.ids)}
        return self.view(ids, [places.get(name, -1) for name in ids])

    def view(self, ids: Sequence[str], rows: list[int]) -> "Split":
        def read(row: int) -> Stored:
            if rows[row] < 0:
                raise FileNotFoundError("it is gone")
            return self.read(rows[row])

        def label(row: int) -> int:
            return self.label(rows[row]) if rows[row] >= 0 else -1

        def stamp(row: int) -> str:
            return self.stamp(rows[row]) if rows[row] >= 0 else ""

        return Split(ids, read, label, stamp, self.unreadable, self.white_level)


@dataclasses.dataclass(frozen=True)
class Dataset:
    source: str  # With a folder's path made absolute.
    splits: dict[str, Split]  # There is always "train". All share one `unreadable`.
    classes: list[str]  # Label i means classes[i] in every split.
    folder: Path | None = None  # Where ids are paths of files: what they are relative to.
    unlisted: dict[str, str] = dataclasses.field(default_factory=dict)  # Why files have no id.

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def test(self) -> Split | None:
        """The split to evaluate on."""
        return next((self.splits[name] for name in EVALUATION_SPLITS if name in self.splits), None)

    def whole(self) -> Split:
        """The images of all splits."""
        parts = list(self.splits.values())
        return self.train if len(parts) == 1 else joined(parts, [x for p in parts for x in p.ids])


def joined(parts: list[Split], ids: Sequence[str]) -> Split:
    starts = [0, *itertools.accumulate(map(len, parts))]

    def get(field: str, row: int) -> Any:
        part = bisect.bisect_right(starts, row) - 1
        return getattr(parts[part], field)(row - starts[part])

    read, label, stamp = (functools.partial(get, field) for field in ("read", "label", "stamp"))
    return Split(ids, read, label, stamp, parts[0].unreadable)


def file_stamp(path: str | Path) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"
