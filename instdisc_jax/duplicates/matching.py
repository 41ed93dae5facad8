"""Tells whether one picture is a copy of another, by laying it on that and seeking a difference.

The verdict is that of the worst patch. An average would take two screenshots of one program, or two
shirts of one cut, for the same picture.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float

from instdisc_jax.data import crops
from instdisc_jax.data.split import Picture
from instdisc_jax.duplicates import aligning, proposals
from instdisc_jax.duplicates.aligning import SAME, Planes, Warp
from instdisc_jax.gallery import sketches
from instdisc_jax.gallery.sketches import CONTENT, SIDE, WHOLE

LONG_SIDE = 640  # The most at which pictures are compared, after a quick look at
_GLANCE = 96  # this size, at which fine print flickers and so counts for less.
_ALIGNING = 288  # The most at which they are slid into place.
TRIMMED = "trimmed"  # At one pair of sides.
_PATCH = 9, 9
_NOISE = 1000  # In squared levels: what a patch with no detail is measured against.
_LOSSLESS = 0.25  # Of the tolerance, where neither file has compression's noise.
_LEVELS = np.arange(0, 257, 16)  # At which a change of tone is measured.
_MOST_GAIN, _MOST_OFFSET = 1.45, 16
_TURNS = ("", "mirrored", "mirrored", "turned", "mirrored", "turned", "turned", "mirrored")
# Of two readings that fit as well, the simpler is right.
_SIMPLER = 0.005 * (np.arange(8) == 0) + 0.005 * np.array([[1, 0], [0, 0]])[..., None]


class Side(NamedTuple):
    notes: np.void
    pixels: Callable[[], Picture]


def turned(x: np.ndarray, turn: int) -> np.ndarray:
    x = x.swapaxes(0, 1) if turn & 4 else x
    return np.ascontiguousarray(x[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1])


def kind_of_copy(first: Side, second: Side, threshold: float) -> str:
    """What was done to the first to make the second. Empty if that is no copy."""
    if first.notes["digest"] == second.notes["digest"]:
        return "identical"
    a, b = first.notes["sketches"], second.notes["sketches"]
    scores = proposals.by_turn(proposals.spectra(a)[:, None], proposals.spectra(b)) + _SIMPLER
    *parts, turn = (int(x) for x in np.unravel_index(scores.argmax(), scores.shape))
    sides = first, second
    if scores.max() >= proposals.ALIKE and (
        kind := _confirmed(sides, parts, turn, SAME, threshold)
    ):
        return kind
    if scores[WHOLE, WHOLE].max() > proposals.SURE:  # A crop would have moved the detail.
        return ""
    warp = aligning.by_sketches(a[WHOLE], b[WHOLE])
    return "" if warp is None else _confirmed(sides, [WHOLE, WHOLE], 0, warp, threshold)


def _part(side: Side, part: int) -> tuple[Picture, Float[np.ndarray, "2"]]:
    """The pixels, and the shares of the width and height that they take."""
    picture, box = side.pixels(), side.notes["box"] if part == CONTENT else np.array([0, 0, 1, 1])
    left, top, right, bottom = np.rint(box * (picture.shape[1::-1] * 2)).astype(int)
    return picture[top : max(bottom, top + 1), left : max(right, left + 1)], box[2:] - box[:2]


def _confirmed(
    sides: tuple[Side, Side], parts: list[int], turn: int, warp: Warp, threshold: float
) -> str:
    (first, first_share), (second, second_share) = map(_part, sides, parts)
    second = turned(second, turn)
    shared = np.minimum(first.shape[1::-1], second.shape[1::-1])
    slack = _LOSSLESS if all(x.notes["lossless"] for x in sides) else 1

    @functools.cache
    def at(side: int) -> list[Picture]:
        size = np.maximum(shared * min(side, shared.max()) // shared.max(), 1).tolist()
        return [crops.smooth(x, *size) for x in (first, second)]

    def check(side: int, slack: float) -> tuple[bool, float]:
        a, b = (x.astype("f4") for x in np.broadcast_arrays(*at(side)))
        b, inside = (b, np.ones(b.shape[:2], bool)) if warp is SAME else aligning.moved(b, warp)
        likeness, lit = _likeness(a, b.reshape(a.shape), inside, slack)
        return likeness >= threshold, lit

    def compare(glance: bool) -> tuple[bool, float]:
        passes = not glance or shared.max() <= _GLANCE or check(_GLANCE, 4 * slack)[0]
        return check(LONG_SIDE, slack) if passes else (False, 0)

    uncut = warp is SAME
    placed = uncut and parts == [WHOLE, WHOLE]  # Most copies need no aligning.
    same, lit = compare(glance=True) if placed else (False, 0)
    if not same and (shared.max() > SIDE or not placed):
        if not uncut and shared.max() > _ALIGNING:
            a, b = map(sketches.grey, at(LONG_SIDE))
            warp = aligning.by_corners(a, b, warp)
        a, b = (sketches.grey(x).astype("f4") for x in at(_ALIGNING))
        warp = aligning.refined(a, b, warp)
        if (
            not aligning.is_crop(warp)
            or shared.max() > _ALIGNING
            and not check(_ALIGNING, 8 * slack)[0]
        ):
            return ""
        same, lit = compare(glance=uncut)
    if not same:
        return ""

    order = slice(None, None, -1 if turn & 4 else 1)
    shown = second_share[order] * warp.diagonal()[:2] / first_share  # Below 1 if it has more.
    scale = shown * sides[1].notes["size"][order] / sides[0].notes["size"]
    sideways = abs(np.log(scale[0] / scale[1])) > 0.06
    kinds = [
        _TURNS[turn],
        _framing(shown),
        "squashed" if sideways else "resized" * bool(abs(scale[0] - 1) > 0.03),
        "brighter" * (lit > 4) + "darker" * (lit < -4),
    ]
    return ", ".join(filter(None, kinds)) or "saved again"


def _framing(shown: Float[np.ndarray, "2"]) -> str:
    """Bars change one side alone, and by much."""
    least, most = sorted(np.abs(np.log(shown)))
    if least < 0.03 and most > 0.06:
        return "letterboxed" if shown.prod() < 1 else TRIMMED
    return "less cropped" * bool(shown.prod() < 0.94) + "cropped" * bool(shown.prod() > 1.06)


def _toned(dark: Planes, light: Planes) -> Planes:
    """The first, with the change of brightness or contrast that best gives the second.

    One curve serves all channels, so it cannot change a colour.
    """
    x, y = (z.ravel()[:: z.size // 30_000 * 3 + 1] for z in (dark, light))
    bins = np.digitize(x, _LEVELS)
    counts = np.bincount(bins)
    x, y = (np.bincount(bins, z)[counts > 0] / counts[counts > 0] for z in (x, y))
    y = y.clip(x / _MOST_GAIN - _MOST_OFFSET, x * _MOST_GAIN + _MOST_OFFSET)
    curve = np.arange(256) + np.interp(np.arange(256), x, y - x)
    steps = cv2.LUT(cv2.convertScaleAbs(dark), (curve.clip(0, 255) - np.arange(256)).astype("f4"))
    return dark + steps.reshape(dark.shape)


def _likeness(
    a: Planes, b: Planes, inside: Bool[np.ndarray, "H W"], slack: float
) -> tuple[float, float]:
    """1 less the worst patch's squared difference over its variance; how much brighter `b` is."""
    left, top, width, height = cv2.boundingRect(inside.view("u1"))
    if not width:
        return 0, 0
    edge = min(width, height) // 200 + (min(width, height) > SIDE)  # Borders end in a blur.
    window = np.s_[top + edge : top + height - edge, left + edge : left + width - edge]
    a, b = a[window], b[window]
    lit, spread = float(b.mean() - a.mean()), float(max(np.ptp(a), np.ptp(b)))
    dark, light = (a, b) if lit > 0 else (b, a)
    a, b = (cv2.GaussianBlur(z, (5, 5), 1.0) for z in (_toned(dark, light), light))

    def patches(z: Planes) -> Planes:
        return cv2.blur(z, _PATCH)

    error = patches(np.square(a - b))
    variance = patches(a * a + b * b) - np.square(patches(a)) - np.square(patches(b))
    if a.ndim == 3:
        error, variance = (cv2.transform(z, np.full((1, 3), 1 / 3)) for z in (error, variance))
    # Faint pictures, such as 12 bits in a 16-bit file, are judged by their own range.
    noise = _NOISE * min(max(spread, 1) / 128, 1) ** 2
    # In a larger picture, edges lie more pixels from where the aligning puts them.
    weight = np.clip(max(width, height) / 128, 1, 2.5)
    return 1 - float((error / (weight * variance + noise)).max()) / slack, lit
