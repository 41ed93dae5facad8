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
from instdisc_jax.duplicates import align, edits, propose
from instdisc_jax.duplicates.align import IDENTITY, Planes, Warp
from instdisc_jax.duplicates.kinds import Kind
from instdisc_jax.gallery import sketches
from instdisc_jax.gallery.sketches import CONTENT, SIDE, WHOLE

LONG_SIDE = 640  # The most at which pictures are compared, after a quick look at
_GLANCE = 96  # this size, at which fine print flickers and so counts for less.
_ALIGNING = 288  # The most at which they are slid into place.
THRESHOLD = 0.9
_MARKABLE = 0.4  # The correlation of two sketches from which to look for a watermark.
_PATCH = 9, 9
_NOISE = 1000  # In squared levels: what a patch with no detail is measured against.
_LOSSLESS = 0.25  # Of the tolerance, where neither file has compression's noise.
_LEVELS = np.arange(0, 257, 16)  # At which a change of tone is measured.
_MAX_GAIN, _MAX_OFFSET = 1.45, 16
_QUARTER_TURNS = 3, 5, 6  # Of `turned`. The others but 0 mirror.
# Of two readings that fit as well, the simpler is right.
_SIMPLER = 0.005 * (np.arange(8) == 0) + 0.005 * np.array([[1, 0], [0, 0]])[..., None]


class Candidate(NamedTuple):
    """One picture of a pair. Its pixels are decoded only if its sketch passes."""

    notes: np.void
    pixels: Callable[[], Picture]


def turned(x: np.ndarray, turn: int) -> np.ndarray:
    """Applies one of the eight turns and flips. Bit 4 transposes; bits 2 and 1 then flip."""
    x = x.swapaxes(0, 1) if turn & 4 else x
    return np.ascontiguousarray(x[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1])


def kind_of_copy(first: Candidate, second: Candidate, threshold: float) -> Kind:
    """Returns what was done to the first to make the second, if that is a copy."""
    a, b = first.notes["sketches"], second.notes["sketches"]
    scores = (
        propose.correlations_by_turn(propose.spectra(a)[:, None], propose.spectra(b)) + _SIMPLER
    )
    *parts, turn = (int(x) for x in np.unravel_index(scores.argmax(), scores.shape))
    sides = first, second
    unturned = scores[WHOLE, WHOLE, 0]
    if unturned >= propose.ALIKE and (kind := _grey(sides, threshold)):
        return kind
    if scores.max() >= propose.ALIKE and (
        kind := _confirmed(sides, parts, turn, IDENTITY, threshold)
    ):
        return kind
    if unturned >= _MARKABLE and threshold <= THRESHOLD and (kind := _marked(sides)):
        return kind
    if scores[WHOLE, WHOLE].max() > propose.ALIGNED:  # A crop would have moved the detail.
        return Kind.NO_COPY
    warp = align.by_sketches(a[WHOLE], b[WHOLE])
    return Kind.NO_COPY if warp is None else _confirmed(sides, [WHOLE, WHOLE], 0, warp, threshold)


def _at_one_size(first: Picture, second: Picture, long_side: int) -> list[Picture]:
    """Returns both at the smaller width and height, and at most `long_side`."""
    shared = np.minimum(first.shape[1::-1], second.shape[1::-1])
    size = np.maximum(shared * min(long_side, shared.max()) // shared.max(), 1).tolist()
    return [crops.smooth(x, *size) for x in (first, second)]


def _marked(sides: tuple[Candidate, Candidate]) -> Kind:
    """Returns the kind if one picture is the other under a mark."""
    if min(side.notes["size"].max() for side in sides) < edits.MIN_MARKED_SIDE:
        return Kind.NO_COPY
    textures = propose.texture(np.stack([side.notes["sketches"][WHOLE] for side in sides]))
    if align.cosine(*textures.reshape(2, -1)) < _MARKABLE:
        return Kind.NO_COPY
    first, second = (side.pixels() for side in sides)
    return edits.marked_version(*_at_one_size(first, second, LONG_SIDE))


def _grey(sides: tuple[Candidate, Candidate], threshold: float) -> Kind:
    """Returns the kind if one picture is the other in grey."""
    first, second = (side.pixels() for side in sides)
    if edits.is_grey(first) == edits.is_grey(second):
        return Kind.NO_COPY
    kind = Kind.GREY if edits.is_grey(second) else Kind.IN_COLOUR
    pair = (first, second) if kind == Kind.GREY else (second, first)
    coloured, plain = _at_one_size(*pair, LONG_SIDE)
    if (converted := edits.grey_version(coloured, plain)) is None:
        return Kind.NO_COPY
    a, b = converted.astype("f4"), plain[..., :1].astype("f4")
    return kind if _likeness(a, b, np.ones(a.shape[:2], bool), 1)[0] >= threshold else Kind.NO_COPY


def _part(side: Candidate, part: int) -> tuple[Picture, Float[np.ndarray, "2"]]:
    """Returns the whole picture or its content, and that part's share of the width and height."""
    picture, box = side.pixels(), side.notes["box"] if part == CONTENT else np.array([0, 0, 1, 1])
    left, top, right, bottom = np.rint(box * (picture.shape[1::-1] * 2)).astype(int)
    return picture[top : max(bottom, top + 1), left : max(right, left + 1)], box[2:] - box[:2]


def _confirmed(
    sides: tuple[Candidate, Candidate], parts: list[int], turn: int, warp: Warp, threshold: float
) -> Kind:
    """Compares the pixels under one guess at the alignment. Returns the kind of copy."""
    (first, first_share), (second, second_share) = map(_part, sides, parts)
    second = turned(second, turn)
    shared = np.minimum(first.shape[1::-1], second.shape[1::-1])
    slack = _LOSSLESS if all(x.notes["lossless"] for x in sides) else 1

    at = functools.cache(functools.partial(_at_one_size, first, second))

    def check(side: int, slack: float) -> tuple[bool, float]:
        a, b = (x.astype("f4") for x in np.broadcast_arrays(*at(side)))
        b, inside = (b, np.ones(b.shape[:2], bool)) if warp is IDENTITY else align.warped(b, warp)
        likeness, brightening = _likeness(a, b.reshape(a.shape), inside, slack)
        return likeness >= threshold, brightening

    def matches(glance: bool) -> tuple[bool, float]:
        passes = not glance or shared.max() <= _GLANCE or check(_GLANCE, 4 * slack)[0]
        return check(LONG_SIDE, slack) if passes else (False, 0)

    uncut = warp is IDENTITY
    placed = uncut and parts == [WHOLE, WHOLE]  # Most copies need no aligning.
    same, brightening = matches(glance=True) if placed else (False, 0)
    if not same and (shared.max() > SIDE or not placed):
        if not uncut and shared.max() > _ALIGNING:
            a, b = map(sketches.grey, at(LONG_SIDE))
            warp = align.by_corners(a, b, warp)
        a, b = (sketches.grey(x).astype("f4") for x in at(_ALIGNING))
        warp = align.refined(a, b, warp)
        if (
            not align.is_crop(warp)
            or shared.max() > _ALIGNING
            and not check(_ALIGNING, 8 * slack)[0]
        ):
            return Kind.NO_COPY
        same, brightening = matches(glance=uncut)
    if not same:
        return Kind.NO_COPY

    order = slice(None, None, -1 if turn & 4 else 1)
    shown = second_share[order] * warp.diagonal()[:2] / first_share  # Below 1 if it has more.
    scale = shown * sides[1].notes["size"][order] / sides[0].notes["size"]
    turning = Kind.TURNED if turn in _QUARTER_TURNS else Kind.MIRRORED if turn else Kind(0)
    return turning | _framing(shown) | _scaling(scale) | _lighting(brightening) or Kind.SAVED_AGAIN


def _framing(shown: Float[np.ndarray, "2"]) -> Kind:
    """Names a change of frame. Bars change one side alone, and by much."""
    least, most = sorted(np.abs(np.log(shown)))
    if least < 0.03 and most > 0.06:
        return Kind.LETTERBOXED if shown.prod() < 1 else Kind.TRIMMED
    if shown.prod() < 0.94:
        return Kind.LESS_CROPPED
    return Kind.CROPPED if shown.prod() > 1.06 else Kind(0)


def _scaling(scale: Float[np.ndarray, "2"]) -> Kind:
    if abs(np.log(scale[0] / scale[1])) > 0.06:
        return Kind.SQUASHED
    return Kind.RESIZED if abs(scale[0] - 1) > 0.03 else Kind(0)


def _lighting(brightening: float) -> Kind:
    if abs(brightening) <= 4:
        return Kind(0)
    return Kind.BRIGHTER if brightening > 0 else Kind.DARKER


def _tone_matched(dark: Planes, light: Planes) -> Planes:
    """Returns the first, with the change of brightness or contrast that best gives the second.

    One curve serves all channels, so it cannot change a colour.
    """
    x, y = (z.ravel()[:: z.size // 30_000 * 3 + 1] for z in (dark, light))
    bins = np.digitize(x, _LEVELS)
    counts = np.bincount(bins)
    x, y = (np.bincount(bins, z)[counts > 0] / counts[counts > 0] for z in (x, y))
    y = y.clip(x / _MAX_GAIN - _MAX_OFFSET, x * _MAX_GAIN + _MAX_OFFSET)
    curve = np.arange(256) + np.interp(np.arange(256), x, y - x)
    steps = cv2.LUT(cv2.convertScaleAbs(dark), (curve.clip(0, 255) - np.arange(256)).astype("f4"))
    return dark + steps.reshape(dark.shape)


def _likeness(
    a: Planes, b: Planes, inside: Bool[np.ndarray, "H W"], slack: float
) -> tuple[float, float]:
    """Returns the likeness, and how many levels brighter `b` is.

    The likeness is 1 less the worst patch's squared difference over its variance.
    """
    left, top, width, height = cv2.boundingRect(inside.view("u1"))
    if not width:
        return 0, 0
    edge = min(width, height) // 200 + (min(width, height) > SIDE)  # Borders end in a blur.
    window = np.s_[top + edge : top + height - edge, left + edge : left + width - edge]
    a, b = a[window], b[window]
    brightening, spread = float(b.mean() - a.mean()), float(max(np.ptp(a), np.ptp(b)))
    dark, light = (a, b) if brightening > 0 else (b, a)
    a, b = (cv2.GaussianBlur(z, (5, 5), 1.0) for z in (_tone_matched(dark, light), light))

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
    return 1 - float((error / (weight * variance + noise)).max()) / slack, brightening
