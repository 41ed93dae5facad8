"""Converts pictures with an ICC colour profile, or with transparency, to plain sRGB."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # By the colour space in the profile.
_PROBE = Image.fromarray(np.uint8(17 * np.indices((16, 16, 16))).reshape(3, 64, 64).T)
_ROUNDING = 2  # Levels by which one maker's sRGB profile may differ from another's.


def to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns the transform for a picture of this Pillow mode, or None if it needs none.

    As in a browser, a profile that is damaged or for other channels is ignored.
    """
    if not isinstance(profile, bytes):
        return None
    if mode != "CMYK":
        mode = "L" if Image.getmodebase(mode) == "L" else "RGB"
    return _transform(profile, mode) if _MODES.get(profile[16:20]) == mode else None


@functools.lru_cache(64)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = _PROBE.convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _ROUNDING else None


def converted(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Returns the image in sRGB, with its transparency."""
    if not (transform := to_srgb(profile, image.mode)):
        return image
    result = transform.apply(image.convert(transform.input_mode))
    if image.has_transparency_data:
        result.putalpha(image.convert("RGBA").getchannel("A"))
    return result


def opaque(image: Image.Image) -> np.ndarray:
    """Returns RGB pixels, laid on a grey against which both black and white drawings show."""
    if image.has_transparency_data:
        ground = Image.new("RGBA", image.size, (128, 128, 128, 255))
        image = Image.alpha_composite(ground, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def flattened(array: np.ndarray) -> np.ndarray:
    """Returns uint8 RGBA pixels made `opaque`, and any others as they are."""
    is_rgba = array.dtype == np.uint8 and array.shape[2:] == (4,)
    return opaque(Image.fromarray(array)) if is_rgba else array
