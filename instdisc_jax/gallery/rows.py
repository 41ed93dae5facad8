"""Some rows of large arrays, read as one array without a copy of them all."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

_CHUNK_BYTES = 2**24


class Rows:
    """The `chosen` rows of arrays laid end to end. Indexing it by rows gives an array.

    Each of `arrays` needs only a shape, a dtype, and to be indexed by an array of rows.
    """

    def __init__(self, *arrays: Any, chosen: Int[np.ndarray, " n"] | None = None):
        self._arrays, self._starts = arrays, np.cumsum([0, *(x.shape[0] for x in arrays)])
        self._chosen = np.arange(self._starts[-1]) if chosen is None else chosen
        self.shape: tuple[int, ...] = len(self._chosen), *arrays[0].shape[1:]
        self.dtype, self.size = arrays[0].dtype, int(np.prod(self.shape))

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, index: Any) -> Any:
        rows = self._chosen[index]
        if not rows.ndim:
            return self[[index]][0]
        owners = np.searchsorted(self._starts, rows, "right") - 1
        if len(rows) and owners.min() == owners.max():
            return self._arrays[owners[0]][rows - self._starts[owners[0]]]
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for owner in np.unique(owners):
            result[owners == owner] = self._arrays[owner][
                rows[owners == owner] - self._starts[owner]
            ]
        return result

    def slices(self) -> list[slice]:
        """Returns slices that cover all rows, each small enough to read at once."""
        size = max(_CHUNK_BYTES // (self.dtype.itemsize * int(np.prod(self.shape[1:]))), 1)
        return [slice(start, start + size) for start in range(0, len(self), size)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        result = np.empty(self.shape, dtype or self.dtype)
        for part in self.slices():
            result[part] = self[part]
        return result

    def field(self, name: str) -> np.ndarray:
        """Returns one field of all rows, if they are records."""
        return np.concatenate([self[part][name].copy() for part in self.slices()])


Points = Float[np.ndarray, "N D"] | Rows


def chosen(points: Points, rows: Int[np.ndarray, " n"]) -> Points:
    """Returns these rows, which are in order and differ."""
    return points if len(rows) == len(points) else Rows(points, chosen=rows)


def sample(count: int, most: int) -> Int[np.ndarray, " n"]:
    """Returns at most so many of `count` rows, in order, and always the same."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
