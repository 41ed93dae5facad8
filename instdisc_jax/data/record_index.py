"""What has been learned of a TFDS split's records, kept in the user's cache between starts.

A record's end and its label can be found only by reading the shard, which is slow in a bucket.
"""

import contextlib
import functools
from pathlib import Path

import numpy as np

from instdisc_jax.data import paths

# Zero means "not known yet", so an entry that a crash has lost is simply found again.
_ENTRY = np.dtype([("end", "<i8"), ("label", "<i8")])
_LABEL_SHIFT = 2  # Labels begin at -1.


class RecordIndex:
    """A file mapped into memory, which all threads and processes fill in as they read."""

    def __init__(self, count: int, *key: object):
        """`key` must change whenever the records do."""
        self._file = paths.cache_file("tfds", count, *key), count
        _mapped(*self._file)  # Now, or threads would each make their own.

    @property
    def ends(self) -> np.ndarray:
        """Returns, for reading and writing, the offset of each record's end in its shard, or 0."""
        return _mapped(*self._file)["end"]

    def label(self, row: int) -> int | None:
        stored = int(_mapped(*self._file)["label"][row])
        return stored - _LABEL_SHIFT if stored else None

    def set_label(self, row: int, label: int) -> None:
        _mapped(*self._file)["label"][row] = label + _LABEL_SHIFT


@functools.cache
def _mapped(path: Path, count: int) -> np.ndarray:
    size = count * _ENTRY.itemsize
    with contextlib.suppress(OSError, ValueError):  # Without a cache, each start reads again.
        if not path.exists() or path.stat().st_size != size:
            paths.write_atomic(path, bytes(size))
        return np.asarray(np.memmap(path, _ENTRY, "r+"))
    return np.zeros(count, _ENTRY)
