"""Colour changes of one image, with torchvision's arithmetic. Values run from 0 to 1."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Scalar

from instdisc_jax.method import hardware

Plane = Float[Array, "S S"]
Planes = Float[Array, "C S S"]  # One for grey, or three.

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
_PRIMARIES = 0.0, 2.0, 4.0  # The hues of red, green and blue, on a circle of six sectors.


def luma(planes: Planes | list[Plane]) -> Plane:
    if len(planes) == 1:
        return planes[0]
    return 0.2989 * planes[0] + 0.587 * planes[1] + 0.114 * planes[2]


def _turned(planes: Planes | list[Plane], turns: Scalar) -> Callable[[Array | float], Array]:
    """Turns the hue, and returns the function from a primary's hue to its new plane."""
    r, g, b = planes
    value = jnp.maximum(jnp.maximum(r, g), b)
    chroma = value - jnp.minimum(jnp.minimum(r, g), b)
    rise = jnp.where(value == r, g - b, jnp.where(value == g, b - r, r - g))
    sector = jnp.where(value == r, 0.0, jnp.where(value == g, 2.0, 4.0))
    hue = sector + rise / jnp.maximum(chroma, 1e-12) + 6 * turns

    def plane(primary: Array | float) -> Array:
        away = hue - primary
        away = jnp.abs(away - 6 * jnp.floor(away / 6 + 0.5))  # The shorter way round the circle.
        return value - chroma * jnp.clip(away - 1, 0, 1)

    return plane


def shift_hue(planes: Planes, turns: Scalar) -> Planes:
    if len(planes) == 1:
        return planes
    return _turned(planes, turns)(jnp.array(_PRIMARIES)[:, None, None])


def jitter(planes: Planes, amounts: Float[Array, "4"], order: Int[Array, "4"]) -> Planes:
    """Scales brightness, contrast and saturation by 1 + amount, and turns the hue, in `order`.

    Under vmap a branch costs the sum of its arms. But the first three are one formula, a blend with
    black, the mean grey or the pixel's grey; so every order is up to three blends, the hue, and up
    to three more.
    """
    if hardware.current().gpu_forms:
        return _jitter_in_two_passes(planes, amounts[order], order)

    def blend(x: Planes, turn: tuple[Int[Array, ""], Scalar]) -> tuple[Planes, None]:
        kind, amount = turn
        grey = luma(x)
        return _blend(x, kind, amount, grey, grey.mean()), None

    after_hue, amount = jnp.cumsum(order == HUE) > 0, jnp.where(order == HUE, 0, amounts[order])
    # Unrolled, the blends are fused, and XLA may recompute each one for every use in the next.
    planes, _ = lax.scan(blend, planes, (order[:3], (amount * ~after_hue)[:3]))
    planes = shift_hue(planes, amounts[HUE])
    return lax.scan(blend, planes, (order[1:], (amount * after_hue)[1:]))[0]


def _blend(x: Array, kind: Int[Array, ""], amount: Scalar, grey: Plane, mean: Scalar) -> Array:
    other = (kind == SATURATION) * grey + (kind == CONTRAST) * mean
    return jnp.clip(x + amount * (x - other), 0, 1)


def _jitter_in_two_passes(
    planes: Planes, amounts: Float[Array, "4"], order: Int[Array, "4"]
) -> Planes:
    """Jitters with twice the arithmetic, but stores nothing in between. `amounts` are in order.

    Only the contrast needs more than the pixel itself: the mean grey, which a first pass finds.
    """
    after_hue = jnp.cumsum(order == HUE) > 0

    def chain(amounts: Float[Array, "4"], mean: Scalar) -> list[Plane]:
        turns, amounts = (amounts * (order == HUE)).sum(), amounts * (order != HUE)

        def blends(x: list[Plane], places: range, amounts: Float[Array, "4"]) -> list[Plane]:
            for n in places:
                grey = luma(x)
                x = [_blend(plane, order[n], amounts[n], grey, mean) for plane in x]
            return x

        x = blends(list(planes), range(3), amounts * ~after_hue)
        if len(x) == 3:
            x = list(map(_turned(x, turns), _PRIMARIES))
        return blends(x, range(1, 4), amounts * after_hue)

    before_contrast = jnp.cumsum(order == CONTRAST) == 0
    mean = luma(chain(amounts * before_contrast, jnp.float32(0))).mean()
    return jnp.stack(chain(amounts, mean))
