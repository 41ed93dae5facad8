"""Shrunken copies of large photos, so that only the first epoch decodes them whole."""

import dataclasses
import hashlib
from pathlib import Path

import cv2

from instdisc_jax.data import crops, decode, paths
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split, Stored
from instdisc_jax.errors import RunError

_QUALITY = [cv2.IMWRITE_JPEG_QUALITY, 95]


def cached(split: Split, source: str, folder: str, short_side: int) -> Split:
    """Returns the split, read through copies that are named by each file's path and stamp."""
    root = Path(folder).expanduser().resolve()

    def read(row: int) -> Stored:
        stamp = split.stamp(row) + decode.revision(split.ids[row])
        key = ascii(("sRGB", source, split.ids[row], stamp, short_side, split.white_level))
        name = hashlib.sha256(key.encode()).hexdigest()
        path = root / name[:2] / name[2:32]  # With no suffix, it is never listed as a picture.
        if path.exists():
            return path.read_bytes()
        stored = split.read(row)
        photo = Photo(stored, split.white_level)
        if not isinstance(stored, bytes) or min(photo.height, photo.width) < 1.5 * short_side:
            return stored
        copy = cv2.imencode(".jpg", crops.shrunken(photo, short_side)[..., ::-1], _QUALITY)[1]
        try:
            paths.write_atomic(path, copy.tobytes())
        except OSError as error:  # No fault of the photo's.
            raise RunError(f"Cannot write to data.cache_dir={folder}: {error}") from error
        return copy.tobytes()

    return dataclasses.replace(split, read=read)
