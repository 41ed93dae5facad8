"""A column: a value of one shape for each picture's content, kept in a folder of parts.

A part is an .npy file of records, `digest` and `value`, named by its checksum. It is never changed,
so processes share a column without a lock: each adds parts, and keeps open those that it reads.
"""

import contextlib
import functools
import logging
import weakref
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np
import xxhash
from etils import epath
from jaxtyping import Bool, Int, UInt64

from instdisc_jax.data import paths
from instdisc_jax.gallery.rows import Rows

log = logging.getLogger(__name__)

Digests = UInt64[np.ndarray, " n"]
Save = Callable[[epath.Path, Callable[[IO[bytes]], Any]], IO[bytes]]  # As `Store.save`.

PART_BYTES = 2**26
_MOST_SMALL_PARTS = 16


class _Part:
    """Maps its file anew for each read, so that what was read does not stay in memory."""

    def __init__(self, content: IO[bytes] | np.ndarray, name: str = ""):
        self.name, self._content = name, content
        if not isinstance(content, np.ndarray):
            weakref.finalize(self, content.close)
            content.seek(0)
            np.lib.format.read_magic(content)
            shape, _, dtype = np.lib.format.read_array_header_1_0(content)
            self._map = functools.partial(np.memmap, content, dtype, "r", content.tell(), shape)
        records = self.records()
        self.digests, self.nbytes = np.array(records["digest"]), records.nbytes
        self.shape, self.dtype = records["value"].shape, records["value"].dtype

    def records(self) -> np.ndarray:
        return self._content if isinstance(self._content, np.ndarray) else np.asarray(self._map())

    def __getitem__(self, rows: Int[np.ndarray, " n"]) -> np.ndarray:
        if len(rows) and (np.diff(rows) == 1).all():  # It needs no copy.
            return self.records()["value"][rows[0] : rows[-1] + 1]
        return self.records().take(rows)["value"]


def _name(records: np.ndarray) -> str:
    checksum = xxhash.xxh3_128(f"{records.dtype.descr}".encode())
    checksum.update(records.view(np.uint8).data)
    return f"{checksum.hexdigest()}.npy"


class Column:
    """Without a folder and a way to `save`, it lives in memory."""

    def __init__(self, folder: epath.Path | None = None, save: Save | None = None):
        self._folder, self._save = folder, save
        self.parts: list[_Part] = []
        self._damaged: list[epath.Path] = []
        self._index: tuple[Digests, Int[np.ndarray, " n"]] | None = None  # Sorted, and their rows.

    def open_new_parts(self) -> None:
        """Opens the parts that the folder has gained, and checks all their bytes."""
        known = {x.name for x in (*self.parts, *self._damaged)}
        for path in paths.children(self._folder) if self._folder else []:
            if path.suffix == ".npy" and path.name not in known:
                with contextlib.suppress(FileNotFoundError):  # Another process has just merged it.
                    self._open(path, paths.open_locally(path))

    def _open(self, path: epath.Path, file: IO[bytes]) -> None:
        with contextlib.suppress(Exception):  # NumPy raises all kinds for a garbled header.
            part = _Part(file, path.name)
            if _name(part.records()) == path.name:
                self.parts, self._index = [*self.parts, part], None
                return
        log.warning("%s is damaged; going on without it.", path)
        self._damaged.append(path)

    def find(self, digests: Digests) -> Int[np.ndarray, " n"]:
        """Returns each digest's row in the parts laid end to end, or -1."""
        if not self.parts:
            return np.full(len(digests), -1)
        if self._index is None:
            every = np.concatenate([part.digests for part in self.parts])
            if np.array_equal(every, digests):  # As when a run has one large gallery.
                return np.arange(len(digests))
            self._index = every[order := np.argsort(every)], order
        (known, rows), order = self._index, np.argsort(digests)  # Sorted, they are found sooner.
        places = np.empty(len(digests), np.int64)
        places[order] = np.searchsorted(known, digests[order]).clip(max=len(known) - 1)
        return np.where(known[places] == digests, rows[places], -1)

    def add(self, digests: Digests, values: np.ndarray) -> None:
        """Stores the rows of `values` whose digests are new."""
        new = np.flatnonzero(self.find(digests) < 0)
        self._append(digests[new], Rows(values, chosen=new))

    def _append(self, digests: Digests, values: Rows) -> None:
        dtype = np.dtype([("digest", "<u8"), ("value", values.dtype, values.shape[1:])])
        size = max(PART_BYTES // dtype.itemsize, 1)
        for start in range(0, len(digests), size):
            rows = slice(start, start + size)
            records = np.empty(len(digests[rows]), dtype)
            records["digest"], records["value"] = digests[rows], values[rows]
            self.parts, self._index = [*self.parts, self._written(records)], None

    def _written(self, records: np.ndarray) -> _Part:
        if not (self._folder and self._save):
            return _Part(records)
        name = _name(records)
        _delete(self._damaged)  # Only now that its rows are being made again.
        self._damaged = []
        return _Part(self._save(self._folder / name, lambda file: np.save(file, records)), name)

    def merge_small_parts(self) -> None:
        small = [part for part in self.parts if part.nbytes < PART_BYTES / 2]
        if len(small) > _MOST_SMALL_PARTS:
            self._rewrite(small, np.ones(sum(len(part.digests) for part in small), bool))

    def keep_only(self, digests: Digests) -> None:
        changed = [part for part in self.parts if not np.isin(part.digests, digests).all()]
        if changed:
            self._rewrite(changed, np.isin(np.concatenate([x.digests for x in changed]), digests))

    def _rewrite(self, old: list[_Part], kept: Bool[np.ndarray, " n"]) -> None:
        digests = np.concatenate([part.digests for part in old])
        self.parts, self._index = [part for part in self.parts if part not in old], None
        first = len(self.parts)
        self._append(digests[kept], Rows(*old, chosen=np.flatnonzero(kept)))
        new = {part.name for part in self.parts[first:]}
        if self._folder and all((self._folder / name).exists() for name in new):
            _delete([self._folder / part.name for part in old if part.name not in new])


def _delete(files: Sequence[epath.Path]) -> None:
    for file in files:
        with contextlib.suppress(OSError):  # It is read-only, gone, or open on Windows.
            file.unlink()


def lookup(columns: Sequence[Column], digests: Digests) -> Int[np.ndarray, " n"]:
    """Returns each digest's row in the parts of all these columns laid end to end, or -1."""
    rows, start = np.full(len(digests), -1), 0
    for column in columns:
        found = column.find(digests)
        rows = np.where(found >= 0, start + found, rows)
        start += sum(len(part.digests) for part in column.parts)
    return rows
