"""Approximate nearest neighbours, by one of Faiss's inverted-file indexes."""

import logging
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.gallery.rows import Points

log = logging.getLogger(__name__)

_PROBED = 16  # Lists searched for each query.
_CHUNK = 2**15  # Rows copied at a time.


class Index:
    """Sorts the rows into lists by k-means, and searches the lists nearest to a query."""

    def __init__(self, gallery: Points, tags: Int[np.ndarray, " N"]):
        import faiss

        log.info("Indexing %d embeddings, since an exact search would be slow.", len(gallery))
        rows, width = np.flatnonzero(tags >= 0), gallery.shape[1]
        count = max(min(round(2 * len(rows) ** 0.5), len(rows) // 40), 1)
        kind = f"IVF{count},SQfp16"
        self._index: Any = faiss.index_factory(width, kind, faiss.METRIC_INNER_PRODUCT)
        self._index.nprobe = min(_PROBED, count)
        self._index.train(_unit(gallery[np.random.default_rng(0).permutation(rows)[: 40 * count]]))
        for start in range(0, len(rows), _CHUNK):
            part = rows[start : start + _CHUNK]
            self._index.add_with_ids(_unit(gallery[part]), part)

    def search(
        self, queries: Float[np.ndarray, "Q D"], k: int
    ) -> tuple[Float[np.ndarray, "Q k"], Int[np.ndarray, "Q k"]]:
        """Returns similarities and rows, as `neighbors.nearest` does."""
        queries = _unit(queries)
        scores, lists = self._index.quantizer.search(queries, self._index.nprobe)
        # Queries that scan the same lists go together, so that those stay in the CPU's cache.
        order = np.argsort(lists[:, 0], kind="stable")
        found = self._index.search_preassigned(queries[order], k, lists[order], scores[order])
        similarity, rows = (x[np.argsort(order)] for x in found)
        return np.where(rows >= 0, similarity, -np.inf), rows.astype(np.int32)


def _unit(x: Float[np.ndarray, "n D"]) -> Float[np.ndarray, "n D"]:
    import faiss

    x = np.array(x, np.float32, order="C")
    faiss.normalize_L2(x)
    return x
