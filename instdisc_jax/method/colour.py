"""Colour changes of one image, with torchvision's arithmetic. Values run from 0 to 1."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Scalar

# One plane for grey, or three. Separate planes keep every operation elementwise, so XLA fuses them.
Planes = list[Float[Array, "S S"]]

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

    def plane(primary: int) -> Float[Array, "S S"]:
        away = hue - primary
        away = jnp.abs(away - 6 * jnp.floor(away / 6 + 0.5))  # Round the circle of six sectors.
        return value - chroma * jnp.clip(away - 1, 0, 1)

    return [plane(primary) for primary in (0, 2, 4)]


def jitter(planes: Planes, amounts: Float[Array, "4"], order: Int[Array, "4"]) -> Planes:
    """Scales brightness, contrast and saturation by 1 + amount, and turns the hue, in `order`.

    Under vmap a branch costs the sum of its arms. But the first three are one formula, a blend with
    black, the mean grey or the pixel's grey; so every order is up to three blends, the hue, and up
    to three more.
    """
    hue_turn, contrast_turn = jnp.argmax(order == HUE), jnp.argmax(order == CONTRAST)

    def blend(x: Planes, turn: int, active: Array, mean: Scalar | float) -> Planes:
        amount = jnp.where(active, amounts[order[turn]], 0)
        other = (order[turn] == SATURATION) * luma(x) + (order[turn] == CONTRAST) * mean
        return [jnp.clip(plane + amount * (plane - other), 0, 1) for plane in x]

    def run(until: Array | int, mean: Scalar | float) -> Planes:
        x = planes
        for turn in range(3):
            x = blend(x, turn, (turn < hue_turn) & (turn < until), mean)
        x = shift_hue(x, jnp.where(hue_turn < until, amounts[HUE], 0))
        for turn in range(1, 4):
            x = blend(x, turn, (turn > hue_turn) & (turn < until), mean)
        return x

    return run(4, luma(run(contrast_turn, 0.0)).mean())
