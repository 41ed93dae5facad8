"""Compares two pictures at full size, by making one from the other again.

A copy that was sharpened, or compressed twice, often cannot be made again, and so is `review`.
"""

import bisect
import enum
import io
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from PIL import Image

from instdisc_jax.data.split import Picture
from instdisc_jax.gallery.sketches import grey

# Options for Pillow's `save`, or None for no loss. A file's `length` may stand for its quality.
Encoding = dict[str, Any] | None

_ROUNDING = 2  # Levels, in a picture that spans at least half of the range.
_MARGIN = 1.5  # Times what compression does nearby.
_ENLARGED, SHARP = 0.9, 1.6  # Values of `extra_detail`. Between them it cannot tell.
_NEARBY = np.ones((17, 17), "u1")  # Reaches into the next JPEG block.
_SPOT = 0.05  # Of the detailed area. Another filter or encoder would change more than this.
_PLAIN = 12  # Levels. A neighbourhood that spans more has detail.


class Explained(enum.IntEnum):
    NO = 0
    NEARLY = 1
    EXACTLY = 2


def _resized(picture: Picture, height: int, width: int) -> Iterator[Picture]:
    """Yields the picture at this size, by each of the filters that programs commonly use."""
    if picture.shape[:2] == (height, width):
        yield picture
        return
    image = Image.fromarray(picture)
    for name in "BICUBIC", "LANCZOS", "BILINEAR", "BOX":
        yield np.asarray(image.resize((width, height), Image.Resampling[name]))
    for method in cv2.INTER_AREA, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_NEAREST_EXACT:
        yield cv2.resize(picture, (width, height), interpolation=method)


def _compressed(picture: Picture, encoding: Encoding) -> Picture:
    if encoding is None:
        return picture
    options = dict(encoding)

    def saved(**more: Any) -> bytes:
        Image.fromarray(picture).save(file := io.BytesIO(), **options, **more)
        return file.getvalue()

    if length := options.pop("length", 0):
        quality = bisect.bisect_left(range(100), length, key=lambda x: len(saved(quality=x)))
        options["quality"] = quality
    return np.asarray(Image.open(io.BytesIO(saved())))


def _distance(a: Picture, b: Picture) -> float:
    """Returns the root mean square of the difference."""
    return cv2.norm(a, b) / a.size**0.5


def _smoothed(picture: Picture) -> Picture:
    """Separates brightness from colour, which compression treats more roughly, and blurs both."""
    return cv2.GaussianBlur(cv2.cvtColor(picture, cv2.COLOR_RGB2YCrCb), (5, 5), 1.0)


def _has_other_grain(copy: Picture, source: Picture, remade: Picture) -> bool:
    """Returns whether they differ all over, as two frames from a tripod do. A blur hides that."""
    copy, source, remade = grey(copy), grey(source), grey(remade)
    return _distance(copy, source) > 1.5 * _distance(remade, source) + 0.5


def explains(source: Picture, copy: Picture, encoding: Encoding) -> Explained:
    """Returns how well resizing and compressing the RGB `source` accounts for all of `copy`.

    Nowhere may the copy differ by much more than its compression changes the source there. And if
    a filter gives it exactly but for one spot, that spot is its own.
    """
    same_size = source.shape == copy.shape
    if same_size and encoding is None:
        return Explained.EXACTLY if np.array_equal(source, copy) else Explained.NO
    smooth_copy, rounding = _smoothed(copy), _ROUNDING * min(np.ptp(copy) / 128, 1)
    detailed = np.count_nonzero(cv2.morphologyEx(grey(copy), cv2.MORPH_GRADIENT, _NEARBY) > _PLAIN)
    near = spotted = False
    for resized in _resized(source, *copy.shape[:2]):
        remade = _compressed(resized, encoding)
        if not (changed := np.count_nonzero(remade != copy) / 3):
            return Explained.EXACTLY
        if same_size and _has_other_grain(copy, resized, remade):
            return Explained.NO
        if changed < _SPOT * detailed and cv2.absdiff(remade, copy).max() > _ROUNDING:
            spotted = True
        if not near:
            smooth = _smoothed(resized)
            noise = cv2.dilate(cv2.absdiff(_smoothed(remade), smooth), _NEARBY)
            allowed = cv2.convertScaleAbs(noise, alpha=_MARGIN, beta=rounding)
            near = bool((cv2.absdiff(smooth_copy, smooth) <= allowed).all())
    return Explained.NEARLY if near and not spotted else Explained.NO


def extra_detail(large: Picture, small: Picture) -> float:
    """Returns the error of making `large` from `small`, over that of making `small` from `large`.

    It is below 1 for an enlargement, and well above 1 for a sharp original.
    """
    large, small = grey(large), grey(small)
    up = min(_distance(x, large) for x in _resized(small, *large.shape))
    down = min(_distance(x, small) for x in _resized(large, *small.shape))
    return (up + 0.1) / (down + 0.1)


def is_enlarged(large: Picture, encoding: Encoding, small: Picture) -> bool:
    """Returns whether `large`, which has this `encoding`, was made from `small`."""
    ratio = extra_detail(large, small)
    if not _ENLARGED <= ratio <= SHARP:
        return ratio < _ENLARGED
    # In a smooth picture, the noise of compression outweighs either error.
    return any(is_resaved(large, encoding, x) for x in _resized(small, *large.shape[:2]))


def is_resaved(picture: Picture, encoding: Encoding, source: Picture) -> bool:
    """Returns whether saving `source` with the picture's `encoding` gives the picture."""
    return _distance(_compressed(source, encoding), picture) <= 0.3 * _distance(source, picture)
