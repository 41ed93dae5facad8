"""Finds the pictures most like given ones."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from instdisc_jax.data import loose, readings
from instdisc_jax.errors import InputError
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.gallery.neighbors import Nearest

MOST_MATCHES = 2_000_000  # For all queries together.


class Query(NamedTuple):
    name: str
    embedding: Float[np.ndarray, " D"] | None  # None if the name is a gallery picture's id.


def embed_queries(gallery: Collection, given: list[Any]) -> list[Query]:
    """Returns a query for each file, image or id, and for each picture in a folder."""
    encoder, store = gallery.encoder, gallery.store
    places = [n for n, x in enumerate(given) if not loose.is_path(x) or os.path.isfile(x)]
    split, embedded = (
        loose.all_or_error([given[n] for n in places], store.white_level),
        dict[int, np.ndarray](),
    )
    for batch in store.loader.batches(split, range(len(split)), encoder.framing) if places else ():
        points = encoder(batch.pixels, [EMBEDDING])[EMBEDDING]
        embedded.update(zip((places[row] for row in batch.rows), points, strict=True))
    queries: list[Query] = []
    for place, one in enumerate(given):
        name = os.fspath(one) if loose.is_path(one) else f"image {place}"
        reading, path = readings.parse(name)
        if place not in embedded and os.path.isdir(path):
            folder = Collection(encoder, reading.value + os.path.abspath(path), store)
            names = (os.path.join(path, x) for x in folder.ids)
            queries += map(Query, names, folder.embeddings)
        else:
            queries.append(Query(name, embedded.get(place)))
    return queries


def search(gallery: Collection, queries: Sequence[Query], k: int) -> Nearest:
    """Returns the similarities and rows of each query's k nearest pictures."""
    if len(queries) * min(k, len(gallery.ids)) > MOST_MATCHES:
        raise InputError(
            f"{len(queries):,} queries with --k={k} would give over {MOST_MATCHES:,} matches; "
            "ask for fewer at a time."
        )
    ids = {query.name for query in queries if query.embedding is None}
    rows = {name: row for row, name in enumerate(gallery.ids) if name in ids} if ids else {}
    if unknown := ids - rows.keys():
        raise InputError(f"{min(unknown)} is neither a file nor the id of a gallery picture.")
    points = [gallery.embeddings[rows[name]] if x is None else x for name, x in queries]
    return gallery.index.nearest(np.reshape(points, (-1, gallery.embeddings.shape[1])), k)
