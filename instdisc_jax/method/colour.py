"""Colour changes of one image, with torchvision's arithmetic. Values run from 0 to 1."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Scalar

Planes = Float[Array, "C S S"]  # One for grey, or three.

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


def luma(planes: Planes) -> Float[Array, "S S"]:
    if len(planes) == 1:
        return planes[0]
    return 0.2989 * planes[0] + 0.587 * planes[1] + 0.114 * planes[2]


def shift_hue(planes: Planes, turns: Scalar) -> Planes:
    if len(planes) == 1:
        return planes
    r, g, b = planes
    value = jnp.maximum(jnp.maximum(r, g), b)
    chroma = value - jnp.minimum(jnp.minimum(r, g), b)
    rise = jnp.where(value == r, g - b, jnp.where(value == g, b - r, r - g))
    sector = jnp.where(value == r, 0.0, jnp.where(value == g, 2.0, 4.0))
    hue = sector + rise / jnp.maximum(chroma, 1e-12) + 6 * turns
    away = hue - jnp.array([0.0, 2.0, 4.0])[:, None, None]  # From each primary,
    away = jnp.abs(away - 6 * jnp.floor(away / 6 + 0.5))  # round the circle of six sectors.
    return value - chroma * jnp.clip(away - 1, 0, 1)


def jitter(planes: Planes, amounts: Float[Array, "4"], order: Int[Array, "4"]) -> Planes:
    """Scales brightness, contrast and saturation by 1 + amount, and turns the hue, in `order`.

    Under vmap a branch costs the sum of its arms. But the first three are one formula, a blend with
    black, the mean grey or the pixel's grey; so every order is up to three blends, the hue, and up
    to three more.
    """

    def blend(x: Planes, turn: tuple[Int[Array, ""], Scalar]) -> tuple[Planes, None]:
        kind, amount = turn
        grey = luma(x)
        other = (kind == SATURATION) * grey + (kind == CONTRAST) * grey.mean()
        return jnp.clip(x + amount * (x - other), 0, 1), None

    after_hue, amount = jnp.cumsum(order == HUE) > 0, jnp.where(order == HUE, 0, amounts[order])
    # Unrolled, the blends are fused, and XLA may recompute each one for every use in the next.
    planes, _ = lax.scan(blend, planes, (order[:3], (amount * ~after_hue)[:3]))
    planes = shift_hue(planes, amounts[HUE])
    return lax.scan(blend, planes, (order[1:], (amount * after_hue)[1:]))[0]
