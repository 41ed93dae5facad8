"""Images whose channels are measurements, such as a satellite's bands. Values stay as they are."""

import io
import math
from collections.abc import Sequence

import numpy as np
import tifffile
from jaxtyping import Float, Num

from instdisc_jax.data import decode, deep
from instdisc_jax.data.decode import Photo, Unreadable
from instdisc_jax.data.split import Picture

_MOST_SAMPLES = 2**29  # In one image: 2 GiB as float32.

Shown = tuple[int, float, float]  # A band, and its values that are black and white.


def _series(content: bytes) -> tuple[tifffile.TiffPageSeries, str] | None:
    """Returns a TIFF's first image and its axes, with C for the bands. None for other files."""
    if not content.startswith(deep.TIFF):
        return None
    series = tifffile.TiffFile(io.BytesIO(content)).series[0]
    if series.keyframe.photometric > 2:  # A palette, inks or YCbCr.
        return None
    axes = series.axes if "C" in series.axes else series.axes.replace("S", "C")
    if axes == "QYX":  # An array that was saved with no word on its axes.
        axes = "YXC" if series.shape[2] < series.shape[0] else "CYX"
    return series, axes


def _alphas(page: tifffile.TiffPage) -> int:
    return sum(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)


def count(photo: Photo) -> int:
    """Returns the number of bands, or 0 for what may be taken for a picture."""
    if not isinstance(photo.stored, bytes):
        return 0 if decode.is_picture(photo.stored) else photo.stored.shape[2]
    try:
        found = _series(photo.stored)
    except Exception:  # Decoding will name the damage.
        return 0
    if not found or "C" not in found[1]:
        return 0
    series, axes = found
    number = series.shape[axes.index("C")] - _alphas(series.keyframe)
    rgbx = (number, series.dtype, series.keyframe.photometric) == (4, np.uint8, 2)
    return 0 if number in (1, 3) or rgbx else number


def _values(photo: Photo, channels: int) -> Num[np.ndarray, "H W C"]:
    """Returns the samples, without any alpha unless that is one of the `channels`."""
    if not isinstance(photo.stored, bytes):
        return photo.stored
    if found := _series(photo.stored):
        series, axes = found
        if math.prod(series.shape) > _MOST_SAMPLES:
            raise Unreadable(f"it is above the limit of {_MOST_SAMPLES} samples")
        values, alphas = series.asarray(maxworkers=1), _alphas(series.keyframe)
        values = values[tuple(slice(None) if x in "YXC" else 0 for x in axes)]
        kept = [x for x in axes if x in "YXC"]
        values = np.atleast_3d(values.transpose([kept.index(x) for x in "YXC" if x in kept]))
    elif header := deep.header(photo.stored):
        samples = header.decode()
        values, alphas = samples.values, samples.mode.endswith("A")
    else:
        return photo.pixels()
    return values[..., : max(values.shape[2] - alphas, channels)]


class Bands(Photo):
    """A photo read as so many bands. Its `pixels` are only a likeness, in grey."""

    def __init__(self, photo: Photo, channels: int):
        vars(self).update(vars(photo))
        try:
            values = _values(photo, channels)
        except Unreadable:
            raise
        except Exception as error:  # The decoders raise all kinds.
            raise Unreadable(decode.DAMAGED) from error
        if channels == 1 and values.shape[2] == 3 and not np.ptp(values, axis=2).any():
            values = values[..., :1]  # Grey files decode to RGB.
        if values.shape[2] != channels:
            raise Unreadable(f"it has {values.shape[2]} bands, and data.channels={channels}")
        self.values = _filled(values.astype(np.float32))
        self.height, self.width = values.shape[:2]

    def samples(self, shrink: float = 1) -> Float[np.ndarray, "H W C"]:
        return self.values

    def pixels(self, shrink: float = 1) -> Picture:
        return decode.likeness(self.values)


def as_rgb(values: Float[np.ndarray, "*image C"], shown: Sequence[Shown]) -> np.ndarray:
    """Returns three bands as the red, green and blue of uint8 pixels."""
    planes = [np.interp(values[..., band], ends, (0, 255)) for band, *ends in shown]
    return np.rint(np.stack(planes, -1)).astype(np.uint8)


def _filled(values: Float[np.ndarray, "H W C"]) -> Float[np.ndarray, "H W C"]:
    """Puts the mean of the band's other values in place of NaN and infinity."""
    if (known := np.isfinite(values)).all():
        return values
    means = values.sum((0, 1), np.float64, where=known) / np.maximum(known.sum((0, 1)), 1)
    return np.where(known, values, means.astype(np.float32))


def opened(photo: Photo, channels: int) -> Photo:
    """Returns the photo as a run with these `data.channels` reads it."""
    if channels:
        return photo if isinstance(photo, Bands) else Bands(photo, channels)
    if not isinstance(array := photo.stored, bytes) and not decode.is_picture(array):
        raise Unreadable(
            f"it is {array.dtype} {list(array.shape)}, and the encoder takes uint8 pictures"
        )
    return photo
