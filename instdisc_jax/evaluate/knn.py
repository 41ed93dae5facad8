"""Weighted kNN against rows that are shared out over the devices."""

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from instdisc_jax import devices
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import neighbors
from instdisc_jax.gallery.voting import named, renumbered, vote


def rank_at_each(
    shards: Float[Array, "P R D"],
    labels: Int[np.ndarray, " N"],
    queries: Float[np.ndarray, "Q D"],
    ks: tuple[int, ...],
    temperature: float,
) -> list[Int[np.ndarray, "Q 5"]]:
    """Returns what `rank` does for each of several k, from one search."""
    classes, numbers = renumbered(labels)
    tags = devices.split(devices.take_share(numbers, -1))
    blocks = [
        [vote(similarity[:, :k], voters[:, :k], temperature, len(classes)).ranked for k in ks]
        for similarity, voters in neighbors.in_blocks(
            shards, tags, queries, min(max(ks), len(labels))
        )
    ]
    return [named(classes, np.concatenate(ranked)) for ranked in zip(*blocks, strict=True)]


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
