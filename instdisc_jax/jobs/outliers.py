"""Scores how unlike its nearest neighbours each picture is."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.gallery.neighbors import Nearest, others
from instdisc_jax.gallery.rows import Points

_NEIGHBORS = 5


class Outliers(NamedTuple):
    scores: Float[np.ndarray, " N"]  # The mean cosine distance to the nearest, from 0 to 2.
    nearest: Int[np.ndarray, "N k"]  # Their rows, the nearest first; -1 where there are too few.


def score(embeddings: Points) -> Outliers:
    """Returns each row's distance from the other rows."""
    return of_neighbors(others(embeddings, np.arange(len(embeddings)), _NEIGHBORS))


def of_neighbors(found: Nearest) -> Outliers:
    similarity, rows = found[0][:, :_NEIGHBORS], found[1][:, :_NEIGHBORS]
    distances = np.where(rows >= 0, np.maximum(1 - similarity, 0), 0)
    return Outliers(distances.sum(1) / np.maximum((rows >= 0).sum(1), 1), rows)
