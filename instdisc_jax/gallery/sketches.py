"""What a gallery notes of each picture beside its embedding, so that it need not open it again."""

import hashlib

import cv2
import numpy as np
from jaxtyping import UInt8

from instdisc_jax.data import crops
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Picture

SIDE = 32
WHOLE, CONTENT = range(2)  # The content is what lies inside any plain borders.
NOTES = np.dtype(
    [
        ("sketches", "u1", (2, SIDE, SIDE)),  # Grey and squashed: the whole, and the content.
        ("box", "<f4", 4),  # Of the content: left, top, right and bottom, as shares.
        ("size", "<i4", 2),  # Width and height, upright.
        ("bytes", "<i8"),
        ("digest", "<u8"),  # Of the file.
        ("lossless", "?"),
    ]
)

_WORKING_SIDE = 240  # Pixels on the long side.
_PLAIN = 28  # Levels within which a border counts as one colour, JPEG's ripples included.
_MIN_CONTENT = 0.04  # Of the area. Less is a speck on a blank page.

Box = tuple[int, int, int, int]


def _without_border(picture: Picture, box: Box, inset: int) -> Box:
    """Takes one plain border off the box, if its opposite corners agree on a colour."""
    left, top, right, bottom = box[0] + inset, box[1] + inset, box[2] - inset, box[3] - inset
    if min(right - left, bottom - top) < 8:
        return box
    part = picture[top:bottom, left:right]
    ground = part[0, 0].astype(float)
    if np.abs(ground - part[-1, -1]).max() > _PLAIN:
        return box
    plain = cv2.inRange(part, ground - _PLAIN, ground + _PLAIN)
    x, y, width, height = cv2.boundingRect(cv2.bitwise_not(plain))
    if width * height < _MIN_CONTENT * picture[..., 0].size:
        return box
    found = left + x, top + y, left + x + width, top + y + height
    trimmed = zip(found, (left, top, right, bottom), box, strict=True)
    return tuple(old if new == edge else new for new, edge, old in trimmed)  # type: ignore[return-value]


def grey(picture: Picture) -> UInt8[np.ndarray, "H W"]:
    return picture[..., 0] if picture.shape[2] == 1 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def digest(photo: Photo) -> int:
    """Returns the number that stands for a picture's content, wherever its file is."""
    content = photo.stored if isinstance(photo.stored, bytes) else photo.stored.tobytes()
    size = str((photo.width, photo.height)).encode()  # Pixels alone do not tell their shape.
    return int.from_bytes(hashlib.sha256(content + size).digest()[:8])


def notes(photo: Photo) -> UInt8[np.ndarray, "bytes"]:
    """Returns the bytes of the picture's record of `NOTES`."""
    picture, stored = crops.fitted(photo, _WORKING_SIDE), photo.stored
    height, width = picture.shape[:2]
    whole = 0, 0, width, height
    box = _without_border(picture, whole, 0)
    if box != whole:  # Bars may lie around margins, with a blurred line between.
        box = _without_border(picture, box, 2)
    plane = grey(picture)[..., None]
    parts = plane, plane[box[1] : box[3], box[0] : box[2]]
    sketches = [crops.smooth(part, SIDE, SIDE)[..., 0] for part in parts]
    size = photo.width, photo.height
    size = size[::-1] if (width - height) * (size[0] - size[1]) < 0 else size
    length = len(stored) if isinstance(stored, bytes) else stored.nbytes
    record = sketches, np.divide(box, whole[2:] * 2), size, length, digest(photo), photo.lossless
    return np.array([record], NOTES).view(np.uint8)
