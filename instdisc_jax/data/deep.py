"""Pictures of more than 8 bits a sample, as microscopes, scanners and renderers write them.

A TIFF of several bands is read here at any depth, since Pillow knows only grey and colour.
"""

import io
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from jaxtyping import Num
from PIL import ExifTags, Image

TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MIN_FILL = 1 / 4  # Of the range: what 14 bits fill of 16.


class Samples(NamedTuple):
    values: Num[np.ndarray, "H W C"]
    mode: str  # Pillow's name for the channels.
    white: float  # By the file's own account.
    orientation: int = 1
    inverted: bool = False


class Header(NamedTuple):
    size: tuple[int, int]
    decode: Callable[[], Samples]
    info: dict[str, Any]  # As in Pillow's header: the colour profile is "icc_profile".
    format: str = "deep"


def header(content: bytes) -> Header | None:
    """Returns the header of a TIFF or PNG of more than 8 bits or of bands, and else None."""
    if content.startswith(TIFF):
        page = tifffile.TiffFile(io.BytesIO(content)).pages.first
        several = _bands(page) > 1 or page.photometric == 2 and page.samplesperpixel > 4
        if np.max(page.bitspersample) > 8 or several and page.bitspersample == 8:
            size = page.imagewidth, page.imagelength
            return Header(size, lambda: _tiff(page), {"icc_profile": page.iccprofile})
    elif content.startswith(b"\x89PNG") and content[24] == 16:
        image = Image.open(io.BytesIO(content))
        return Header(
            image.size, lambda: _png(content, image), {"icc_profile": image.info.get("icc_profile")}
        )
    return None


def _bands(page: tifffile.TiffPage) -> int:
    """Returns the number of channels other than alpha in a TIFF that calls itself grey, or 0."""
    alphas = sum(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
    return page.samplesperpixel - alphas if page.photometric in (0, 1) else 0


def _png(content: bytes, image: Image.Image) -> Samples:
    values = np.atleast_3d(imagecodecs.png_decode(content))
    exif = Image.Image.getexif(image)  # The PNG plugin's own method would decode it again.
    mode = ("L", "LA", "RGB", "RGBA")[values.shape[2] - 1]
    return Samples(values, mode, 65535, exif.get(ExifTags.Base.Orientation, 1))


def _tiff(page: tifffile.TiffPage) -> Samples:
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # Planes, height, width, channels.
    values = values.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, -1)
    mode = {0: "L", 1: "L", 2: "RGB", 5: "CMYK"}[page.photometric]
    if _bands(page) >= 3:  # GDAL writes colour so, unless it has 8 bits.
        mode = "RGB"
    channels = list(range(len(mode)))
    extras = enumerate(page.extrasamples, values.shape[2] - len(page.extrasamples))
    if mode != "CMYK" and (alphas := [(n, kind) for n, kind in extras if kind in (1, 2)]):
        channels.append(alphas[0][0])
        mode += "a" if alphas[0][1] == 1 else "A"
    kind = values.dtype.kind
    white = 1 if kind == "f" else 2 ** (page.bitspersample - (kind == "i")) - 1
    orientation = page.tags.valueof("Orientation", 1)
    return Samples(values[..., channels], mode, white, int(orientation), page.photometric == 0)


def to_8_bits(samples: Samples, white_level: float) -> tuple[Image.Image, str]:
    """Returns the 8-bit image, and advice if it needs a `white_level` and none was given."""
    values, mode = np.nan_to_num(samples.values.astype(np.float32), posinf=0), samples.mode
    colours = len(mode.rstrip("Aa"))
    peak, advice = float(values[..., :colours].max()), ""
    if samples.values.itemsize == 1:
        white_level = samples.white  # The user's is for deep files only.
    # Floats may overshoot white a little.
    if not white_level and peak > 0 and not _MIN_FILL < peak / samples.white <= 2:
        level = peak if samples.white == 1 else 2 ** math.ceil(math.log2(peak + 1)) - 1
        advice = (
            f"reaches {peak:g} where white is {samples.white}. If your pictures' white is "
            f"{level:g}, give --config.data.white_level={level:g}"
        )
    values[..., :colours] /= white_level or samples.white
    values[..., colours:] /= samples.white
    if samples.inverted:
        values[..., :colours] = 1 - values[..., :colours]
    content = np.rint(255 * values.clip(0, 1)).astype(np.uint8).tobytes()
    image = Image.frombytes(mode, values.shape[1::-1], content)
    image = image.convert(mode.upper())  # "a" is alpha that the colours were multiplied by.
    image.getexif()[ExifTags.Base.Orientation] = samples.orientation
    return image, advice
