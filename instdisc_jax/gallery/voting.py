"""Weighted kNN: the k nearest rows vote for their labels with weight exp(similarity / τ)."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.gallery import neighbors
from instdisc_jax.gallery.rows import Points

_MOST_TOTALS = 2**20  # Queries times classes, counted at a time.
_FAINTEST = 1e-300


class Vote(NamedTuple):
    ranked: Int[np.ndarray, "Q 5"]  # The likeliest classes; then -1, if fewer than five got a vote.
    shares: Float[np.ndarray, "Q 5"]  # Their shares of the weight.


def weights(
    similarity: Float[np.ndarray, "Q k"], labels: Int[np.ndarray, "Q k"], temperature: float
) -> Float[np.ndarray, "Q k"]:
    """Returns each neighbour's share of the vote, which is 0 if its label is -1."""
    logits = np.where(labels >= 0, similarity / temperature, -np.inf)
    raw = np.exp(logits - logits.max(1, keepdims=True, initial=-1e30))
    return raw / np.maximum(raw.sum(1, keepdims=True), 1)


def vote(
    similarity: Float[np.ndarray, "Q k"],
    labels: Int[np.ndarray, "Q k"],
    temperature: float,
    num_classes: int,
) -> Vote:
    """Returns the classes that each query's neighbours elect. A tie goes to the lower class."""
    shape = len(labels), min(5, num_classes)
    result = Vote(np.empty(shape, np.int32), np.empty(shape, np.float32))
    size = max(_MOST_TOTALS // max(num_classes, labels.shape[1]), 1)
    for start in range(0, len(labels), size):
        block = slice(start, start + size)
        shares = weights(similarity[block], labels[block], temperature)
        # A vote counts for top-5 even where a cold temperature rounds its weight to 0.
        shares = np.maximum(shares, _FAINTEST * (labels[block] >= 0))
        rows = np.arange(len(shares))
        cells = rows[:, None] * num_classes + np.maximum(labels[block], 0)
        totals = np.bincount(cells.ravel(), shares.ravel(), len(rows) * num_classes)
        totals = totals.reshape(len(rows), num_classes)
        for place in range(shape[1]):
            best = totals.argmax(1)
            result.ranked[block, place] = np.where(totals[rows, best] > 0, best, -1)
            result.shares[block, place], totals[rows, best] = totals[rows, best], 0
    return result


def renumbered(
    labels: Int[np.ndarray, " N"],
) -> tuple[Int[np.ndarray, " K"], Int[np.ndarray, " N"]]:
    """Returns the classes that occur, and each label's index among them."""
    classes = np.unique(labels[labels >= 0])
    return classes, np.where(labels >= 0, np.searchsorted(classes, labels), -1).astype(np.int32)


def named(classes: Int[np.ndarray, " K"], ranked: Int[np.ndarray, "Q 5"]) -> np.ndarray:
    """Undoes `renumbered`, and keeps -1."""
    return np.where(ranked >= 0, classes[ranked].astype(np.int64), -1)


def place_in_class(labels: Int[np.ndarray, " N"], seed: int) -> Int[np.ndarray, " N"]:
    """Returns each labelled image's place in a seeded order of its class."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    places = np.full(len(labels), len(labels))
    places[rows] = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return places


def default_k(num_labelled: int, most: int) -> int:
    """Returns how many neighbours vote, up to `most`.

    With few examples, many voters would only elect the commonest class. From 50,000 examples
    it is at least the paper's 200.
    """
    return min(most, math.ceil(max(num_labelled**0.5 / 2, num_labelled / 250)))


def elect(
    points: Points,
    labels: Int[np.ndarray, " N"],
    queries: Points,
    k: int,
    temperature: float,
    left_out: Int[np.ndarray, " Q"] | None = None,
) -> Vote:
    """Returns the labelled points' vote on each query, but for its row of `left_out`, if not -1."""
    classes, numbers = renumbered(labels)
    rows, votes = np.flatnonzero(labels >= 0), []
    if len(rows) < len(points) / 2:  # A few examples among many pictures.
        points, among = points[rows], np.ones(len(rows), bool)
    else:
        rows, among = np.arange(len(points)), labels >= 0
    for block, (similarity, found) in neighbors.blocks(points, queries, k + 1, among):
        found = np.where(found >= 0, rows[found], -1)
        if left_out is not None:
            found[found == left_out[block, None]] = -1
        voting = (found >= 0) & ((found >= 0).cumsum(1) <= k)
        voters = np.where(voting, numbers[found], -1)
        votes.append(vote(similarity, voters, temperature, len(classes)))
    ranked, shares = map(np.concatenate, zip(*votes, strict=True))
    return Vote(named(classes, ranked), shares)


def leave_one_out(
    points: Points, labels: Int[np.ndarray, " N"], k: int, temperature: float
) -> Int[np.ndarray, "N 5"]:
    """Returns each row's likeliest classes, by the vote of the other labelled rows."""
    return elect(points, labels, points, k, temperature, np.arange(len(points))).ranked


def wilson(share: float, count: int) -> list[float]:
    """Returns an accuracy's 95% interval in percent: of the draw of images, not of the seed."""
    z = 1.959964
    centre = share + z**2 / (2 * count)
    reach = z * math.sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2)
    ends = (100 * x / (1 + z**2 / count) for x in (centre - reach, centre + reach))
    return [float(min(max(x, 0), 100)) for x in ends]
