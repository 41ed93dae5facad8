"""Groups embeddings by k-means, into a given number of clusters or one that the data suggest."""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.evaluate.neighbors import nearest, unit

MOST_CLUSTERS = 10_000
_MOST_FITTED = 20_000


class Clusters(NamedTuple):
    assigned: Int[np.ndarray, "N"]  # Cluster 0 is the largest.
    similarity: Float[np.ndarray, "N"]  # To the cluster's centre.
    centres: Float[np.ndarray, "K D"]


def _centres(points: Float[np.ndarray, "n D"], count: int, seed: int) -> Float[np.ndarray, "K D"]:
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Of copies, which leave clusters empty.
        return unit(KMeans(count, n_init=3, random_state=seed).fit(points).cluster_centers_)


def cluster(
    embeddings: Float[np.ndarray, "N D"], count: int | None = None, seed: int = 0
) -> Clusters:
    """Returns `count` clusters, or fewer if there are not so many different rows."""
    rows = np.random.default_rng(seed).permutation(len(embeddings))[:_MOST_FITTED]
    count = count or max(round(len(rows) ** 0.5 / 4), 1)
    centres = _centres(unit(embeddings[np.sort(rows)]), count, seed)
    similarity, assigned = (x[:, 0] for x in nearest(centres, embeddings, 1))
    sizes = np.bincount(assigned)
    order = np.argsort(-sizes, kind="stable")
    return Clusters(np.argsort(order)[assigned], similarity, centres[order[sizes[order] > 0]])
