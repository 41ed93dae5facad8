"""Some rows of large arrays, read as one array without a copy of them all."""

import mmap

import numpy as np
from jaxtyping import Float, Int


class Rows:
    """The `chosen` rows of arrays laid end to end. Indexing it gives an array."""

    def __init__(self, *arrays: np.ndarray, chosen: Int[np.ndarray, " n"] | None = None):
        self._arrays, self._starts = arrays, np.cumsum([0, *map(len, arrays)])
        self._chosen = np.arange(self._starts[-1]) if chosen is None else chosen
        self.shape = len(self._chosen), *arrays[0].shape[1:]
        self.size = int(np.prod(self.shape))

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        rows = self._chosen[index]
        owners = np.searchsorted(self._starts, rows, "right") - 1
        if len(rows) and owners.min() == owners.max():
            return self._read(owners[0], rows)
        result = np.empty((len(rows), *self.shape[1:]), self._arrays[0].dtype)
        for owner in np.unique(owners):
            result[owners == owner] = self._read(owner, rows[owners == owner])
        return result

    def _read(self, owner: int, rows: Int[np.ndarray, " n"]) -> np.ndarray:
        array = self._arrays[owner]
        values = np.take(np.asarray(array), rows - self._starts[owner], axis=0)
        if mapping := getattr(array, "_mmap", None):  # Or all that was read would stay in memory.
            mapping.madvise(mmap.MADV_DONTNEED)
        return values


Points = Float[np.ndarray, "N D"] | Rows


def chosen(points: Float[np.ndarray, "N D"], rows: Int[np.ndarray, " n"]) -> Points:
    """Returns these rows, which are in order and differ."""
    return points if len(rows) == len(points) else Rows(points, chosen=rows)
