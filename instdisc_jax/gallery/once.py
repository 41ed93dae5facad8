"""Counts each picture once, given which rows are copies. `gallery.copies` finds those."""

import numpy as np
from jaxtyping import Int

Originals = Int[np.ndarray, " N"]  # For each row, the row that stands for it and its copies.


def distinct(originals: Originals) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " N"]]:
    """Returns one row of each picture, and every row's place among those."""
    stands = originals == np.arange(len(originals))
    return np.flatnonzero(stands), (stands.cumsum() - 1)[originals]


def within(originals: Originals, rows: Int[np.ndarray, " n"]) -> Originals:
    """Returns the originals of these rows alone. The first copy replaces one that is left out."""
    pictures = originals[rows]
    order = np.argsort(pictures != rows, kind="stable")
    found, firsts = np.unique(pictures[order], return_index=True)
    return order[firsts][np.searchsorted(found, pictures)]


def labels(originals: Originals, given: Int[np.ndarray, " N"]) -> Int[np.ndarray, " N"]:
    """Returns each picture's label at its original's row, and -1 at its copies'.

    Where copies differ, it is their commonest label; of several, the original's or else the lowest.
    """
    known, width = given >= 0, int(given.max()) + 2
    keys, counts = np.unique(originals[known] * width + given[known], return_counts=True)
    rows, candidates = np.divmod(keys, width)
    order = np.lexsort((candidates != given[rows], -counts))
    chosen = order[np.unique(rows[order], return_index=True)[1]]
    result = np.full(len(given), -1, np.int32)
    result[rows[chosen]] = candidates[chosen]
    return result
