"""Chooses pictures to label, and finds labels that may be wrong."""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.evaluate import knn
from instdisc_jax.evaluate.neighbors import Nearest, others

DOUBT_VOTERS, _DOUBT_TEMPERATURE = 20, 0.1


class Doubts(NamedTuple):
    """Pictures whose neighbours elect another label, the most doubtful first."""

    rows: Int[np.ndarray, "n"]
    suggested: Int[np.ndarray, "n"]
    confidence: Float[np.ndarray, "n"]  # The suggested label's lead, as a share of the vote.


def doubts(
    embeddings: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, "N"],
    found: Nearest | None = None,
) -> Doubts:
    """Returns the doubtful labels. `found` may hold every row's nearest others."""
    rows = np.flatnonzero(labels >= 0)
    if found is None:
        similarity, near = others(embeddings, rows, DOUBT_VOTERS, labels >= 0)
    else:
        similarity, near = found[0][rows], found[1][rows]
    voters = np.where(near >= 0, labels[near], -1)
    ranked, shares = knn.vote(similarity, voters, _DOUBT_TEMPERATURE, max(labels.max() + 1, 1))
    weights = knn.weights(similarity, voters, _DOUBT_TEMPERATURE)
    lead = shares[:, 0] - (weights * (voters == labels[rows, None])).sum(1)
    order = np.argsort(-lead, kind="stable")
    order = order[(ranked[order, 0] != labels[rows[order]]) & (lead[order] > 0)]
    return Doubts(rows[order], ranked[order, 0], lead[order])


def select(embeddings: Float[np.ndarray, "N D"], count: int, seed: int) -> list[int]:
    """The most central picture of each of so many k-means clusters, the largest first."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Of copies, which leave clusters empty.
        means = KMeans(count, n_init=1, max_iter=30, random_state=seed).fit(embeddings)
    clusters = means.labels_
    order = np.argsort(np.linalg.norm(embeddings - means.cluster_centers_[clusters], axis=1))
    chosen = order[np.unique(clusters[order], return_index=True)[1]]
    chosen = chosen[np.argsort(-np.bincount(clusters)[clusters[chosen]], kind="stable")]
    return [*chosen.tolist(), *order[~np.isin(order, chosen)][: count - len(chosen)].tolist()]
