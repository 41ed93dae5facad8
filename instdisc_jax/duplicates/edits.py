"""Recognises two edits that fail the test for a copy: conversion to grey, and a watermark."""

import cv2
import numpy as np
from jaxtyping import Float

from instdisc_jax.data.split import Picture
from instdisc_jax.duplicates.kinds import Kind
from instdisc_jax.gallery.sketches import grey

_GREY_WEIGHTS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722], [1 / 3] * 3], "f4")
_COLOURLESS = 4  # Levels between a pixel's channels.
MIN_MARKED_SIDE = 96  # In a smaller picture, a mark cannot be told from another object.
_CHANGED, _TEXTURED = 10, 1.5  # Levels, and levels a pixel.
_MAX_OVERLAID, _MAX_COVERED = 0.45, 0.2  # Of the area: by a see-through mark, and an opaque one.
_PATCH = 9, 9

Plane = Float[np.ndarray, "H W"]


def _blurred(x: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(x.astype("f4"), (5, 5), 1.0)


def _chroma(picture: Picture) -> Plane:
    channels = np.moveaxis(picture, 2, 0).copy()  # NumPy is slow along a short last axis.
    return channels.max(0) - channels.min(0)


def is_grey(picture: Picture) -> bool:
    return bool(_chroma(picture[::4, ::4]).max() <= _COLOURLESS)


def grey_version(coloured: Picture, plain: Picture) -> Picture | None:
    """Returns the coloured picture in grey, if one of the usual formulas gives the plain one.

    With a free curve of tone, a black shirt would pass for a navy one.
    """
    chroma, target = _chroma(coloured), grey(plain)
    versions = [coloured @ weights for weights in _GREY_WEIGHTS]
    versions.append(coloured.max(2) - chroma / np.float32(2))  # What "desaturate" gives.
    # Lightness, which Lab and colour-managed conversions keep.
    versions.append(255 * ((coloured / np.float32(255)) ** 2.2 @ _GREY_WEIGHTS[1]) ** (1 / 2.2))
    weights = chroma + np.float32(0.01)
    errors = [np.average(np.abs(_blurred(x - target)), weights=weights) for x in versions]
    if min(errors) > 1 + 0.02 * np.average(chroma, weights=weights):
        return None
    return cv2.convertScaleAbs(versions[np.argmin(errors)])[..., None]


def _slopes(plane: Plane) -> list[Plane]:
    """Returns the mean absolute gradient around each pixel, down and across."""
    return [cv2.blur(np.abs(slope), _PATCH) for slope in np.gradient(plane)]


def marked_version(first: Picture, second: Picture) -> Kind:
    """Returns MARKED or UNMARKED if something was laid over part of one picture.

    Two screenshots or forms also agree but for a part. There, little detail lies outside that
    part, or each has ink that the other lacks.
    """
    if min(first.shape[:2]) < _PATCH[0]:
        return Kind.NO_COPY
    a, b = _blurred(grey(first)), _blurred(grey(second))
    changed = np.abs(b - a) > _CHANGED
    if not 0 < changed.mean() < _MAX_OVERLAID:
        return Kind.NO_COPY
    lightened = (b > a)[changed].mean()
    one_way = max(lightened, 1 - lightened) > 0.95
    on_plain_ground = (np.abs(a - np.median(a)) < 3).mean() > 0.3
    if not one_way and (on_plain_ground or changed.mean() > _MAX_COVERED):
        return Kind.NO_COPY

    near = cv2.dilate(changed.view("u1"), np.ones((5, 5), "u1")).view(bool)
    slopes = _slopes(a), _slopes(b)
    shared_detail = ~near & (np.minimum.reduce([*slopes[0], *slopes[1]]) > _TEXTURED / 2)
    if shared_detail.sum() < max(changed.sum() / 2, 0.05 * changed.size):
        return Kind.NO_COPY
    colours = (_blurred(x) for x in np.broadcast_arrays(first, second))
    if np.abs(np.subtract(*colours))[shared_detail].mean() > _CHANGED / 4:
        return Kind.NO_COPY
    # A mark adds edges along its outline.
    outline = near & ~cv2.erode(changed.view("u1"), np.ones((5, 5), "u1")).view(bool)
    edges = [np.hypot(*np.gradient(x))[outline].sum() for x in (a, b)]
    return Kind.MARKED if edges[1] > edges[0] else Kind.UNMARKED
