"""Tells whether a copy is too small to show that it has the same print as its source."""

import cv2
import numpy as np
from jaxtyping import Bool, Int
from scipy.spatial import KDTree

from instdisc_jax.data.split import Picture
from instdisc_jax.gallery.sketches import grey

Boxes = Int[np.ndarray, "n 4"]  # Left, top, width and height.

_INK, _PLAIN = 60, 12  # Levels from the ground.
_LETTERS = 6  # From so many, a picture counts as having print.
_NEAREST = 8  # Marks, among which a letter's neighbours in its line are sought.
# Heights of a small letter in the copy, in pixels. From the first, a wrong letter stands out from
# the noise of compression. From the second, it changes some pixel.
_LEGIBLE, _TRACEABLE = 6, 2


def _marks(picture: Picture) -> Boxes:
    """Returns the small marks of strong contrast that have mostly plain ground around them."""
    levels = grey(picture)
    reduced = cv2.resize(levels, (256, 256), interpolation=cv2.INTER_NEAREST)
    contrast = cv2.absdiff(levels, cv2.resize(cv2.medianBlur(reduced, 21), levels.shape[::-1]))
    boxes = cv2.connectedComponentsWithStats((contrast > _INK).view("u1"))[2][1:, :4]
    widths, heights = boxes[:, 2:].T
    boxes = boxes[(widths >= 2) & (heights >= 4) & (heights <= max(levels.shape) / 16)]
    left, top = (boxes[:, :2] - boxes[:, 3:]).clip(0).T
    right, bottom = (boxes[:, :2] + boxes[:, 2:] + boxes[:, 3:]).clip(max=levels.shape[::-1]).T
    plain = cv2.integral((contrast < _PLAIN).view("u1"))
    around = plain[bottom, right] - plain[top, right] - plain[bottom, left] + plain[top, left]
    return boxes[around > 0.5 * (right - left) * (bottom - top)]


def _in_rows(boxes: Boxes) -> Bool[np.ndarray, " n"]:
    """Returns which boxes have another close by on each side, level and about as tall."""
    centres = boxes[:, :2] + boxes[:, 2:] / 2
    nearest = KDTree(centres).query(centres, min(_NEAREST + 1, len(boxes)))[1][:, 1:]
    starts, ends = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    shared = np.minimum(ends[:, None], ends[nearest]) - np.maximum(starts[:, None], starts[nearest])
    gap, overlap = -shared[..., 0], shared[..., 1]
    taller = np.maximum(boxes[:, 3:], boxes[nearest, 3])
    adjacent = (gap <= taller) & (overlap >= 0.6 * taller)
    to_the_right = centres[nearest, 0] > centres[:, :1]
    return (adjacent & to_the_right).any(1) & (adjacent & ~to_the_right).any(1)


def letter_height(picture: Picture) -> float:
    """Returns the height of the small letters, or infinity if the picture has no lines of print."""
    if len(boxes := _marks(picture)) < _LETTERS:
        return np.inf
    upright, on_its_side = (x[_in_rows(x), 3] for x in (boxes, boxes[:, [1, 0, 3, 2]]))
    heights = max(upright, on_its_side, key=len)
    return float(np.quantile(heights, 0.25)) if len(heights) >= _LETTERS else np.inf


def is_too_small(source: Picture, copy: Picture, exact: bool) -> bool:
    """Returns whether `copy` could be of a page with other letters than `source`.

    `exact` says that resizing and compressing the source gives every pixel of the copy.
    """
    scale = np.divide(copy.shape[:2], source.shape[:2]).min()
    return letter_height(source) * scale < (_TRACEABLE if exact else _LEGIBLE)
