"""Stratified draws of rows: the j-th of M is uniform over the j-th M-th of the N rows.

Every row is drawn as often as with independent draws, and each draw's place is known beforehand.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray


def _rows(offset: Int[Array, "*K"], strata: Array, count: int, rows: int) -> Int[Array, "*K"]:
    """Returns (stratum * N + offset) // M for offsets below N, without overflowing int32."""
    whole, rest = np.divmod(np.arange(count, dtype=np.int64) * rows, count)
    return jnp.int32(whole)[strata] + (jnp.int32(rest)[strata] + offset) // count


def shared(key: PRNGKeyArray, count: int, rows: int) -> Int[Array, " M"]:
    return _rows(jax.random.randint(key, (count,), 0, rows), jnp.arange(count), count, rows)


def per_image(
    key: PRNGKeyArray, strata: Int[Array, " m"], batch_size: int, count: int, rows: int
) -> Int[Array, "B m"]:
    """Returns every image's draws in these strata, whichever others are asked for."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, strata)
    offset = jax.vmap(lambda k: jax.random.randint(k, (batch_size,), 0, rows), 0, 1)(keys)
    return _rows(offset, strata, count, rows)
