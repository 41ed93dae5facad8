"""Finds the pictures most like given ones."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from instdisc_jax.data import readings
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import store
from instdisc_jax.gallery.neighbors import Nearest, nearest
from instdisc_jax.runs.snapshot import Image, Snapshot

MOST_MATCHES = 2_000_000  # For all queries together.


class Query(NamedTuple):
    name: str
    embedding: Float[np.ndarray, " D"] | None  # None if the name is a gallery picture's id.


def embed_queries(run: Snapshot, given: Sequence[Image]) -> list[Query]:
    """Returns a query for each file, array or id, and for each picture in a folder."""
    named = {n: os.fspath(x) for n, x in enumerate(given) if isinstance(x, str | os.PathLike)}
    places = [n for n in range(len(given)) if n not in named or os.path.isfile(named[n])]
    points = run.embed([given[n] for n in places], whole=True) if places else np.zeros((0, 0))
    embedded: dict[int, np.ndarray] = {place: points[n] for n, place in enumerate(places)}
    queries: list[Query] = []
    for place in range(len(given)):
        name = named.get(place, f"image {place}")
        reading, path = readings.parse(name)
        if place not in embedded and os.path.isdir(path):
            folder = store.other(run, reading.value + os.path.abspath(path))
            names = (os.path.join(path, x) for x in folder.ids)
            queries += map(Query, names, folder.embeddings)
        else:
            queries.append(Query(name, embedded.get(place)))
    return queries


def search(gallery: store.Gallery, queries: Sequence[Query], k: int) -> Nearest:
    """Returns the similarities and rows of each query's k nearest pictures."""
    if len(queries) * min(k, len(gallery.ids)) > MOST_MATCHES:
        raise InputError(
            f"{len(queries):,} queries with --k={k} would give over {MOST_MATCHES:,} matches; "
            "ask for fewer at a time."
        )
    ids = {query.name for query in queries if query.embedding is None}
    rows = {name: row for row, name in enumerate(gallery.ids) if name in ids}
    for name in sorted(ids - rows.keys()):
        raise InputError(f"{name} is neither a file nor the id of a gallery picture.")
    points = [gallery.embeddings[rows[name]] if x is None else x for name, x in queries]
    return nearest(gallery.embeddings, np.reshape(points, (-1, gallery.embeddings.shape[1])), k)
