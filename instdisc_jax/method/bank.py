"""The memory bank: one unit vector for each of N images. Everything here runs under pmap.

Device p holds the R = ceil(N / P) rows from p * R on, its *shard*; rows from N on are zero padding.
No other module knows this, and nothing that travels between devices grows with N.
"""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from instdisc_jax import devices
from instdisc_jax.models.encoder import normalize

Shard = Shaped[Array, "R D"]
Rows = TypeVar("Rows", Array, np.ndarray)

NEVER = -1e9  # The score of what must not count. Unlike -inf, it keeps gradients finite.
_CHUNK = 16_384  # Rows handled at a time, so that temporary memory does not grow with the bank.
_GATHERED = 2**23  # Numbers of the drawn rows that an accelerator holds at a time.

# TPUs multiply float32 in bfloat16 unless asked not to.
dot = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def stored_type(dtype: str) -> Any:
    """A bfloat16 bank is held as its bits. Else XLA on a CPU converts all of it at every access."""
    return np.uint16 if dtype == "bfloat16" else np.float32


def pack(rows: Rows, like: Any) -> Rows:
    """From float32 to the type that `like` is held in."""
    return rows.astype(jnp.bfloat16).view(np.uint16) if like.dtype == np.uint16 else rows


def unpack(rows: Rows) -> Rows:
    return rows.view(jnp.bfloat16).astype(np.float32) if rows.dtype == np.uint16 else rows


def _chunks(num_rows: int) -> tuple[int, int]:
    """How many chunks cover a shard, and their size. The last may overlap the one before."""
    count = -(-num_rows // _CHUNK)
    return count, -(-num_rows // count)


def initial(key: PRNGKeyArray, num_instances: int, dim: int, dtype: str) -> Shard:
    """Random unit rows, each a function of the key and its own number alone."""
    num_rows = devices.round_up(num_instances) // jax.device_count()
    count, size = _chunks(num_rows)

    def fill(chunk: Int[Array, ""], shard: Shard) -> Shard:
        start = jnp.minimum(chunk * size, num_rows - size)
        rows = devices.position() * num_rows + start + jnp.arange(size)
        values = jax.vmap(lambda row: jax.random.normal(jax.random.fold_in(key, row), (dim,)))(rows)
        values = jnp.where(rows[:, None] < num_instances, normalize(values), 0)
        return lax.dynamic_update_slice(shard, pack(values, shard), (start, 0))

    return lax.fori_loop(0, count, fill, jnp.zeros((num_rows, dim), stored_type(dtype)))


def _locate(shard: Shard, rows: Int[Array, "*K"]) -> tuple[Int[Array, "*K"], Bool[Array, "*K"]]:
    """Where `rows` lie in this shard, and which of them do."""
    local = rows - devices.position() * len(shard)
    return local, (local >= 0) & (local < len(shard))


def _take(shard: Shard, local: Int[Array, "*K"]) -> Float[Array, "*K D"]:
    return unpack(jnp.take(shard, local, axis=0, mode="clip"))


def _owned(shard: Shard, rows: Int[Array, "K"]) -> Float[Array, "K D"]:
    local, here = _locate(shard, rows)
    return jnp.where(here[:, None], _take(shard, local), 0)


def read(shard: Shard, index: Int[Array, "b"]) -> Float[Array, "b D"]:
    """The rows that this device asks for, wherever they are held."""
    return devices.total_share(_owned(shard, devices.gather(index)))


def read_shared(shard: Shard, rows: Int[Array, "M"]) -> Float[Array, "M D"]:
    """The rows that every device asks for."""
    return devices.total(_owned(shard, rows))


def write(
    shard: Shard, index: Int[Array, "b"], values: Float[Array, "b D"], keep: Bool[Array, "b"]
) -> Shard:
    """Scatters every device's `values` into rows `index`, which are distinct where `keep` holds.

    `keep` must depend on all that reads the bank in the same step. Otherwise XLA cannot order the
    reads before this write, and copies the whole bank.
    """
    local, here = _locate(shard, devices.gather(index))
    # Negative indices would wrap into our rows; push them past the end, where they are dropped.
    local = jnp.where(here & devices.gather(keep), local, len(shard))
    return shard.at[local].set(pack(devices.gather(values), shard), mode="drop")


# Negatives are stratified: the j-th of M is uniform over the j-th M-th of the rows. Every row is
# drawn as often as with independent draws, and each draw's owner is known beforehand.


def _stratum_rows(
    offset: Int[Array, "*K"], strata: Int[Array, "..."], num_negatives: int, num_instances: int
) -> Int[Array, "*K"]:
    """(stratum * N + offset) // M for offsets below N, without overflowing int32."""
    whole, rest = np.divmod(np.arange(num_negatives, dtype=np.int64) * num_instances, num_negatives)
    return jnp.int32(whole)[strata] + (jnp.int32(rest)[strata] + offset) // num_negatives


def draw_shared(key: PRNGKeyArray, num_negatives: int, num_instances: int) -> Int[Array, "M"]:
    offset = jax.random.randint(key, (num_negatives,), 0, num_instances)
    return _stratum_rows(offset, jnp.arange(num_negatives), num_negatives, num_instances)


def draw_per_image(
    key: PRNGKeyArray, batch_size: int, num_negatives: int, num_instances: int
) -> tuple[Int[Array, ""], Int[Array, "B m"]]:
    """The first of the m ≈ M / P strata that may touch this shard, and all images' draws there."""
    edges = np.linspace(0, devices.round_up(num_instances), jax.device_count() + 1, dtype=np.int64)
    starts = edges[:-1] * num_negatives // num_instances
    ends = -(-edges[1:] * num_negatives // num_instances)
    width = min(int((ends - starts).max()), num_negatives)
    first = jnp.int32(np.minimum(starts, num_negatives - width))[devices.position()]
    strata = first + jnp.arange(width)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, strata)
    offset = jax.vmap(lambda k: jax.random.randint(k, (batch_size,), 0, num_instances), 0, 1)(keys)
    return first, _stratum_rows(offset, strata, num_negatives, num_instances)


def score_per_image(
    shard: Shard,
    features: Float[Array, "V b D"],
    first: Int[Array, ""],
    rows: Int[Array, "B m"],
    num_negatives: int,
) -> Float[Array, "V b M"]:
    """Each device scores the whole batch against the draws that it holds; only scores travel."""
    local, here = _locate(shard, rows)
    features = devices.gather(features, axis=1)

    @jax.checkpoint  # Gathering again for the gradient is quicker than keeping [B, m, D].
    def score(stratum: Int[Array, "B"]) -> Float[Array, "V B"]:
        return dot("vbd,bd->vb", features, _take(shard, stratum))

    # One stratum's rows lie together, which suits a CPU's cache; an accelerator needs more at once.
    together = None if devices.on_cpu() else max(_GATHERED // features[0].size, 1)
    scores = lax.map(score, local.T, batch_size=together)
    scores = jnp.where(here, jnp.moveaxis(scores, 0, -1), 0)
    everything = jnp.zeros((*scores.shape[:2], num_negatives))
    return devices.total_share(lax.dynamic_update_slice(everything, scores, (0, 0, first)), axis=1)


def score_all(
    shard: Shard, queries: Float[Array, "V b D"], num_instances: int
) -> Float[Array, "V b P"]:
    """For each shard, log Σ exp(query · row) over its rows."""
    count, size = _chunks(len(shard))
    queries = devices.gather(queries, axis=1)

    @jax.checkpoint
    def score(chunk: Int[Array, ""]) -> Float[Array, "V B"]:
        start = jnp.minimum(chunk * size, len(shard) - size)
        local = start + jnp.arange(size)
        real = (local >= chunk * size) & (devices.position() * len(shard) + local < num_instances)
        rows = unpack(lax.dynamic_slice_in_dim(shard, start, size))
        return jax.nn.logsumexp(jnp.where(real, dot("vbd,rd->vbr", queries, rows), NEVER), axis=-1)

    sums = jax.nn.logsumexp(lax.map(score, jnp.arange(count)), axis=0)
    column = jnp.arange(jax.device_count()) == devices.position()
    return devices.total_share(jnp.where(column, sums[..., None], 0), axis=1)
