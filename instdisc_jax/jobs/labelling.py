"""Chooses pictures to label, and finds labels that may be wrong."""

import logging
import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.gallery import neighbors, once, voting
from instdisc_jax.gallery.neighbors import unit
from instdisc_jax.gallery.rows import Points, sample

log = logging.getLogger(__name__)

_MOST_FITTED = 100_000  # Pictures.
_VOTERS, _TEMPERATURE = 50, 0.1
_SHRINKAGE = 4  # Added to the variance in every direction, in units of its mean.
_PRIOR = 0.01  # The share of the vote that every label starts with.
_TYPICAL_SHARE = 0.5  # Of the median support in its class, which a doubtful label stays below.
_LEAST_JUDGED = 3  # In a smaller class, no picture has less support than the median.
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
    # Few pictures span few directions. A mean over all would let the fit explain any wrong label.
    typical = variances.sum() / np.clip(len(x) - len(means), 1, len(variances))
    whiten = axes * (variances + _SHRINKAGE * typical + 1e-6) ** -0.5
    between = np.linalg.svd((means - centre) @ whiten, full_matrices=False)[2][: len(means) - 1]
    matrix = whiten + whiten @ between.T @ between
    result = np.empty((len(rows), x.shape[1]), np.float16)  # Half the memory.
    for start in range(0, len(rows), _CHUNK):
        part = unit(embeddings[rows[start : start + _CHUNK]])
        result[start : start + _CHUNK] = unit((part - centre) @ matrix)
    return result


def _medians(values: Float[np.ndarray, " n"], labels: Int[np.ndarray, " n"]) -> np.ndarray:
    """Returns the median value of each class; of two middle values, the lower."""
    ordered, sizes = values[np.lexsort((values, labels))], np.bincount(labels)
    return ordered[sizes.cumsum() - sizes + (sizes - 1) // 2]


def doubts(
    embeddings: Float[np.ndarray, "N D"],
    labels: Int[np.ndarray, " N"],
    originals: once.Originals | None = None,
) -> Doubts:
    """Returns the doubtful labels. Rows labelled -1 take no part.

    A picture votes once and never for its copies, whose labels are each judged by the vote on it.
    """
    originals = np.arange(len(labels)) if originals is None else originals
    counted = once.labels(originals, labels)
    electors, rows = np.flatnonzero(counted >= 0), np.flatnonzero(labels >= 0)
    given, sizes = counted[electors], np.bincount(counted[electors], minlength=labels.max() + 1)
    if few := sizes[sizes < _LEAST_JUDGED].sum():
        log.warning("%d pictures are not judged, since their classes have only one or two.", few)
    if sizes.max(initial=0) < _LEAST_JUDGED:
        return Doubts(rows[:0], rows[:0], np.zeros(0))
    points = _discriminant(embeddings, counted, electors)
    rows = rows[np.argsort(originals[rows], kind="stable")]
    places = np.searchsorted(electors, originals[rows])  # Of each row's picture, among `points`.
    suggested, (winning, support) = np.zeros(len(rows), int), np.zeros((2, len(rows)))
    # Voters must not outnumber a typical class, or a larger one would always win.
    k = int(np.clip(np.median(sizes[given]) / 2, 3, _VOTERS))
    for block, (similarity, near) in neighbors.blocks(points, points, k + 1):
        itself = near == np.arange(*block.indices(len(electors)))[:, None]
        voters = np.where(itself | (near < 0), -1, given[near])
        ranked, shares = voting.vote(similarity, voters, _TEMPERATURE, len(sizes))
        weights = voting.weights(similarity, voters, _TEMPERATURE)
        part = slice(*np.searchsorted(places, [block.start, block.stop]))
        own = places[part] - block.start
        suggested[part], winning[part] = ranked[own, 0], shares[own, 0]
        support[part] = (weights[own] * (voters[own] == labels[rows[part], None])).sum(1)

    # A small class is outvoted whether or not its labels are right, so a doubtful label must also
    # have far less support than is typical of its class.
    agreeing, of_picture = labels[rows] == given[places], np.zeros(len(electors))
    of_picture[places[agreeing]] = support[agreeing]
    typical = np.pad(_medians(of_picture, given), (0, len(sizes)))[labels[rows]]
    unusual = ~agreeing | (support < _TYPICAL_SHARE * typical)
    confidence = (winning + _PRIOR) / (winning + support + 2 * _PRIOR)
    order = np.argsort(-confidence, kind="stable")
    order = order[((suggested != labels[rows]) & unusual)[order]]
    return Doubts(rows[order], suggested[order], confidence[order])


def select(embeddings: Points, count: int, seed: int) -> list[int]:
    """Returns the most central row of each of so many k-means clusters, the largest first."""
    from sklearn.cluster import KMeans

    rows = sample(len(embeddings), _MOST_FITTED)
    points, count = embeddings[rows], min(count, len(rows))
    with warnings.catch_warnings(action="ignore"):  # Of copies, which leave clusters empty.
        means = KMeans(count, n_init=1, max_iter=30, random_state=seed).fit(points)
    clusters = means.labels_
    distances = np.linalg.norm(points - means.cluster_centers_[clusters], axis=1)
    order = np.argsort(distances.round(4), kind="stable")  # Noise must not decide in a pair.
    chosen = order[np.unique(clusters[order], return_index=True)[1]]
    chosen = chosen[np.argsort(-np.bincount(clusters)[clusters[chosen]], kind="stable")]
    return rows[np.r_[chosen, order[~np.isin(order, chosen)]][:count]].tolist()
