"""Nearest neighbours by cosine similarity.

A small search runs in Faiss, and a large one on the devices, with the gallery shared out over
them. Both are exact. One that would take over ten minutes uses the index of `approximate`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from tqdm import tqdm

from instdisc_jax import devices
from instdisc_jax.data.workers import cores
from instdisc_jax.gallery import approximate
from instdisc_jax.gallery.rows import Points
from instdisc_jax.method import axis, hardware, normalize
from instdisc_jax.method.arithmetic import dot, unpack

NEIGHBORS = 10  # What is shown of each picture. With one number there is one program to compile.
_QUERIES = 512  # At a time.
_MOST_SCORES = 2**25  # Kept at a time.
_FEW_QUERIES, _FEW_PAIRS = 64, 2**25  # Up to either, Faiss searches.
_SINGLE_QUERIES = 8  # Up to so many, a product for each is five times as quick as Faiss.
_PIECE = 2**25  # Numbers of the gallery that are copied at a time.
_BLOCK, _MOST_FOUND = 2**16, 2**22  # Queries, and their neighbours, at a time.
_MOST_EXACT_ON_CPU = 4e13  # Products: about ten minutes on two cores.

Found = tuple[Float[Array, "q k"], Int[Array, "q k"]]  # Similarities, highest first, and tags.
Nearest = tuple[Float[np.ndarray, "Q k"], Int[np.ndarray, "Q k"]]  # Those on the host.


def _scores(
    rows: Float[Array, "r D"], tags: Int[Array, " r"], queries: Float[Array, "q D"]
) -> Float[Array, "r q"]:
    scores = dot("rd,qd->rq", normalize(unpack(rows).astype(jnp.float32)), queries)
    return jnp.where(tags[:, None] >= 0, scores, -jnp.inf)


def _group_size(num_rows: int, k: int) -> int:
    """Returns the size that balances ranking the groups against scoring k * size rows again."""
    return min(1 << (max(int((num_rows / k) ** 0.5 / 2), 1).bit_length() - 1), 256)


def _search_shard(
    shard: Float[Array, "R D"], tags: Int[Array, " R"], queries: Float[Array, "q D"], k: int
) -> Found:
    """Returns the k nearest rows of one shard.

    Ranking every score would cost far more than computing it. But the k best rows lie in the k
    groups of rows with the best maxima; so we rank the maxima, and look again in those groups.
    """
    size = _group_size(len(shard), k)
    chunk = hardware.current().searched_rows

    def maxima(start: Any, count: int) -> Float[Array, "groups q"]:
        rows, row_tags = (lax.dynamic_slice_in_dim(x, start, count) for x in (shard, tags))
        scores = _scores(rows, row_tags, queries)
        scores = jnp.pad(scores, ((0, -count % size), (0, 0)), constant_values=-jnp.inf)
        return scores.reshape(-1, size, len(queries)).max(1)

    whole, rest = divmod(len(shard), chunk)
    parts = [lax.map(lambda i: maxima(i * chunk, chunk), jnp.arange(whole))] if whole else []
    parts += [maxima(whole * chunk, rest)] if rest else []
    best = jnp.concatenate([part.reshape(-1, len(queries)) for part in parts]).T
    similarity, groups = lax.top_k(best, min(k, best.shape[1]))
    if size == 1:
        return similarity, tags[groups]

    def look_again(one: tuple[Float[Array, " D"], Int[Array, "k"]]) -> Found:
        rows = (one[1][:, None] * size + jnp.arange(size)).ravel()
        row_tags = jnp.take(tags, rows, mode="fill", fill_value=-1)
        scores = _scores(jnp.take(shard, rows, axis=0, mode="clip"), row_tags, one[0][None])
        similarity, places = lax.top_k(scores[:, 0], k)
        return similarity, row_tags[places]

    together = 4 * hardware.current().gathered_numbers // (k * size * shard.shape[1])
    return lax.map(look_again, (queries, groups), batch_size=together or None)


def search(
    shard: Float[Array, "R D"], tags: Int[Array, " R"], queries: Float[Array, "q D"], k: int
) -> Found:
    """Returns the similarities and tags of the k nearest rows on all devices; for use under pmap.

    A row's tag is its label or number. Rows tagged -1 come last, at -inf.
    """
    found = _search_shard(shard, tags, normalize(queries.astype(jnp.float32)), k)
    similarity, found_tags = (axis.gather(x, devices.AXIS, 1) for x in found)
    similarity, places = lax.top_k(similarity, min(k, similarity.shape[1]))
    return similarity, jnp.take_along_axis(found_tags, places, axis=1)


@functools.cache
def _searcher(k: int) -> Callable[..., Found]:
    return devices.pmap(functools.partial(search, k=k))


def in_blocks(
    shards: Float[Array, "P R D"],
    tags: Int[Array, "P R"],
    queries: Float[np.ndarray, "Q D"],
    k: int,
) -> Iterator[Nearest]:
    """Yields the results of `search`, for blocks of queries small enough for memory."""
    groups = shards.shape[1] // _group_size(shards.shape[1], k)
    size = min(_QUERIES, max(_MOST_SCORES // groups, 1), 1 << (len(queries) - 1).bit_length())
    for start in range(0, len(queries), size):
        block = queries[start : start + size]
        padded = devices.replicate(np.resize(block, (size, block.shape[1])))
        similarity, found = devices.first(_searcher(k)(shards, tags, padded))
        yield similarity[: len(block)], found[: len(block)]


def _on_devices(
    rows: Float[np.ndarray, "n D"], tags: Int[np.ndarray, " n"], queries: np.ndarray, k: int
) -> Iterator[Nearest]:
    rows, queries = np.asarray(rows, np.float32), np.asarray(queries, np.float32)
    shards, shard_tags = devices.split((devices.take_share(rows), devices.take_share(tags, -1)))
    return in_blocks(shards, shard_tags, queries, k)


def _on_host(
    rows: Float[np.ndarray, "n D"], tags: Int[np.ndarray, " n"], queries: np.ndarray, k: int
) -> Iterator[Nearest]:
    import faiss

    wanted = np.flatnonzero(tags >= 0)
    points = unit(rows if len(wanted) == len(rows) else rows[wanted])
    similarity, found = faiss.knn(unit(queries), points, k, faiss.METRIC_INNER_PRODUCT)
    found = np.append(tags[wanted], np.int32(-1))[found]  # Faiss gives -1 where there are too few.
    order = np.lexsort((found, -similarity))  # Of equals, the first row comes first.
    similarity = np.where(found >= 0, similarity, -np.inf)
    yield np.take_along_axis(similarity, order, 1), np.take_along_axis(found, order, 1)


def _lengths(x: Float[np.ndarray, "n D"]) -> Float[np.ndarray, " n"]:
    return np.sqrt(np.einsum("nd,nd->n", x, x) + 1e-24)


def unit(x: Float[np.ndarray, "n D"]) -> Float[np.ndarray, "n D"]:
    """Returns the rows scaled to length 1, in float32."""
    x = np.asarray(x, np.float32)
    return x / _lengths(x)[:, None]


def _best(similarity: Float[np.ndarray, "Q n"], rows: Int[np.ndarray, "Q n"], k: int) -> Nearest:
    order = np.argsort(-similarity, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(similarity, order, 1), np.take_along_axis(rows, order, 1)


def _joined(blocks: Iterable[Nearest]) -> Nearest:
    similarity, rows = zip(*blocks, strict=True)
    return np.concatenate(similarity), np.concatenate(rows)


def _exact(gallery: Points, tags: Int[np.ndarray, " N"], queries: np.ndarray, k: int) -> Nearest:
    small = len(queries) <= _FEW_QUERIES or len(queries) * len(gallery) <= _FEW_PAIRS
    search_piece = _on_host if small else _on_devices  # A small search is done before XLA compiles.
    size = max(_PIECE // gallery.shape[1], 1)
    found = np.zeros((len(queries), 0), np.float32), np.zeros((len(queries), 0), np.int32)
    for start in range(0, len(gallery), size):
        rows, row_tags = gallery[start : start + size], tags[start : start + size]
        new = _joined(search_piece(rows, row_tags, queries, min(k, len(rows))))
        found = _best(np.c_[found[0], new[0]], np.c_[found[1], new[1]], k) if start else new
    return found


def blocks(
    gallery: Points,
    queries: Points,
    k: int,
    among: Bool[np.ndarray, " N"] | bool = True,
) -> Iterator[tuple[slice, Nearest]]:
    """Yields slices of the queries, each with what `nearest` gives for it."""
    k, tags = min(k, len(gallery)), np.where(among, np.arange(len(gallery), dtype=np.int32), -1)
    most = _MOST_EXACT_ON_CPU if hardware.current().is_cpu else _MOST_EXACT_ON_CPU * 100
    index = approximate.Index(gallery, tags) if len(queries) * gallery.size > most else None
    size = min(_BLOCK, max(_MOST_FOUND // k, 1))
    with tqdm(desc="Searching", total=len(queries), delay=5, leave=False, disable=None) as bar:
        for start in range(0, len(queries), size):
            block = slice(start, start + size)
            asked = queries[block]
            yield block, index.search(asked, k) if index else _exact(gallery, tags, asked, k)
            bar.update(len(asked))


def nearest(
    gallery: Points,
    queries: Points,
    k: int,
    among: Bool[np.ndarray, " N"] | bool = True,
) -> Nearest:
    """Returns the similarities and rows of each query's k nearest, or of all N if there are fewer.

    Rows that are not `among` those wanted come last, as -1.
    """
    shape = len(queries), min(k, len(gallery))
    similarity, rows = np.empty(shape, np.float32), np.empty(shape, np.int32)
    for block, found in blocks(gallery, queries, k, among):
        similarity[block], rows[block] = found
    return similarity, rows


class Index:
    """Searches one gallery again and again. A few queries cost one product each."""

    def __init__(self, points: Float[np.ndarray, "N D"]):
        self._points, self._lengths = points, _lengths(points)

    def nearest(self, queries: Float[np.ndarray, "Q D"], k: int) -> Nearest:
        if not 0 < len(queries) <= _SINGLE_QUERIES:
            return nearest(self._points, queries, k)
        # After a matrix product, BLAS's threads would spin, and slow the next forward pass.
        parts, asked = np.array_split(self._points, threads := min(cores(), 8)), unit(queries)
        with ThreadPoolExecutor(threads) as pool:
            products = list(pool.map(lambda part: np.vecdot(part[:, None], asked), parts))
        scores, k = np.concatenate(products).T / self._lengths, min(k, len(self._points))
        best = np.sort(np.argpartition(scores, -k, axis=1)[:, -k:])
        return _best(np.take_along_axis(scores, best, 1), best, k)


def others(
    points: Points,
    rows: Int[np.ndarray, " Q"],
    k: int,
    among: Bool[np.ndarray, " N"] | bool = True,
    queries: Points | None = None,
) -> Nearest:
    """Returns the k nearest to each of these rows, or to its row of `queries`, but for itself."""
    queries = points if queries is None else queries
    if not np.array_equal(rows, np.arange(len(queries))):
        queries = queries[rows]
    return nearest_but(points, queries, min(k, len(points) - 1), rows, among)


def nearest_but(
    gallery: Points,
    queries: Points,
    k: int,
    left_out: Int[np.ndarray, " Q"],
    among: Bool[np.ndarray, " N"] | bool = True,
) -> Nearest:
    """Returns what `nearest` does, without each query's row of `left_out`, unless that is -1."""
    shape = len(queries), min(k, len(gallery))
    similarity, found = np.empty(shape, np.float32), np.empty(shape, np.int32)
    for block, (near_similarity, near) in blocks(gallery, queries, k + 1, among):
        dropped = near == left_out[block, None]
        # A query whose row is not among its nearest drops the farthest instead.
        kept = np.argsort(dropped, axis=1, kind="stable")[:, :k]
        similarity[block] = np.take_along_axis(np.where(dropped, -np.inf, near_similarity), kept, 1)
        found[block] = np.take_along_axis(np.where(dropped, -1, near), kept, 1)
    return similarity, found
