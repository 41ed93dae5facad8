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
_GROWTH, _PATIENCE = 1.2, 4  # Of the counts that are tried, and how many may fail to improve.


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
        return KMeans(count, n_init=starts, random_state=seed).fit_predict(x)


def _modularity(graph: sparse.csr_array, assigned: Int[np.ndarray, "n"]) -> float:
    """Returns the share of links that lie within clusters, less the share expected by chance."""
    links = graph.tocoo()
    within = links.data[assigned[links.row] == assigned[links.col]].sum()
    return within / links.sum() - np.square(np.bincount(assigned, graph.sum(1)) / links.sum()).sum()


def _best_count(x: Float[np.ndarray, "n F"], graph: sparse.csr_array, seed: int) -> int:
    scores, count = {1: 0.0}, 2
    while count <= len(x) // 2 and max(scores, key=scores.__getitem__) in list(scores)[-_PATIENCE:]:
        scores[count] = _modularity(graph, _k_means(x, count, seed, 2))
        count = max(round(count * _GROWTH), count + 1)
    return max(scores, key=scores.__getitem__)


def _partition(points: Float[np.ndarray, "n D"], count: int | None, seed: int) -> np.ndarray:
    # Neighbours must be few beside a cluster's size, or they would join it to the next.
    size = len(points) / count if count else max(len(points) ** 0.5 * 2, 8)
    if (k := min(_NEIGHBORS, int(size / 4), len(points) - 1)) >= 2:
        graph = _graph(points, k)
        points = _smoothed(points, graph)
        count = count or _best_count(points, graph, seed)
    count = count or 1
    return _k_means(points, count, seed, min(10, max(1000 // count, 1)))


def cluster(
    embeddings: Float[np.ndarray, "N D"], count: int | None = None, seed: int = 0
) -> Clusters:
    """Returns `count` clusters, or fewer if there are not so many different rows.

    Without a count, it takes the one whose clusters best fit the graph of nearest neighbours.
    """
    most = max(_MOST_FITTED, 10 * (count or 0))
    rows = np.sort(np.random.default_rng(seed).permutation(len(embeddings))[:most])
    points = unit(embeddings[rows])
    found, fitted = np.unique(_partition(points, count, seed), return_inverse=True)
    centres = unit(_links(fitted, np.arange(len(rows)), (len(found), len(rows))) @ points)
    similarity, assigned = (x[:, 0] for x in nearest(centres, embeddings, 1))
    similarity[rows], assigned[rows] = np.einsum("nd,nd->n", points, centres[fitted]), fitted
    order = np.argsort(-np.bincount(assigned), kind="stable")
    return Clusters(np.argsort(order)[assigned], similarity, centres[order])
