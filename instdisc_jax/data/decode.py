"""From an image file's bytes to upright sRGB pixels."""

import importlib.util
import io
import logging
import re
import warnings
from typing import Any

import cv2
import numpy as np
from jaxtyping import Num
from PIL import Image, ImageOps

from instdisc_jax.data import deep, profiles
from instdisc_jax.data.split import Picture, Stored

MAX_PIXELS = 250_000_000
_REDUCED = {1: 0, 2: 16, 4: 32, 8: 64}  # OpenCV's IMREAD_REDUCED flags, by factor.
_SIGNATURE = re.compile(rb"\xff\xd8|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL)
DAMAGED = "it is damaged or cut short"

HEIC = ("heic", "heif", "hif")
READABLE = tuple("jpg jpeg jpe jfif png gif bmp webp avif tif tiff jp2 pbm pgm ppm pnm".split())
FOREIGN = tuple(  # Pictures all the same, so users are told about them.
    "3fr arw cr2 cr3 crw dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw "
    "x3f dcm dds exr fits hdr ico jxl jxr pcx psd svg tga xcf".split()
)
if importlib.util.find_spec("pillow_heif"):
    importlib.import_module("pillow_heif").register_heif_opener()
    READABLE += HEIC
else:
    FOREIGN += HEIC

# Pillow's own limit is lower than ours, and would turn away 200-megapixel photos.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
cv2.setNumThreads(1)  # We run one image on each thread.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # We name bad files ourselves.
logging.getLogger("tifffile").disabled = True


def revision(name: str) -> str:
    """Returns a suffix for a picture's stamp, which renews what was stored by an older decoder.

    TIFFs of several bands were once read as grey. An id with no known suffix may be one.
    """
    suffix = name.rpartition(".")[2].lower()
    return "" if suffix in READABLE and not suffix.startswith("tif") else " bands"


class Unreadable(OSError):
    """A file cannot be decoded. The message says why."""


class Photo:
    """An image whose size is known from its header, before any pixel is decoded.

    The header chooses the one decoder: OpenCV for JPEG, where it is the fastest; those of `deep`
    for TIFF and PNG of more than 8 bits, which Pillow would refuse or cut to 8; and else Pillow.
    """

    def __init__(self, stored: Stored, white_level: float = 0):
        self.stored, self._white_level = stored, white_level
        self.advice = ""  # After decoding: what to tell the user of the white level.
        self._decoded: tuple[int, Picture] | None = None
        if not isinstance(stored, bytes):
            self.height, self.width = stored.shape[:2]
            return
        too_large = f"it is above the limit of {MAX_PIXELS // 10**6} megapixels"
        try:
            self._header: Any = deep.header(stored) or Image.open(io.BytesIO(stored))
        except Image.DecompressionBombError as error:
            raise Unreadable(too_large) from error
        except Exception as error:  # Pillow's plugins raise all kinds.
            if _SIGNATURE.match(stored):
                raise Unreadable(DAMAGED) from error
            raise Unreadable("it is not a picture" if stored else "it is empty") from error
        self.width, self.height = self._header.size  # As stored, which may be on its side.
        if self.width * self.height > MAX_PIXELS:
            raise Unreadable(too_large)

    @property
    def format(self) -> str:
        """Returns Pillow's name for the format, "deep" above 8 bits a sample, or "" for pixels."""
        return self._header.format if isinstance(self.stored, bytes) else ""

    @property
    def lossless(self) -> bool:
        """Returns whether its format stores pixels exactly."""
        if not isinstance(self.stored, bytes) or isinstance(self._header, deep.Header):
            return True
        kind, packing = self._header.format, str(self._header.info.get("compression"))
        if kind == "WEBP":
            return b"VP8L" in self.stored[:64]
        plain = kind in ("PNG", "BMP", "PPM", "TIFF") and "jpeg" not in packing
        return plain and self._header.mode not in ("P", "1")

    def pixels(self, shrink: float = 1) -> Picture:
        """Decodes at full size, or up to `shrink` times smaller where that is quicker."""
        if not isinstance(self.stored, bytes):
            return (
                profiles.flattened(self.stored)
                if is_picture(self.stored)
                else likeness(self.stored)
            )
        jpeg = self._header.format in ("JPEG", "MPO")
        step = max(n for n in _REDUCED if n == 1 or jpeg and n <= shrink)
        if self._decoded is None or self._decoded[0] > step:
            try:
                self._decoded = step, self._jpeg(self.stored, step) if jpeg else self._other()
            except Exception as error:
                raise Unreadable(DAMAGED) from error
        return self._decoded[1]

    def samples(self, shrink: float = 1) -> Num[np.ndarray, "H W C"]:
        """Returns what an encoder is to see, which for `bands.Bands` is not their `pixels`."""
        return self.pixels(shrink)

    def _jpeg(self, content: bytes, step: int) -> Picture:
        profile, mode = self._header.info.get("icc_profile"), self._header.mode
        transform = profiles.to_srgb(profile, mode)
        if transform and mode == "CMYK":  # OpenCV would not give the inks.
            return self._other()
        picture = cv2.imdecode(np.frombuffer(content, "u1"), cv2.IMREAD_COLOR_RGB | _REDUCED[step])
        if picture is None:
            raise ValueError("OpenCV cannot decode it")
        if transform:
            return np.asarray(transform.apply(Image.fromarray(picture).convert(mode)))
        return picture

    def _other(self) -> Picture:
        image = self._header
        if isinstance(image, deep.Header):
            image, self.advice = deep.to_8_bits(image.decode(), self._white_level)
        elif image.mode.startswith(("I", "F")):  # Deep PNM and JPEG 2000; `convert` would clip.
            white = 1 if image.mode == "F" else 65535
            samples = deep.Samples(np.asarray(image)[..., None], "L", white)
            image, self.advice = deep.to_8_bits(samples, self._white_level)
        profile = self._header.info.get("icc_profile")
        return profiles.opaque(profiles.converted(ImageOps.exif_transpose(image), profile))


def is_picture(array: Num[np.ndarray, "H W C"]) -> bool:
    """Returns whether the array may be grey, RGB or RGBA."""
    return array.dtype == np.uint8 and array.shape[2] in (1, 3, 4)


def likeness(values: Num[np.ndarray, "H W C"]) -> Picture:
    """Returns the mean of any bands in grey, from black at its least to white at its most."""
    mean = np.nan_to_num(values.mean(2, np.float64, keepdims=True), posinf=0, neginf=0)
    return np.rint(255 * (mean - mean.min()) / (np.ptp(mean) or 1)).astype(np.uint8)
