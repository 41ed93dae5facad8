"""Groups embeddings by k-means, after averaging each with its neighbours.

The averaging draws a long or curved group together, which plain k-means would cut in two.
"""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from instdisc_jax.evaluate.neighbors import nearest, others, unit

MOST_CLUSTERS = 10_000
_MOST_FITTED = 20_000  # Pictures, or ten for each cluster. The others join the nearest centre.
_NEIGHBORS, _ROUNDS, _COMPONENTS = 10, 4, 64
_GROWTH, _MOST_CHOSEN = 1.2, 200  # Of the counts that are tried.
_NEARLY = 0.95  # Two clusters can be given one name, but one cannot be given two.


class Clusters(NamedTuple):
    assigned: Int[np.ndarray, "N"]  # Cluster 0 is the largest.
    similarity: Float[np.ndarray, "N"]  # To the cluster's centre.
    centres: Float[np.ndarray, "K D"]


def _links(
    rows: Int[np.ndarray, "m"], columns: Int[np.ndarray, "m"], shape: tuple[int, int]
) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _graph(points: Float[np.ndarray, "n D"], k: int) -> sparse.csr_array:
    """Returns the links between each point and its k nearest, in both directions."""
    rows = np.arange(len(points))
    links = _links(rows.repeat(k), others(points, rows, k)[1].ravel(), (len(rows), len(rows)))
    return links + links.T


def _smoothed(points: Float[np.ndarray, "n D"], graph: sparse.csr_array) -> np.ndarray:
    centred = points - points.mean(0)
    x = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_COMPONENTS:]
    for _ in range(_ROUNDS):
        x = graph @ x / graph.sum(1)[:, None]
    return unit(x)


def _k_means(x: Float[np.ndarray, "n F"], count: int, seed: int, starts: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Of copies, which leave clusters empty.
        assigned = KMeans(count, n_init=starts, random_state=seed).fit_predict(x)
    return np.unique(assigned, return_inverse=True)[1]


def _sums(points: Float[np.ndarray, "n D"], assigned: Int[np.ndarray, "n"]) -> np.ndarray:
    return _links(assigned, np.arange(len(points)), (assigned.max() + 1, len(points))) @ points


def _silhouette(points: Float[np.ndarray, "n D"], assigned: Int[np.ndarray, "n"]) -> float:
    """Returns the mean silhouette by cosine distance, from clusters' sums instead of all pairs."""
    sizes, own = np.bincount(assigned), (np.arange(len(points)), assigned)
    totals = sizes - points @ _sums(points, assigned).T  # Of the distances to each cluster.
    within, totals[own] = totals[own] / np.maximum(sizes[assigned] - 1, 1), np.inf
    between = np.minimum((totals / sizes).min(1), 2)
    scores = (between - within) / np.maximum(np.maximum(between, within), 1e-4)
    return float(np.where(sizes[assigned] > 1, scores, 0).mean())


def _best_count(points: Float[np.ndarray, "n D"], x: Float[np.ndarray, "n F"], seed: int) -> int:
    """Returns the largest count of clusters in `x` whose silhouette is nearly the best."""
    scores, count = {1: 0.0}, 2
    while count <= min(2 * len(x) ** 0.5, len(x) / 2, _MOST_CHOSEN):
        scores[count] = _silhouette(points, _k_means(x, count, seed, 2 if count < 20 else 1))
        count = max(round(count * _GROWTH), count + 1)
    return max(count for count in scores if scores[count] >= _NEARLY * max(scores.values()))


def _partition(points: Float[np.ndarray, "n D"], count: int | None, seed: int) -> np.ndarray:
    # Neighbours must be few beside a cluster's size, or they would join it to the next.
    size = len(points) / count if count else 2 * len(points) ** 0.5
    k = min(_NEIGHBORS, int(size / 4))
    x = _smoothed(points, _graph(points, k)) if k >= 2 else points
    count = count or _best_count(points, x, seed)
    return _k_means(x, count, seed, min(10, max(1000 // count, 1)))


def cluster(
    embeddings: Float[np.ndarray, "N D"], count: int | None = None, seed: int = 0
) -> Clusters:
    """Returns `count` clusters, or fewer if there are not so many different rows.

    Without a count, it chooses one by the silhouette.
    """
    most = max(_MOST_FITTED, 10 * (count or 0))
    rows = np.sort(np.random.default_rng(seed).permutation(len(embeddings))[:most])
    points = unit(embeddings[rows])
    fitted = _partition(points, count, seed)
    centres = unit(_sums(points, fitted))
    similarity, assigned = (x[:, 0] for x in nearest(centres, embeddings, 1))
    similarity[rows], assigned[rows] = np.einsum("nd,nd->n", points, centres[fitted]), fitted
    order = np.argsort(-np.bincount(assigned), kind="stable")
    return Clusters(np.argsort(order)[assigned], similarity, centres[order])
