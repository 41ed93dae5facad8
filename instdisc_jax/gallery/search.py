"""Finds the pictures most like a given one."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from instdisc_jax.errors import InputError
from instdisc_jax.evaluate.neighbors import nearest
from instdisc_jax.gallery import store
from instdisc_jax.runs.run import Run

MAX_K = 10_000


def search(run: Run, queries: Sequence[str], source: str | None, k: int) -> list[dict[str, Any]]:
    """A query is an image file, or else the id of one of the gallery's images."""
    if not 1 <= k <= MAX_K:
        raise InputError(f"--k={k} must be from 1 to {MAX_K}.")
    files = [query for query in queries if os.path.exists(query)]
    points = dict(zip(files, run.embed(files, whole=True), strict=True)) if files else {}
    found = store.of(run, source)
    places = {name: row for row, name in enumerate(found.ids)}
    for query in queries:
        if query not in points:
            if query not in places:
                raise InputError(f"{query} is neither a file nor the id of a gallery picture.")
            points[query] = found.embeddings[places[query]]
    similarity, rows = nearest(found.embeddings, np.stack([points[q] for q in queries]), k)
    return [
        {
            "query": query,
            "matches": [
                {"id": found.ids[row], "similarity": round(min(value, 1.0), 6)}
                for row, value in zip(rows[n].tolist(), similarity[n].tolist(), strict=True)
            ],
        }
        for n, query in enumerate(queries)
    ]
