"""Chooses pictures to label, and finds labels that may be wrong."""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.evaluate import knn, neighbors
from instdisc_jax.evaluate.neighbors import unit
from instdisc_jax.gallery.store import sample

_MOST_FITTED = 100_000  # Pictures.
_VOTERS, _TEMPERATURE = 50, 0.1
_SHRINKAGE = 4  # Added to the variance in every direction, in units of its mean.
_PRIOR = 0.01  # The share of the vote that every label starts with.
_CHUNK = 2**15


class Doubts(NamedTuple):
    """Pictures whose neighbours elect another label, the most doubtful first."""

    rows: Int[np.ndarray, " n"]
    suggested: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"]  # The suggested label's share of the votes for the two.


def _discriminant(
    embeddings: Float[np.ndarray, "N D"], labels: Int[np.ndarray, " N"], rows: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n D"]:
    """Returns those rows, stretched along the directions that tell the classes apart.

    As in linear discriminant analysis, what varies within classes, such as colour, counts less.
    """
    fitted = rows[sample(len(rows), _MOST_FITTED // 5)]
    x, numbers = unit(embeddings[fitted]), np.unique(labels[fitted], return_inverse=True)[1]
    centre, means = x.mean(0), np.zeros((numbers.max() + 1, x.shape[1]), np.float32)
    np.add.at(means, numbers, x / np.bincount(numbers)[numbers, None].astype(np.float32))
    x -= means[numbers]
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    whiten = axes * (variances + _SHRINKAGE * variances.mean() + 1e-6) ** -0.5
    between = np.linalg.svd((means - centre) @ whiten, full_matrices=False)[2][: len(means) - 1]
    matrix = whiten + whiten @ between.T @ between
    result = np.empty((len(rows), x.shape[1]), np.float16)  # Half the memory.
    for start in range(0, len(rows), _CHUNK):
        part = unit(embeddings[rows[start : start + _CHUNK]])
        result[start : start + _CHUNK] = unit((part - centre) @ matrix)
    return result


def doubts(embeddings: Float[np.ndarray, "N D"], labels: Int[np.ndarray, " N"]) -> Doubts:
    """Returns the doubtful labels. Rows labelled -1 take no part."""
    rows = np.flatnonzero(labels >= 0)
    if len(rows) < 2:
        return Doubts(rows[:0], rows[:0], np.zeros(0))
    points, given = _discriminant(embeddings, labels, rows), labels[rows]
    suggested, confidence = given.copy(), np.zeros(len(rows))
    # Voters must not outnumber a typical class, or a larger one would always win.
    k = int(np.clip(np.median(np.bincount(given)[given]) / 2, 3, _VOTERS))
    for block, (similarity, near) in neighbors.blocks(points, points, k + 1):
        itself = near == np.arange(*block.indices(len(rows)))[:, None]
        voters = np.where(itself | (near < 0), -1, given[near])
        ranked, shares = knn.vote(similarity, voters, _TEMPERATURE, given.max() + 1)
        weights = knn.weights(similarity, voters, _TEMPERATURE)
        own = (weights * (voters == given[block, None])).sum(1)
        suggested[block] = ranked[:, 0]
        confidence[block] = (shares[:, 0] + _PRIOR) / (shares[:, 0] + own + 2 * _PRIOR)
    order = np.argsort(-confidence, kind="stable")
    order = order[suggested[order] != given[order]]
    return Doubts(rows[order], suggested[order], confidence[order])


def select(embeddings: Float[np.ndarray, "N D"], count: int, seed: int) -> list[int]:
    """Returns the most central row of each of so many k-means clusters, the largest first."""
    from sklearn.cluster import KMeans

    rows = sample(len(embeddings), _MOST_FITTED)
    points = embeddings[rows]
    with warnings.catch_warnings(action="ignore"):  # Of copies, which leave clusters empty.
        means = KMeans(count, n_init=1, max_iter=30, random_state=seed).fit(points)
    clusters = means.labels_
    order = np.argsort(np.linalg.norm(points - means.cluster_centers_[clusters], axis=1))
    chosen = order[np.unique(clusters[order], return_index=True)[1]]
    chosen = chosen[np.argsort(-np.bincount(clusters)[clusters[chosen]], kind="stable")]
    return rows[np.r_[chosen, order[~np.isin(order, chosen)]][:count]].tolist()
