"""Chooses pictures to label, and finds labels that may be wrong."""

import logging
import warnings
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from instdisc_jax.gallery import once, voting
from instdisc_jax.gallery.rows import Points, Rows, sample
from instdisc_jax.jobs import classifier_fitting

log = logging.getLogger(__name__)

_MOST_FITTED = 100_000  # Pictures.
_MOST_EXAMPLES, _MOST_VOTERS, _TEMPERATURE = 20_000, 20, 0.1  # That judge the labels.
_DOUBTFUL = 0.9  # The confidence from which a label is listed.
_TYPICAL_SHARE = 0.5  # Of the median probability in its class, which it must stay below.
_LEAST_JUDGED = 3  # In a smaller class, no picture is less likely than the median.


class Doubts(NamedTuple):
    """Pictures that the others put in another class, the most doubtful first."""

    rows: Int[np.ndarray, " n"]
    suggested: Int[np.ndarray, " n"]
    confidence: Float[np.ndarray, " n"]  # The suggested label's share of the two probabilities.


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

    A picture counts once. Its copies' labels are each judged by the prediction for it.
    """
    originals = np.arange(len(labels)) if originals is None else originals
    counted = once.labels(originals, labels)
    sizes = np.bincount(counted[counted >= 0], minlength=labels.max() + 1)
    if few := sizes[sizes < _LEAST_JUDGED].sum():
        log.warning("%d pictures are not judged, since their classes have only one or two.", few)
    rows = np.flatnonzero(labels >= 0)
    if sizes.max(initial=0) < _LEAST_JUDGED or np.count_nonzero(sizes) < 2:
        return Doubts(rows[:0], rows[:0], np.zeros(0))
    fitted = classifier_fitting.examples(counted, _MOST_EXAMPLES)
    classes, numbers = voting.renumbered(counted[fitted])
    voters = np.ones(len(fitted)), _MOST_VOTERS, _TEMPERATURE
    model, held_out = classifier_fitting.to_features(embeddings[fitted], {}, numbers, *voters)

    # A copy's label that lost to its picture's may be of no class at all.
    rows = rows[(sizes[labels[rows]] >= _LEAST_JUDGED) | (labels[rows] != counted[originals[rows]])]
    suggested, (winning, support) = np.zeros(len(labels), int), np.zeros((2, len(labels)))

    def judge(own: Int[np.ndarray, " n"], scores: Float[np.ndarray, "n K"]) -> None:
        probabilities = scipy.special.softmax(scores, axis=-1)
        suggested[own], winning[own] = classes[scores.argmax(1)], probabilities.max(1)
        support[own] = (probabilities * (classes == labels[own, None])).sum(1)

    inside = np.isin(originals[rows], fitted)
    judge(rows[inside], held_out[np.searchsorted(fitted, originals[rows[inside]])])
    if len(rest := rows[~inside]):
        for block, scores, _ in model.scores(Rows(embeddings, chosen=originals[rest])):
            judge(rest[block], scores)
    # A small class loses whether or not its labels are right, so a doubtful label must also be far
    # less likely than is typical of its class, unless the picture's copies contradict it.
    typical = np.pad(_medians(support[fitted], counted[fitted]), (0, len(sizes)))[labels]
    confidence = winning / np.maximum(winning + support, 1e-30)
    unusual = (confidence >= _DOUBTFUL) & (support < _TYPICAL_SHARE * typical)
    contested = np.isin(originals, originals[(labels >= 0) & (labels != counted[originals])])
    outvoted = contested & (suggested != labels) & (winning > 0)
    order = np.argsort(-confidence, kind="stable")
    order = order[(unusual | outvoted)[order]]
    return Doubts(order, suggested[order], confidence[order])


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
