"""ReLU and max-pooling, with gradients that on a GPU read less than XLA's own.

Each stores what its gradient needs behind a barrier. Without one, XLA computes that again in the
backward pass, from inputs that are larger.
"""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from instdisc_jax.method import hardware

Maps = Float[Array, "b H W C"]


def relu_of_sum(x: Maps, shortcut: Maps) -> Maps:
    """Returns max(x + shortcut, 0), the end of a residual block."""
    return (_relu if hardware.current().gpu_forms else nnx.relu)(x + shortcut)


def max_pool(x: Maps, size: int, padding: int) -> Maps:
    """Pools with stride 2."""
    return (_pool if hardware.current().gpu_forms else _plain_pool)(x, size, padding)


@jax.custom_jvp
def _relu(x: Maps) -> Maps:
    return jnp.maximum(x, 0)


@_relu.defjvp
def _relu_by_its_output(x: tuple[Maps], change: tuple[Maps]) -> tuple[Maps, Maps]:
    y = lax.optimization_barrier(_relu(x[0]))
    return y, jnp.where(y > 0, change[0], 0)


def _plain_pool(x: Maps, size: int, padding: int) -> Maps:
    return nnx.max_pool(x, (size, size), (2, 2), ((padding, padding),) * 2)


_pool = jax.custom_jvp(_plain_pool, nondiff_argnums=(1, 2))


def _taps(x: Maps, size: int, padding: int, fill: float) -> list[Maps]:
    """Returns a map for each place in the window, with that pixel of every window."""
    x = jnp.pad(x, ((0, 0), *((padding, padding),) * 2, (0, 0)), constant_values=fill)

    def along(y: Maps, side: int) -> list[Maps]:
        return [lax.slice_in_dim(y, n, n + y.shape[side] - size + 1, 2, side) for n in range(size)]

    return [tap for row in along(x, 1) for tap in along(row, 2)]


@_pool.defjvp
def _pool_by_its_choices(
    size: int, padding: int, x: tuple[Maps], change: tuple[Maps]
) -> tuple[Maps, Maps]:
    """Stores a byte for each maximum's place, where XLA would store four indices and scatter."""
    best, *others = _taps(x[0], size, padding, -jnp.inf)
    chosen = jnp.zeros_like(best, jnp.uint8)
    for place, tap in enumerate(others, 1):
        best, chosen = jnp.maximum(best, tap), jnp.where(tap > best, jnp.uint8(place), chosen)
    best, chosen = lax.optimization_barrier((best, chosen))
    taps = enumerate(_taps(change[0], size, padding, 0))
    return best, functools.reduce(jnp.add, (jnp.where(chosen == n, tap, 0) for n, tap in taps))
