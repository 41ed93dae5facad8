"""Scores how unlike its nearest neighbours each picture is."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.evaluate.neighbors import Nearest, nearest, others

_NEIGHBORS = 5


class Outliers(NamedTuple):
    scores: Float[np.ndarray, " N"]  # The mean cosine distance to the nearest, from 0 to 2.
    nearest: Int[np.ndarray, "N k"]  # Their rows, the nearest first; -1 where there are too few.


def score(
    embeddings: Float[np.ndarray, "N D"],
    against: Float[np.ndarray, "M D"] | None = None,
    found: Nearest | None = None,
) -> Outliers:
    """Returns each row's distance from the other rows, or from the rows of `against`.

    `found` may hold those neighbours already.
    """
    if found is None and against is None:
        found = others(embeddings, np.arange(len(embeddings)), _NEIGHBORS)
    elif found is None and against is not None:
        found = nearest(against, embeddings, _NEIGHBORS)
    assert found is not None
    similarity, rows = found[0][:, :_NEIGHBORS], found[1][:, :_NEIGHBORS]
    distances = np.where(rows >= 0, np.maximum(1 - similarity, 0), 0)
    return Outliers(distances.sum(1) / np.maximum((rows >= 0).sum(1), 1), rows)
