"""Weighted kNN: the k nearest rows vote for their labels with weight exp(similarity / τ)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from instdisc_jax import devices
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import labelled, neighbors


@functools.cache
def _voter(ks: tuple[int, ...], temperature: float, num_classes: int) -> Callable[..., list[Array]]:
    def vote(similarity: Float[Array, "q k"], labels: Int[Array, "q k"]) -> Int[Array, "q 5"]:
        weights = jax.nn.softmax(similarity / temperature, axis=1)
        votes = jax.vmap(functools.partial(jnp.bincount, length=num_classes))(labels, weights)
        return jax.lax.top_k(votes, min(5, num_classes))[1]

    def search_and_vote(
        shard: Float[Array, "R D"], labels: Int[Array, "R"], queries: Float[Array, "q D"]
    ) -> list[Int[Array, "q 5"]]:
        similarity, labels = neighbors.search(shard, labels, queries, max(ks))
        return [vote(similarity[:, :k], labels[:, :k]) for k in ks]

    return devices.pmap(search_and_vote)


def rank_at_each(
    shards: Float[Array, "P R D"],
    labels: Int[np.ndarray, "N"],
    queries: Float[np.ndarray, "Q D"],
    ks: tuple[int, ...],
    temperature: float,
) -> list[Int[np.ndarray, "Q 5"]]:
    """`rank` for several k, from one search."""
    classes, numbers = labelled.renumbered(labels)
    tags = devices.split(devices.take_share(numbers, -1))
    ks = tuple(min(k, len(labels)) for k in ks)
    voter = _voter(ks, temperature, len(classes))
    blocks = neighbors.in_blocks(voter, shards, tags, queries, max(ks))
    return [classes[np.concatenate(ranked)] for ranked in zip(*blocks, strict=True)]


def rank(
    shards: Float[Array, "P R D"],
    labels: Int[np.ndarray, "N"],
    queries: Float[np.ndarray, "Q D"],
    k: int,
    temperature: float,
) -> Int[np.ndarray, "Q 5"]:
    """Each query's five likeliest classes, or all if fewer. Rows labelled -1 do not vote."""
    return rank_at_each(shards, labels, queries, (k,), temperature)[0]


def knn_predict(
    gallery: Float[ArrayLike, "N D"],
    labels: Int[ArrayLike, "N"],
    queries: Float[ArrayLike, "Q D"],
    k: int = 200,
    temperature: float = 0.07,
) -> Int[np.ndarray, "Q"]:
    """Each query's class, by cosine similarity. Rows labelled -1 do not vote."""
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
