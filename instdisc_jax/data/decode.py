"""From an image file's bytes to upright RGB pixels. Transparency is dropped."""

import importlib.util
import io
import warnings

import cv2
import numpy as np
from PIL import Image

from instdisc_jax.data.split import Picture, Stored

MAX_PIXELS = 250_000_000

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


class Unreadable(OSError):
    """The message says why."""


class Photo:
    """An image whose size is known from its header, before any pixel is decoded."""

    def __init__(self, stored: Stored):
        self._stored = stored
        if not isinstance(stored, bytes):
            self.height, self.width = stored.shape[:2]
            return
        too_large = f"it is above the limit of {MAX_PIXELS // 10**6} megapixels"
        try:
            self._header = Image.open(io.BytesIO(stored))
        except Image.DecompressionBombError as error:
            raise Unreadable(too_large) from error
        except Exception as error:  # Pillow's plugins raise all kinds.
            raise Unreadable("it is not a picture" if stored else "it is empty") from error
        self.width, self.height = self._header.size  # As stored, which may be on its side.
        if self.width * self.height > MAX_PIXELS:
            raise Unreadable(too_large)

    def pixels(self, shrink: float = 1) -> Picture:
        """Decodes at full size, or up to `shrink` times smaller where that is quicker."""
        if not isinstance(self._stored, bytes):
            return self._stored
        flags = cv2.IMREAD_COLOR_RGB
        if shrink >= 2 and self._header.format in ("JPEG", "MPO"):
            flags |= 64 if shrink >= 8 else 32 if shrink >= 4 else 16  # IMREAD_REDUCED_*
        try:
            if self._header.format == "HEIF":
                return np.asarray(self._header.convert("RGB"))
            picture = cv2.imdecode(np.frombuffer(self._stored, np.uint8), flags)
        except Exception as error:
            raise Unreadable("it is damaged") from error
        if picture is None:
            raise Unreadable("it is damaged or cut short")
        return picture
