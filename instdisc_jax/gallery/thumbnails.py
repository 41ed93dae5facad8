"""Small whole pictures, as text that a page or a table can hold."""

import base64
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
from tqdm import tqdm

from instdisc_jax.data import crops
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Picture
from instdisc_jax.data.workers import cores
from instdisc_jax.gallery.collection import Collection

_PIECE = 64  # Pictures that a thread takes at a time.


def data_url(picture: Picture, most_bytes: float = float("inf")) -> str:
    """Returns the picture as a WebP data URL, shrunk until that has at most so many bytes."""
    while True:
        webp = cv2.imencode(".webp", picture[..., ::-1], [cv2.IMWRITE_WEBP_QUALITY, 70])[1]
        url = "data:image/webp;base64," + base64.b64encode(webp.data).decode()
        side = max(picture.shape)
        if len(url) <= most_bytes or side <= 16:
            return url
        picture = crops.fitted(Photo(picture), int(0.95 * side * (most_bytes / len(url)) ** 0.5))


def of(
    gallery: Collection, rows: Sequence[int], bytes_each: float, most_side: int = 640
) -> list[str]:
    """Returns data URLs of these rows, as large as fit. That of a file that is gone is empty."""
    side = min(round(2 * bytes_each**0.5), most_side)  # A photo takes a quarter byte a pixel.

    def one(row: int) -> str:
        try:
            return data_url(gallery.picture(row, side), bytes_each)
        except OSError:
            return ""

    pieces = [rows[start : start + _PIECE] for start in range(0, len(rows), _PIECE)]
    with ThreadPoolExecutor(cores()) as pool:
        made = (url for piece in pool.map(lambda x: list(map(one, x)), pieces) for url in piece)
        return list(tqdm(made, "Thumbnails", len(rows), delay=2, leave=False, disable=None))
