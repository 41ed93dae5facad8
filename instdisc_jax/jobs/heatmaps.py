"""Heat maps as pictures: clear where a patch is usual, and from yellow to red where it is not."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from instdisc_jax.data.split import Picture

_BELOW, _ABOVE = 1.0, 1.0  # Colour begins so far below the threshold, and is full so far above.
_OPACITY = 0.6


def overlay(heat: Float[np.ndarray, "H W"], threshold: float) -> UInt8[np.ndarray, "H W 4"]:
    """Returns RGBA. A good picture stays clear; a very strange one is red where it is worst."""
    low, high = max(threshold - _BELOW, heat.max() / 3), max(threshold + _ABOVE, heat.max())
    level = np.clip((heat - low) / (high - low), 0, 1)
    channels = np.ones_like(level), 1 - level, np.zeros_like(level), _OPACITY * level**0.5
    return np.rint(255 * np.stack(channels, 2)).astype(np.uint8)


def laid_over(picture: Picture, heat: Float[np.ndarray, "H W"], threshold: float) -> Picture:
    colours = overlay(cv2.resize(heat, picture.shape[1::-1]), threshold)
    alpha = colours[..., 3:] / 255
    return np.rint(alpha * colours[..., :3] + (1 - alpha) * picture).astype(np.uint8)
