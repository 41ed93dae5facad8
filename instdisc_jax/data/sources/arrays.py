"""Images that are already in memory, or in an .npz file, as a data set."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from instdisc_jax.data import listing
from instdisc_jax.data.profiles import opaque
from instdisc_jax.data.split import Dataset, Numbered, Split, Stored, file_stamp
from instdisc_jax.errors import InputError

SOURCE = "python:arrays"  # What a run records of data that came from Python.


def is_one_image(images: Any, channels: int = 0) -> bool:
    """Returns whether this is an image, and not several. [N, H, 3] is never N narrow ones."""
    shape: Any = getattr(images, "shape", ())
    pixels = len(shape) == 2 or len(shape) == 3 and shape[2] in (1, 3, 4, channels)
    return pixels or isinstance(images, str | os.PathLike | Image.Image)


def stored(image: Any) -> Stored:
    """Returns a path's bytes, or an array of numbers [H, W] or [H, W, C] with three axes."""
    if isinstance(image, str | os.PathLike):
        return Path(image).read_bytes()
    if isinstance(image, Image.Image):  # As an array, a palette's numbers would pass for greys.
        return opaque(ImageOps.exif_transpose(image))
    array = np.asarray(image)
    pixels = array[..., None] if array.ndim == 2 else array
    if array.dtype.kind not in "uif" or pixels.ndim != 3 or not array.size:
        raise InputError(
            f"An image must be a path or an array of numbers, [H, W] or [H, W, C], not "
            f"{array.dtype} {list(array.shape)}."
        )
    height, width, channels = pixels.shape
    if channels > 4 and (height in (1, 3, 4) or height < width == channels):
        raise InputError(f"An image is {list(array.shape)}; put its channels last.")
    return pixels


def open_arrays(data: Any, source: str = SOURCE, stamp: str = "") -> Dataset:
    """Returns a data set of images, or of a dict of `images` and optional `labels` and `splits`."""
    given = dict(data) if isinstance(data, Mapping) else {"images": data}
    if "images" not in given or given.keys() - {"images", "labels", "splits"}:
        raise InputError(f"{source} has {', '.join(given)}; give images, and labels or splits.")
    if is_one_image(given["images"]):
        raise InputError(f"{source} is one image; give [N, H, W], [N, H, W, C] or a list of them.")
    # Not by index, which a pandas column would take for a key.
    given = {k: np.asarray(x) if hasattr(x, "shape") else list(x) for k, x in given.items()}
    images = given["images"]
    for name in given.keys() - {"images"}:
        if np.shape(given[name]) != (len(images),):
            shape = list(np.shape(given[name]))
            raise InputError(f"{source} has {len(images)} images, but {name} of shape {shape}.")
    stacked = isinstance(images, np.ndarray) and images.dtype != object

    def read(row: int) -> Stored:
        image = stored(images[row])
        if stacked or isinstance(image, bytes) or (image.dtype, image.shape[2]) != (np.uint8, 1):
            return image
        return np.broadcast_to(image, (*image.shape[:2], 3))  # Others may have colour.

    for image in images[:1] if stacked else images:
        if not isinstance(image, str | os.PathLike):
            stored(image)
    split = Split(Numbered("image ", len(images)), read, stamp=lambda _: stamp)
    dataset = listing.dataset(source, split, given.get("labels"), given.get("splits"))
    if dataset.ambiguity:  # Arrays from Python do not pass through `open_source`.
        raise InputError(dataset.ambiguity)
    return dataset


def open_npz(path: Path) -> Dataset:
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is no .npz file of plain arrays: {error}") from error
    return open_arrays(arrays, str(path), file_stamp(path))
