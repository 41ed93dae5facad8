"""Finds where one picture lies on another that may be a crop of it."""

import contextlib

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from instdisc_jax.duplicates import propose
from instdisc_jax.gallery.sketches import SIDE

_MIN_CORNERS = 12  # From which to align.
_MIN_AREA = 0.64  # That a crop keeps.
_TEXTURE = 0.3  # The correlation of two sketches from which a crop is worth a look.
# Where a crop may start along a side, and its length; then the matrices that cut a sketch so.
_CUTS = np.array([(a, 40 - a - b) for a in range(10) for b in range(10 - a)]) / 40
_PLACES = _CUTS[:, :1] * SIDE + _CUTS[:, 1:] * (np.arange(SIDE) + 0.5) - 0.5
_CUTTERS = np.sinc(_PLACES[..., None] - np.arange(SIDE)).astype("f4")
IDENTITY = np.eye(3, dtype="f4")

Planes = Float[np.ndarray, "H W ..."]
Warp = Float[np.ndarray, "3 3"]  # From a place in the first picture to the second, as shares.


def by_sketches(a: UInt8[np.ndarray, "S S"], b: UInt8[np.ndarray, "S S"]) -> Warp | None:
    """Returns the crop of either sketch that best gives the other, or None if none fits.

    It tries every crop, since gradient descent finds false optima in fine print.
    """
    both = propose.texture(np.stack([a, b]))
    halves = both[::-1, None].swapaxes(-1, -2) @ (_CUTTERS @ both[:, None])
    fits = halves.reshape(2, len(_CUTS), -1) @ _CUTTERS.reshape(len(_CUTS), -1).T
    cut, y, x = np.unravel_index(fits.argmax(), fits.shape)
    (left, width), (top, height) = _CUTS[x], _CUTS[y]
    warp = np.array([[width, 0, left], [0, height, top], [0, 0, 1]], "f4")
    warp = refined(both[0], both[1], warp if cut else np.linalg.inv(warp))
    laid, inside = warped(both[1], warp)
    return warp if is_crop(warp) and cosine(both[0][inside], laid[inside]) > _TEXTURE else None


def cosine(a: Float[np.ndarray, " n"], b: Float[np.ndarray, " n"]) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-6))


def _to_pixels(shape: tuple[int, ...]) -> Warp:
    return np.array([[shape[1], 0, -0.5], [0, shape[0], -0.5], [0, 0, 1]], "f4")


def refined(a: Planes, b: Planes, warp: Warp) -> Warp:
    """Returns the nearby warp that maximises the correlation of the two pictures."""
    steps = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-4
    scale = _to_pixels(a.shape)
    back = np.linalg.inv(scale)
    with contextlib.suppress(cv2.error):  # It did not converge.
        start = (scale @ warp @ back)[:2]
        found = cv2.findTransformECC(a, b, start, cv2.MOTION_AFFINE, steps, None, 3)[1]  # type: ignore[call-overload]
        warp = back @ np.r_[found, IDENTITY[2:]] @ scale
    return warp * np.array([[1, 0, 1], [0, 1, 1], [0, 0, 1]], "f4")  # A crop does not shear.


def by_corners(a: UInt8[np.ndarray, "H W"], b: UInt8[np.ndarray, "H W"], warp: Warp) -> Warp:
    """Corrects a rough warp by matching ORB corners. In fine print it may be out by a line."""
    finder = cv2.ORB.create(300, nlevels=1, edgeThreshold=16)
    here, there = (finder.detectAndCompute(x, None) for x in (a, warped(b, warp)[0]))
    if min(len(here[0]), len(there[0])) < _MIN_CORNERS:
        return warp
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(here[1], there[1])
    ends = np.array([(here[0][x.queryIdx].pt, there[0][x.trainIdx].pt) for x in pairs], "f4")
    ends = ends[np.abs(ends[:, 0] - ends[:, 1]).max(1) < 0.05 * max(a.shape)]
    if len(ends) < _MIN_CORNERS:
        return warp
    found, scale = cv2.estimateAffine2D(*ends.swapaxes(0, 1).copy())[0], _to_pixels(a.shape)
    found = IDENTITY if found is None else np.r_[found, IDENTITY[2:]].astype("f4")
    return warp @ np.linalg.inv(scale) @ found @ scale


def warped(b: Planes, warp: Warp) -> tuple[Planes, Bool[np.ndarray, "H W"]]:
    """Returns the second picture on the first one's grid, and the mask of where they overlap."""
    scale, (height, width) = _to_pixels(b.shape), b.shape[:2]
    matrix, flags = (
        (scale @ warp @ np.linalg.inv(scale))[:2],
        cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
    )
    laid = cv2.warpAffine(b, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    x, y = (matrix[n, n] * np.arange(side) + matrix[n, 2] for n, side in enumerate((width, height)))
    return laid, np.outer((y > -0.5) & (y < height - 0.5), (x > -0.5) & (x < width - 0.5))


def is_crop(warp: Warp) -> bool:
    """Returns whether one picture lies inside the other and covers most of it."""
    starts, lengths = warp[:2, 2], warp.diagonal()[:2]
    margins = np.r_[starts, 1 - starts - lengths]
    nested = margins.min() > -0.04 or margins.max() < 0.04
    return bool(nested and lengths.min() > 0 and _MIN_AREA < lengths.prod() < 1 / _MIN_AREA)
