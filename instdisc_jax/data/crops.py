"""The host's part in preparing an image: cutting a box out of it and resizing that."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float, Num
from PIL import Image

from instdisc_jax.data import bands
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Picture
from instdisc_jax.method.augment import crop_box, sides

Samples = Num[np.ndarray, "H W C"]  # A picture's uint8, or bands in float32.

_MOST_RESIZED = 4  # Channels that OpenCV averages at a time.


def _resize(x: Samples, width: int, height: int, method: int) -> Samples:
    if x.shape[2] > _MOST_RESIZED:
        parts = np.array_split(x, -(-x.shape[2] // _MOST_RESIZED), axis=2)
        return np.dstack([_resize(part, width, height, method) for part in parts])
    return cv2.resize(x, (width, height), interpolation=method).reshape(height, width, -1)


def smooth(picture: Samples, width: int, height: int) -> Samples:
    shrinks = picture.shape[1] > width or picture.shape[0] > height
    return _resize(picture, width, height, cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def centre(photo: Photo, size: int, share: float = 1.0, aspect: float = 1.0) -> Samples:
    """Returns the central box of that aspect, whose sides are `share` of the largest's."""
    # Leaving the last halving to the resize gives a JPEG the same result as a PNG.
    wanted = sides(size, aspect)
    picture = photo.samples(share * min(photo.height, photo.width) / max(wanted) / 2)
    height, width = picture.shape[:2]
    side = share * min(height, width / aspect)
    tall, wide = max(round(side), 1), max(round(side * aspect), 1)
    top, left = (height - tall) // 2, (width - wide) // 2
    return smooth(picture[top : top + tall, left : left + wide], *wanted[::-1])


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a picture becomes the array that is embedded: mostly the `data.eval_` keys."""

    size: int  # The height.
    crop: float = 1.0
    fit: str = "whole"
    filter: str = "area"
    aspect: float = 1.0  # Width over height.
    channels: int = 0  # Of bands; 0 for RGB.
    shown: tuple[bands.Shown, ...] = dataclasses.field(default=(), compare=False)

    def __iter__(self) -> Iterator[Any]:
        """Yields what the array depends on, by which stored embeddings are found."""
        yield from (self.size, self.crop, self.fit, self.filter)
        if self.aspect != 1 or self.channels:
            yield from (float(self.aspect), self.channels)

    @property
    def shape(self) -> tuple[int, int, int]:
        return *sides(self.size, self.aspect), self.channels or 3

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.channels else np.uint8)

    def viewed(self, photo: Photo) -> Photo:
        """Returns the photo to show to a person: of bands, the `shown` ones."""
        if not self.shown:
            return photo
        return Photo(bands.as_rgb(bands.opened(photo, self.channels).samples(), self.shown))

    def __call__(self, photo: Photo) -> Samples:
        photo, size, (height, width, _) = bands.opened(photo, self.channels), self.size, self.shape
        if self.filter == "area" and self.fit == "whole":
            shrink = min(photo.height, photo.width) / max(height, width) / 2
            return smooth(photo.samples(shrink), width, height)
        if self.filter == "area":
            return centre(photo, size, self.crop, self.aspect)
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
    photo: Photo,
    size: int,
    areas: tuple[float, float],
    draws: Float[np.ndarray, "V draws"],
    aspect: float = 1.0,
) -> list[Samples]:
    """Returns a crop for each row of uniform numbers, from a single decoding."""
    boxes = [crop_box(row, *areas, aspect * photo.height / photo.width).tolist() for row in draws]
    rows, columns = sides(size, aspect)
    shrinks = (min(b[2] * photo.height / rows, b[3] * photo.width / columns) for b in boxes)
    picture = photo.samples(min(shrinks))
    height, width = picture.shape[:2]
    if (height - width) * (photo.height - photo.width) < 0:  # It was stored on its side.
        boxes = [(left, top, wide, tall) for top, left, tall, wide in boxes]
    crops = []
    for top, left, tall, wide in boxes:
        y, x = int(top * height), int(left * width)
        crop = picture[y : y + max(round(tall * height), 1), x : x + max(round(wide * width), 1)]
        # Bilinear sampling is far quicker, and skips no pixel until it shrinks by 2.
        large = crop.shape[0] > 2 * rows or crop.shape[1] > 2 * columns
        crops.append(_resize(crop, columns, rows, cv2.INTER_AREA if large else cv2.INTER_LINEAR))
    return crops
