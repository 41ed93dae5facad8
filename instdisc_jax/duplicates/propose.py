"""Proposes the pairs worth comparing: neighbours by embedding, or by sketch in any orientation."""

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy import fft, ndimage

from instdisc_jax.gallery.neighbors import NEIGHBORS, others
from instdisc_jax.gallery.sketches import CONTENT, SIDE, WHOLE

ALIKE, _CLOSE, ALIGNED = 0.85, 0.96, 0.98  # Correlations of two sketches' detail.
# A copy stands out: it is at most this share as far as the tenth nearest.
_EMBEDDED_SHARE, _TURNED_SHARE, _UNCUT_SHARE, _CROPPED_SHARE = 0.25, 0.42, 0.6, 0.7
_FINE_SHARE = 0.9  # For crops of larger pictures, whose fine print a sketch garbles.
_WAVES, _STEADY = 16, 8  # Waves along each side: of detail, and of what survives a crop.
_ZOOM = 0.9  # What a typical crop keeps of each side.
_CHUNK = 4096

_ORDER = np.arange(_WAVES)
_WEIGHTS = (
    np.hypot(*np.meshgrid(_ORDER, _ORDER)).astype("f4") ** 0.5
)  # Detail is faint but telling.
_BASIS = fft.dct(np.eye(SIDE, dtype="f4"), axis=0, norm="ortho")[:_WAVES]
_BLUR = ndimage.gaussian_filter1d(np.eye(SIDE, dtype="f4"), 2)
_ODD = ((-1) ** _ORDER).astype("f4")
# What a flip does to each cosine's weight: none, left to right, top to bottom, and both.
_FLIPS = np.stack([np.outer(y, x).ravel() for y in (_ODD**2, _ODD) for x in (_ODD**2, _ODD)], 1)

Spectra = Float[np.ndarray, "*n waves waves"]


def spectra(sketches: UInt8[np.ndarray, "*n S S"]) -> Spectra:
    """Returns the cosine transforms of the sketches' detail, with norm 1, or 0 for a blank."""
    x = sketches.astype("f4")
    x -= _BLUR @ x @ _BLUR.T
    # A few strong edges, such as a window's, must not drown what lies between them.
    x = _BASIS @ (x / np.sqrt(np.abs(x) + 2)) @ _BASIS.T * _WEIGHTS
    return x / (np.linalg.norm(x, axis=(-2, -1), keepdims=True) + 0.01)


def correlations_by_turn(a: Spectra, b: Spectra) -> Float[np.ndarray, "*n 8"]:
    """Returns the correlation of `a` with `b` after each of `compare.turned`'s eight turns."""
    products = a * b, a * b.swapaxes(-1, -2)
    return np.concatenate([x.reshape(*x.shape[:-2], _WAVES**2) @ _FLIPS for x in products], -1)


class Proposer:
    """Holds four descriptors of each picture, and searches them for likely copies."""

    def __init__(self, embeddings: Float[np.ndarray, "N D"], notes: np.ndarray):
        rows, boxes = np.arange(len(notes)), notes["box"]
        bordered = np.flatnonzero((boxes[:, 2:] - boxes[:, :2]).prod(1) < 0.97)
        self._owners = np.r_[rows, bordered]
        kinds = np.r_[np.full(len(rows), WHOLE), np.full(len(bordered), CONTENT)]
        parts = zip(*(_chunks(x) for x in (self._owners, kinds)), strict=True)
        self._spectra = np.concatenate([spectra(notes["sketches"][part]) for part in parts])
        # Flips change only signs, and a quarter turn only swaps the triangles.
        size = np.abs(self._spectra)
        upper, swapped = _ORDER[:, None] <= _ORDER, size.swapaxes(1, 2)
        self._turned = np.where(upper, size + swapped, np.abs(size - swapped)).reshape(
            len(size), -1
        )
        self._cut_shares = np.where(notes["size"].max(1) > 4 * SIDE, _FINE_SHARE, _CROPPED_SHARE)
        self._embeddings, whole = embeddings, _chunks(notes["sketches"][:, WHOLE])
        self._whole, self._cut = (
            np.concatenate([_shift_invariant(x, zoom) for x in whole]) for zoom in (1, _ZOOM)
        )

    def __call__(
        self, asking: Bool[np.ndarray, " N"], among: Bool[np.ndarray, " N"]
    ) -> set[tuple[int, int]]:
        """Returns pairs of a row in `asking` and a row in `among`, the lower first."""
        owners = self._owners
        pairs, shares = _neighbors(self._turned, owners, asking, among)
        alike = np.concatenate(
            [correlations_by_turn(*self._spectra[x.T]).max(1) for x in _chunks(pairs)]
        )
        wanted = (shares < _TURNED_SHARE) & (alike > ALIKE)
        # The nearest need not stand out, or many copies of one picture would hide each other.
        order = np.argsort(-alike, kind="stable")
        nearest = order[np.unique(pairs[order, 0], return_index=True)[1]]
        wanted[nearest] |= alike[nearest] > _CLOSE
        found = [owners[pairs[wanted]]]
        rows = np.arange(len(asking))
        for points, queries, most in (
            (self._embeddings, None, np.full(len(rows), _EMBEDDED_SHARE)),
            (self._whole, None, np.full(len(rows), _UNCUT_SHARE)),
            (self._whole, self._cut, self._cut_shares),
        ):
            pairs, shares = _neighbors(points, rows, asking, among, queries)
            found.append(pairs[shares < most[pairs[:, 0]]])
        return {(a, b) for a, b in np.sort(np.concatenate(found)).tolist() if a != b}


def _chunks(x: np.ndarray) -> list[np.ndarray]:
    return np.array_split(x, len(x) // _CHUNK + 1)


def texture(sketches: UInt8[np.ndarray, "*n S S"]) -> Float[np.ndarray, "*n S S"]:
    """Returns the detail, without the bars and margins that all pages of one layout share."""
    x = sketches.astype("f4")
    x -= _BLUR @ x @ _BLUR.T
    for axis in -2, -1:
        x -= np.median(x, axis, keepdims=True)
    return x / np.sqrt(np.abs(x) + 2)


def _shift_invariant(sketches: UInt8[np.ndarray, "n S S"], zoom: float) -> Float[np.ndarray, "n F"]:
    """Returns the Fourier magnitudes of the texture's central part, which no shift changes."""
    places = (np.arange(SIDE) + 0.5 - SIDE / 2) / (SIDE * zoom)
    window = np.sin(np.pi / 2 * ((0.515 - np.abs(places)) / 0.3).clip(0, 1)) ** 2
    waves = np.exp(2j * np.pi * np.outer(np.r_[-_STEADY:0, 1 : _STEADY + 1], places))
    waves = (window * waves).astype("c8")
    strengths = np.abs(waves[_STEADY:] @ texture(sketches) @ waves.T)
    strengths /= ndimage.uniform_filter(strengths, (0, 5, 5)) + 1e-3
    return strengths.reshape(len(sketches), -1) - 1


def _neighbors(
    points: Float[np.ndarray, "M D"],
    owners: Int[np.ndarray, " M"],
    asking: Bool[np.ndarray, " N"],
    among: Bool[np.ndarray, " N"],
    queries: Float[np.ndarray, "M D"] | None = None,
) -> tuple[Int[np.ndarray, "pairs 2"], Float[np.ndarray, " pairs"]]:
    """Returns pairs of a point and a neighbour, and each distance over the tenth neighbour's."""
    rows = np.flatnonzero(asking[owners])
    similarity, found = others(points, rows, NEIGHBORS, among[owners], queries)
    distance = 1 - similarity.clip(-9, 1)
    last = distance[:, -1:] if found.shape[1] == NEIGHBORS else 10
    places, ranks = np.nonzero(found >= 0)
    shares = distance / (last + 1e-6)
    return np.c_[rows[places], found[places, ranks]], shares[places, ranks]
