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
def _voter(k: int, temperature: float, num_classes: int) -> Callable[..., tuple[Array]]:
    def vote(
        shard: Float[Array, "R D"], labels: Int[Array, "R"], queries: Float[Array, "q D"]
    ) -> tuple[Int[Array, "q 5"]]:
        similarity, labels = neighbors.search(shard, labels, queries, k)
        weights = jax.nn.softmax(similarity / temperature, axis=1)
        votes = jax.vmap(functools.partial(jnp.bincount, length=num_classes))(labels, weights)
        return (jax.lax.top_k(votes, min(5, num_classes))[1],)

    return devices.pmap(vote)


def rank(
    shards: Float[Array, "L R D"],
    labels: Int[np.ndarray, "N"],
    queries: Float[np.ndarray, "Q D"],
    k: int,
    temperature: float,
) -> Int[np.ndarray, "Q 5"]:
    """Each query's five likeliest classes, or all if fewer. Rows labelled -1 do not vote."""
    classes, numbers = labelled.renumbered(labels)
    tags, k = devices.split(devices.take_share(numbers, -1)), min(k, len(labels))
    blocks = neighbors.in_blocks(_voter(k, temperature, len(classes)), shards, tags, queries, k)
    return classes[np.concatenate([ranked for (ranked,) in blocks])]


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
