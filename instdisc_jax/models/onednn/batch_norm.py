"""BatchNorm over the batch's own statistics, with any ReLU in the same pass."""

import functools

import jax
from jaxtyping import Array, Float

from instdisc_jax.models.onednn.library import (
    BACKWARD,
    DIFF_DST,
    DIFF_SRC,
    DST,
    SRC,
    TRAINING,
    WORKSPACE,
    Primitive,
    Shaped,
    layout,
    opaque,
    run,
)

Maps = Float[Array, "*batch C"]
Channels = Float[Array, " C"]
Normalized = tuple[Maps, Channels, Channels]  # With the mean and the variance.

_MEAN, _VARIANCE, _SCALE, _SHIFT, _DIFF_SCALE, _DIFF_SHIFT = 49, 50, 51, 52, 255, 256  # Roles.
_WITH_SCALE_AND_SHIFT, _WITH_RELU = 6, 8  # Flags.


def _primitives(x: Maps, epsilon: float, relu: bool) -> tuple[Primitive, Primitive]:
    pixels = jax.ShapeDtypeStruct((x.size // x.shape[-1], 1, 1, x.shape[-1]), x.dtype)
    maps = layout(pixels, 0, 3, 1, 2)
    options = epsilon, _WITH_SCALE_AND_SHIFT | (_WITH_RELU if relu else 0)
    forward = Primitive("batch_normalization_forward", (TRAINING, maps, maps, *options))
    arguments = BACKWARD, maps, maps, maps, *options, forward
    return forward, Primitive("batch_normalization_backward", arguments)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def normalize(x: Maps, scale: Channels, bias: Channels, epsilon: float, relu: bool) -> Normalized:
    """Returns the result, and the batch's mean and variance, which carry no gradient."""
    return _forward(x, scale, bias, epsilon, relu)[0]


def _forward(
    x: Maps, scale: Channels, bias: Channels, epsilon: float, relu: bool
) -> tuple[Normalized, dict[int, Array]]:
    primitive, _ = _primitives(x, epsilon, relu)
    kept: dict[int, Shaped] = {_MEAN: scale, _VARIANCE: scale}
    if relu:
        kept[WORKSPACE] = opaque(primitive, WORKSPACE)
    y, *found = run(primitive, {SRC: x, _SCALE: scale, _SHIFT: bias}, {DST: x} | kept)
    return (y, found[0], found[1]), {SRC: x, _SCALE: scale} | dict(zip(kept, found, strict=True))


def _backward(
    epsilon: float, relu: bool, saved: dict[int, Array], gradients: Normalized
) -> tuple[Array, ...]:
    x, scale = saved[SRC], saved[_SCALE]
    _, primitive = _primitives(x, epsilon, relu)
    wanted = {DIFF_SRC: x, _DIFF_SCALE: scale, _DIFF_SHIFT: scale}
    return tuple(run(primitive, saved | {DIFF_DST: gradients[0]}, wanted))


normalize.defvjp(_forward, _backward)
