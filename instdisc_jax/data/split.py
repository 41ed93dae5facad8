"""What every source becomes: numbered images with ids, in named splits."""

import bisect
import contextlib
import dataclasses
import functools
import itertools
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Int, UInt8

from instdisc_jax.data import profiles

log = logging.getLogger(__name__)

Picture = UInt8[np.ndarray, "H W C"]  # C is 3 for RGB, or 1 for grey.
Stored = bytes | np.ndarray  # An image file's content; or [H, W, C] of pixels, or of any bands.

# Bare "folders" may be an album's years or events. A "table" is any explicit record of labels.
LabelOrigin = Literal["none", "folders", "split folders", "table"]

EVALUATION_SPLITS = ("val", "valid", "validation", "dev", "eval", "test")  # Preferred first.
_FINGERPRINTED = 16


@dataclasses.dataclass(frozen=True)
class Numbered(Sequence[str]):
    """The ids PREFIX0, PREFIX1 and so on, computed on demand."""

    prefix: str
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, row: Any) -> Any:
        return f"{self.prefix}{range(self.size)[row]}"

    def __iter__(self) -> Iterator[str]:
        return (f"{self.prefix}{row}" for row in range(self.size))

    def row_of(self, name: str) -> int:
        """Returns the row of an id, or -1 if it is none of these."""
        number = name[len(self.prefix) :]
        known = name.startswith(self.prefix) and number.isdecimal() and int(number) < self.size
        return int(number) if known else -1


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

    def labels(self, rows: Iterable[int] | None = None) -> Int[np.ndarray, " n"]:
        """Returns the rows' labels, with -1 past the end and for images known to be unreadable."""

        def label(row: int) -> int:
            usable = row < len(self) and not (self.unreadable and self.ids[row] in self.unreadable)
            return self.label(row) if usable else -1

        def labels(piece: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
            return np.fromiter(map(label, piece.tolist()), np.int32)

        wanted = np.fromiter(range(len(self)) if rows is None else rows, np.int64)
        with ThreadPoolExecutor() as pool:  # TFDS keeps a label inside its image's record.
            return np.concatenate(list(pool.map(labels, np.array_split(wanted, 64))))

    def spread(self, count: int) -> list[int]:
        """Returns up to `count` rows, evenly spaced from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, count, dtype=np.int64)).tolist()

    def checksums(self, rows: list[int] | None = None) -> dict[str, int]:
        """Returns the checksums of the readable `rows`, by row. By default, of 16 spread rows."""
        found = {}
        for row in self.spread(_FINGERPRINTED) if rows is None else rows:
            with contextlib.suppress(OSError):
                stored = self.read(row)  # Stored runs have the checksums of RGBA as it is shown.
                content = stored if isinstance(stored, bytes) else profiles.flattened(stored)
                found[str(row)] = zlib.crc32(bytes(content))
        return found

    def note(self, failures: dict[int, str]) -> None:
        """Records why these rows are unreadable, and warns once for each."""
        for row, reason in failures.items():
            if self.ids[row] not in self.unreadable:
                self.unreadable[self.ids[row]] = reason
                log.warning("Skipping %s: %s.", self.ids[row], reason)

    def subset(self, rows: Sequence[int] | Int[np.ndarray, " n"]) -> "Split":
        return self.view([self.ids[row] for row in rows], [int(row) for row in rows])

    def select(self, ids: Sequence[str]) -> "Split":
        """Returns these images in this order. A missing one keeps its row, and is unreadable."""
        return self.view(ids, self.rows_of(ids))

    def rows_of(self, ids: Sequence[str]) -> list[int]:
        """Returns each id's row, or -1 if it has none."""
        if isinstance(self.ids, Numbered):
            return list(map(self.ids.row_of, ids))
        rows = {name: row for row, name in enumerate(self.ids)}
        return [rows.get(name, -1) for name in ids]

    def view(self, ids: Sequence[str], rows: list[int]) -> "Split":
        """Returns these rows under new ids. Row -1 stands for a missing image."""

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
    label_origin: LabelOrigin = "table"
    ambiguity: str = ""  # If not empty, why the splits or labels cannot be trusted.
    # Given stored ids, yields what else they may refer to: a source's reading can change.
    alternatives: Callable[[Sequence[str]], Iterable[Split]] = lambda _: ()
    away: bool = False  # Then it is only remembered, and no picture can be read.

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def test(self) -> Split | None:
        """Returns the split to evaluate on."""
        return next((self.splits[name] for name in EVALUATION_SPLITS if name in self.splits), None)

    def whole(self) -> Split:
        """Returns the images of all splits."""
        parts = list(self.splits.values())
        return self.train if len(parts) == 1 else joined(parts, [x for p in parts for x in p.ids])

    def without_labels(self) -> "Dataset":
        """Returns the same images and splits, with no classes."""
        splits = {
            name: dataclasses.replace(x, label=lambda _: -1) for name, x in self.splits.items()
        }
        return dataclasses.replace(self, splits=splits, classes=[], label_origin="none")

    def summary(self) -> str:
        """Returns one line that names the splits and classes."""
        splits = ", ".join(f"{name} {len(split):,}" for name, split in self.splits.items())
        if not self.classes:
            return f"Pictures by split: {splits}. No labels."
        first = [name if name.isprintable() else ascii(name) for name in self.classes[:5]]
        shown = ", ".join(first) + (", …" if len(self.classes) > 5 else "")
        origin = "a table" if self.label_origin == "table" else "folder names"
        classes = f"{len(self.classes):,}, from {origin} ({shown})"
        return f"Pictures by split: {splits}. Classes: {classes}."

    def with_white(self, level: float) -> "Dataset":
        """Returns the data set whose files of more than 8 bits are read with this white level."""
        splits = {k: dataclasses.replace(x, white_level=level) for k, x in self.splits.items()}
        return dataclasses.replace(self, splits=splits)

    def with_ids(self, ids: Sequence[str], checksums: Mapping[str, int] = {}) -> Split | None:
        """Returns a run's images in the order of its stored `ids`, or None if this is other data.

        At least half of the run's `checksums` must match. A file that is gone keeps its row. Images
        that are no longer in the training split have no label, so that they never vote in kNN.
        """
        for split in self._readings(ids):
            found = split.checksums([int(row) for row in checksums] or None)
            if found and 2 * len(found.items() & checksums.items()) >= len(checksums):
                return split
        return None

    def _readings(self, ids: Sequence[str]) -> Iterable[Split]:
        # Two numbered splits of different sizes are different data, though one has the other's ids.
        whole_splits = isinstance(ids, Numbered) and isinstance(self.train.ids, Numbered)
        if self.train.ids == ids:
            yield self.train
        elif self.folder:
            label = self.train.select(ids).label
            yield dataclasses.replace(
                files(self.folder, ids), label=label, unreadable=self.train.unreadable
            )
        elif not whole_splits and -1 not in (rows := self.train.rows_of(ids)):
            yield self.train.view(ids, rows)
        for split in self.alternatives(ids):
            yield dataclasses.replace(split, unreadable=self.train.unreadable)


def files(root: Path, ids: Sequence[str]) -> Split:
    """Returns the files at these paths, which are absolute or relative to `root`."""

    def read(row: int) -> bytes:
        with open(os.path.join(root, ids[row]), "rb") as file:
            return file.read()

    return Split(ids, read, stamp=lambda row: file_stamp(os.path.join(root, ids[row])))


def joined(parts: list[Split], ids: Sequence[str]) -> Split:
    """Returns the parts end to end, under new ids."""
    starts = [0, *itertools.accumulate(map(len, parts))]

    def get(field: str, row: int) -> Any:
        part = bisect.bisect_right(starts, row) - 1
        return getattr(parts[part], field)(row - starts[part])

    read, label, stamp = (functools.partial(get, field) for field in ("read", "label", "stamp"))
    return Split(ids, read, label, stamp, parts[0].unreadable, parts[0].white_level)


def file_stamp(path: str | Path) -> str:
    """Returns a text that changes when the file does; an empty one if it is gone.

    A copy can keep the size and modification time of the file that it replaces, but not its ctime.
    """
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
