"""The host's part in preparing an image: cutting a box out of it and resizing that."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Picture
from instdisc_jax.method.augment import crop_box


def _resize(picture: Picture, width: int, height: int, method: int) -> Picture:
    return cv2.resize(picture, (width, height), interpolation=method).reshape(height, width, -1)


def smooth(picture: Picture, width: int, height: int) -> Picture:
    shrinks = picture.shape[1] > width or picture.shape[0] > height
    return _resize(picture, width, height, cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def centre(photo: Photo, size: int, share: float = 1.0) -> UInt8[np.ndarray, "S S C"]:
    """Returns the central square whose side is `share` of the short side."""
    # Leaving the last halving to the resize gives a JPEG the same result as a PNG.
    picture = photo.pixels(share * min(photo.height, photo.width) / size / 2)
    height, width = picture.shape[:2]
    side = max(round(share * min(height, width)), 1)
    top, left = (height - side) // 2, (width - side) // 2
    return smooth(picture[top : top + side, left : left + side], size, size)


class Framing(NamedTuple):
    """How a picture becomes the square that is embedded: the config's `data.eval_` keys."""

    size: int
    crop: float = 1.0
    fit: str = "whole"
    filter: str = "area"

    def __call__(self, photo: Photo) -> UInt8[np.ndarray, "S S C"]:
        size = self.size
        if self.filter == "area" and self.fit == "whole":
            return smooth(photo.pixels(min(photo.height, photo.width) / size / 2), size, size)
        if self.filter == "area":
            return centre(photo, size, self.crop)
        # A pretrained model's own steps, to the pixel: the resize comes before the crop.
        picture, short = photo.pixels(), int(size / self.crop + 1e-6)
        image = Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)
        box: list[float] = [0, 0, *image.size]
        for axis, side in enumerate(image.size if self.fit != "whole" else ()):
            scaled = int(short * side / min(image.size))
            start = round((scaled - size) / 2) if self.fit == "round" else (scaled - size) // 2
            box[axis::2] = start * side / scaled, (start + size) * side / scaled
        method = Image.Resampling[self.filter.upper()]
        return np.atleast_3d(np.asarray(image.resize((size, size), method, tuple(box))))  # type: ignore[arg-type]


def fitted(photo: Photo, long_side: int) -> Picture:
    """Returns the whole picture, at most `long_side` on its long side."""
    picture = photo.pixels(max(photo.height, photo.width) / long_side)
    scale = min(long_side / max(picture.shape[:2]), 1)
    return smooth(picture, *(max(round(side * scale), 1) for side in picture.shape[1::-1]))


def shrunken(photo: Photo, short_side: int) -> Picture:
    """Returns the whole picture, at most `short_side` on its short side."""
    picture = photo.pixels(min(photo.height, photo.width) / short_side)
    scale = min(short_side / min(picture.shape[:2]), 1)
    return smooth(picture, round(picture.shape[1] * scale), round(picture.shape[0] * scale))


def random_crops(
    photo: Photo, size: int, areas: tuple[float, float], draws: Float[np.ndarray, "V draws"]
) -> list[UInt8[np.ndarray, "S S C"]]:
    """Returns a crop for each row of uniform numbers, from a single decoding."""
    boxes = [crop_box(row, *areas, photo.height / photo.width).tolist() for row in draws]
    picture = photo.pixels(min(min(b[2] * photo.height, b[3] * photo.width) for b in boxes) / size)
    height, width = picture.shape[:2]
    if (height - width) * (photo.height - photo.width) < 0:  # It was stored on its side.
        boxes = [(left, top, wide, tall) for top, left, tall, wide in boxes]
    crops = []
    for top, left, tall, wide in boxes:
        y, x = int(top * height), int(left * width)
        crop = picture[y : y + max(round(tall * height), 1), x : x + max(round(wide * width), 1)]
        # Bilinear sampling is far quicker, and skips no pixel until it shrinks by 2.
        method = cv2.INTER_AREA if max(crop.shape[:2]) > 2 * size else cv2.INTER_LINEAR
        crops.append(_resize(crop, size, size, method))
    return crops
