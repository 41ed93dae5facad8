"""Groups embeddings by k-means, after averaging each with its neighbours.

The averaging draws a long or curved group together, which plain k-means would cut in two.
"""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.sparse` on first use, which spares other commands the wait.
from jaxtyping import Float, Int

from instdisc_jax.gallery import once
from instdisc_jax.gallery.neighbors import nearest, others, unit
from instdisc_jax.gallery.rows import Points, chosen

MOST_CLUSTERS = 10_000
_MOST_FITTED = 20_000  # Pictures, or ten for each cluster. The others join the nearest centre.
_NEIGHBORS, _ROUNDS, _COMPONENTS = 10, 4, 64
_GROWTH, _MOST_CHOSEN = 1.2, 200  # Of the counts that are tried.
_APART = 0.2  # The silhouette above which groups count as separate.


class Clusters(NamedTuple):
    assigned: Int[np.ndarray, " N"]  # Cluster 0 is the largest.
    similarity: Float[np.ndarray, " N"]  # To the cluster's centre.
    centres: Float[np.ndarray, "K D"]


def _links(
    rows: Int[np.ndarray, " m"], columns: Int[np.ndarray, " m"], shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _graph(points: Float[np.ndarray, "n D"], k: int) -> scipy.sparse.csr_array:
    """Returns the links between each point and its k nearest, in both directions."""
    rows = np.arange(len(points))
    links = _links(rows.repeat(k), others(points, rows, k)[1].ravel(), (len(rows), len(rows)))
    return links + links.T


def _smoothed(points: Float[np.ndarray, "n D"], graph: scipy.sparse.csr_array) -> np.ndarray:
    centred = points - points.mean(0)
    x = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_COMPONENTS:]
    for _ in range(_ROUNDS):
        x = graph @ x / graph.sum(1)[:, None]
    return unit(x)


def _k_means(
    x: Float[np.ndarray, "n F"], count: int, seed: int, starts: int, most: int | None = None
) -> Int[np.ndarray, " n"]:
    """Returns each row's cluster, with the centres fitted to at `most` so many rows."""
    from sklearn.cluster import KMeans

    fitted = x[np.random.default_rng(seed).permutation(len(x))[:most]]
    with warnings.catch_warnings(action="ignore"):  # Of copies, which leave clusters empty.
        assigned = KMeans(count, n_init=starts, random_state=seed).fit(fitted).predict(x)
    return np.unique(assigned, return_inverse=True)[1]


def _sums(points: Float[np.ndarray, "n D"], assigned: Int[np.ndarray, " n"]) -> np.ndarray:
    return _links(assigned, np.arange(len(points)), (assigned.max() + 1, len(points))) @ points


def _silhouette(points: Float[np.ndarray, "n D"], assigned: Int[np.ndarray, " n"]) -> float:
    """Returns the mean silhouette by cosine distance, from clusters' sums instead of all pairs."""
    sizes, own = np.bincount(assigned), (np.arange(len(points)), assigned)
    totals = sizes - points @ _sums(points, assigned).T  # Of the distances to each cluster.
    within, totals[own] = totals[own] / np.maximum(sizes[assigned] - 1, 1), np.inf
    between = np.minimum((totals / sizes).min(1), 2)
    scores = (between - within) / np.maximum(np.maximum(between, within), 1e-4)
    return float(np.where(sizes[assigned] > 1, scores, 0).mean())


def _shares(graph: scipy.sparse.csr_array, assigned: Int[np.ndarray, " n"]) -> tuple[float, float]:
    """Returns the share of links within clusters, and that by chance. Modularity is the gap."""
    links, total = graph.tocoo(), graph.sum()
    within = links.data[assigned[links.row] == assigned[links.col]].sum() / total
    return within, np.square(np.bincount(assigned, graph.sum(1)) / total).sum()


def _best_count(
    points: Float[np.ndarray, "n D"],
    x: Float[np.ndarray, "n F"],
    graph: scipy.sparse.csr_array,
    seed: int,
) -> int:
    """Returns the count at which the clusters of `x` are compact and cut few of the graph's links.

    Modularity alone splits large classes, so the silhouette leads where the groups lie apart. Where
    they overlap it favours two groups, and modularity leads.
    """
    apart, overlapping, highest = {1: 0.0}, {1: 0.0}, 0.0
    best, count = 1, 2
    while count <= min(2 * len(x) ** 0.5, len(x) / 2, max(3 * best, 30), _MOST_CHOSEN):
        assigned = _k_means(x, count, seed, 2, max(2000, 40 * count))
        silhouette, (within, chance) = _silhouette(points, assigned), _shares(graph, assigned)
        apart[count] = silhouette * (within - chance / 2) ** 2
        overlapping[count] = _silhouette(x, assigned) * (within - chance)
        highest = max(highest, silhouette)
        scores = apart if highest > _APART else overlapping
        best = max(scores, key=scores.__getitem__)
        count = max(round(count * _GROWTH), count + 1)
    return best


def _partition(points: Float[np.ndarray, "n D"], count: int | None, seed: int) -> np.ndarray:
    if len(points) == 1:
        return np.zeros(1, int)
    # Neighbours must be few beside a cluster's size, or they would join it to the next.
    size = len(points) / count if count else 2 * len(points) ** 0.5
    k = int(np.clip(size / 4, 1, _NEIGHBORS))
    graph = _graph(points, k)
    x = _smoothed(points, graph) if k > 1 else points
    count = count or _best_count(points, x, graph, seed)
    return _k_means(x, count, seed, min(10, max(1000 // count, 1)), max(4000, 200 * count))


def cluster(embeddings: Points, count: int | None = None, seed: int = 0) -> Clusters:
    """Returns `count` clusters, or fewer if too few rows differ. Chooses `count` if not given."""
    most = max(_MOST_FITTED, 10 * (count or 0))
    rows = np.sort(np.random.default_rng(seed).permutation(len(embeddings))[:most])
    points = unit(embeddings[rows])
    fitted = _partition(points, count and min(count, len(points)), seed)
    centres = unit(_sums(points, fitted))
    similarity, assigned = (x[:, 0] for x in nearest(centres, embeddings, 1))
    similarity[rows], assigned[rows] = np.einsum("nd,nd->n", points, centres[fitted]), fitted
    order = np.argsort(-np.bincount(assigned), kind="stable")
    return Clusters(np.argsort(order)[assigned], similarity, centres[order])


def in_order(
    embeddings: Float[np.ndarray, "N D"],
    originals: once.Originals,
    count: int | None = None,
    seed: int = 0,
) -> tuple[Int[np.ndarray, " N"], Int[np.ndarray, " N"], Float[np.ndarray, " N"]]:
    """Returns the rows, by cluster and from its centre outwards, with cluster and similarity.

    Each picture is clustered once, and its copies follow it.
    """
    rows, places = once.distinct(originals)
    assigned, similarity = (x[places] for x in cluster(chosen(embeddings, rows), count, seed)[:2])
    order = np.lexsort((originals != np.arange(len(places)), places, -similarity, assigned))
    return order, assigned[order], similarity[order]
