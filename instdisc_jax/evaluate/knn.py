"""Weighted kNN: the k nearest rows vote for their labels with weight exp(similarity / τ)."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from instdisc_jax import devices
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import labelled, neighbors
from instdisc_jax.evaluate.rows import Points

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


def _named(classes: Int[np.ndarray, " K"], ranked: Int[np.ndarray, "Q 5"]) -> np.ndarray:
    """Undoes `labelled.renumbered`, and keeps -1."""
    return np.where(ranked >= 0, classes[ranked].astype(np.int64), -1)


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
    classes, numbers = labelled.renumbered(labels)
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
    return Vote(_named(classes, ranked), shares)


def leave_one_out(
    points: Points, labels: Int[np.ndarray, " N"], k: int, temperature: float
) -> Int[np.ndarray, "N 5"]:
    """Returns each row's likeliest classes, by the vote of the other labelled rows."""
    return elect(points, labels, points, k, temperature, np.arange(len(points))).ranked


def rank_at_each(
    shards: Float[Array, "P R D"],
    labels: Int[np.ndarray, " N"],
    queries: Float[np.ndarray, "Q D"],
    ks: tuple[int, ...],
    temperature: float,
) -> list[Int[np.ndarray, "Q 5"]]:
    """Returns what `rank` does for each of several k, from one search."""
    classes, numbers = labelled.renumbered(labels)
    tags = devices.split(devices.take_share(numbers, -1))
    blocks = [
        [vote(similarity[:, :k], voters[:, :k], temperature, len(classes)).ranked for k in ks]
        for similarity, voters in neighbors.in_blocks(
            shards, tags, queries, min(max(ks), len(labels))
        )
    ]
    return [_named(classes, np.concatenate(ranked)) for ranked in zip(*blocks, strict=True)]


def rank(
    shards: Float[Array, "P R D"],
    labels: Int[np.ndarray, " N"],
    queries: Float[np.ndarray, "Q D"],
    k: int,
    temperature: float,
) -> Int[np.ndarray, "Q 5"]:
    """Returns each query's likeliest classes, up to five. Rows labelled -1 do not vote."""
    return rank_at_each(shards, labels, queries, (k,), temperature)[0]


def knn_predict(
    gallery: Float[ArrayLike, "N D"],
    labels: Int[ArrayLike, " N"],
    queries: Float[ArrayLike, "Q D"],
    k: int = 200,
    temperature: float = 0.07,
) -> Int[np.ndarray, " Q"]:
    """Returns each query's class, by cosine similarity. Rows labelled -1 do not vote."""
    rows, points = np.asarray(gallery, np.float32), np.asarray(queries, np.float32)
    classes = np.asarray(labels)
    if rows.ndim != 2 or points.shape[1:] != rows.shape[1:] or classes.shape != rows.shape[:1]:
        shapes = ", ".join(str(list(x.shape)) for x in (rows, classes, points))
        raise InputError(f"gallery, labels and queries must be [N, D], [N], [Q, D], not {shapes}.")
    if classes.dtype.kind not in "iu" or not (classes >= 0).any():
        raise InputError("labels must be whole numbers, at least one of them 0 or more.")
    if k < 1 or not temperature > 0:
        raise InputError(f"k={k} and temperature={temperature} must be above 0.")
    if not len(points):
        return classes[:0]
    return rank(devices.split(devices.take_share(rows)), classes, points, k, temperature)[:, 0]
