"""Unit vectors, products in full float32, and bfloat16 held as bits."""

import functools
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Rows = TypeVar("Rows", Array, np.ndarray)

NEVER = -1e9  # The score of what must not count. Unlike -inf, it keeps gradients finite.

# TPUs multiply float32 in bfloat16 unless asked not to.
dot = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


def normalize(x: Float[Array, "*batch D"]) -> Float[Array, "*batch D"]:
    # Clamping the norm instead would give NaN gradients at zero.
    return x * lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


def pack(rows: Rows, like: Any) -> Rows:
    """Casts rows for storage. bfloat16 is held as uint16, or a CPU converts it at each access."""
    return rows.astype(jnp.bfloat16).view(np.uint16) if like.dtype == np.uint16 else rows


def unpack(rows: Rows) -> Rows:
    return rows.view(jnp.bfloat16).astype(np.float32) if rows.dtype == np.uint16 else rows
