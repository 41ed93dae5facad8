"""Max-pooling at stride 2."""

import functools
import math

import jax
from jaxtyping import Array, Float

from instdisc_jax.models.onednn.library import (
    DIFF_DST,
    DIFF_SRC,
    DST,
    SRC,
    TRAINING,
    WORKSPACE,
    Layout,
    Primitive,
    Shaped,
    layout,
    opaque,
    run,
)

Maps = Float[Array, "n H W *group C"]

_MAX = 0x1FF


def _layout(x: Shaped) -> Layout:
    """Takes a group's images as more channels."""
    return layout(jax.ShapeDtypeStruct((*x.shape[:3], math.prod(x.shape[3:])), x.dtype), 0, 3, 1, 2)


def _primitives(x: Maps, size: int, padding: int) -> tuple[Shaped, Primitive, Primitive]:
    sides = ((side + 2 * padding - size) // 2 + 1 for side in x.shape[1:3])
    y = jax.ShapeDtypeStruct((len(x), *sides, *x.shape[3:]), x.dtype)
    window = (2, 2), (size, size), (0, 0), (padding, padding), (padding, padding)
    problem = _MAX, _layout(x), _layout(y), *window
    forward = Primitive("pooling_forward", (TRAINING, *problem))
    return y, forward, Primitive("pooling_backward", (*problem, forward))


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def max_pool(x: Maps, size: int, padding: int) -> Maps:
    return _forward(x, size, padding)[0]


def _forward(x: Maps, size: int, padding: int) -> tuple[Maps, tuple[Maps, Array]]:
    like, primitive, _ = _primitives(x, size, padding)
    y, winners = run(primitive, {SRC: x}, {DST: like, WORKSPACE: opaque(primitive, WORKSPACE)})
    return y, (x, winners)


def _backward(size: int, padding: int, saved: tuple[Maps, Array], dy: Maps) -> tuple[Maps, ...]:
    x, winners = saved
    *_, primitive = _primitives(x, size, padding)
    return tuple(run(primitive, {DIFF_DST: dy, WORKSPACE: winners}, {DIFF_SRC: x}))


max_pool.defvjp(_forward, _backward)
