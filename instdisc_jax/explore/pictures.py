"""The report's pictures: thumbnails, augmented views, and places on the map."""

import base64
import dataclasses
import math

import cv2
import jax
import numpy as np
from jaxtyping import Float, Int, UInt8
from ml_collections import ConfigDict
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.manifold import TSNE

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.batches import Batches
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.explore.gallery import Gallery
from instdisc_jax.method.step import images_of
from instdisc_jax.training import recipe

_SIDE = 112


def data_url(pixels: UInt8[np.ndarray, "S S C"]) -> str:
    if len(pixels) > _SIDE:
        pixels = cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()


def thumbnails(gallery: Gallery, rows: list[int]) -> list[str]:
    """Where the pictures are gone, the stored sketches stand in."""
    if gallery.pictures is None:
        return [data_url(gallery.sketches[row][..., None]) for row in rows]
    side = min(2 * loading.survey(gallery.pictures).short_side, _SIDE)
    batches = loading.centres(gallery.pictures, rows, (256, side, side, 3), Workers())
    return [data_url(pixels) for loaded in batches for pixels in loaded.pixels]


def views(config: ConfigDict, split: Split, count: int) -> list[list[str]]:
    """`count` views of each image, made by the code that trains."""
    augment = dataclasses.replace(recipe.augmentation(config), views=1)
    size, side = devices.round_up(len(split)), augment.image_size
    batches = Batches(split, augment, config.data.stored_size, 3, size, config.seed, Workers())
    mapped = devices.pmap(lambda n, x: augment(jax.random.key(n), images_of(x), devices.AXIS)[0])
    result = np.zeros((len(split), count, side, side, 3), np.uint8)
    for step, batch in enumerate(batches.between(0, count)):
        pixels = devices.joined(mapped(devices.replicate(np.int32(step)), batch))
        result[devices.joined(batch["index"]), step] = np.round(255 * pixels)
    return [[data_url(view) for view in row] for row in result]


def map_cells(embeddings: Float[np.ndarray, "n D"]) -> Int[np.ndarray, "n 2"]:
    """t-SNE, with each point moved to a grid cell of its own so that no picture hides another."""
    count = len(embeddings)
    columns = math.ceil(math.sqrt(2 * count))
    cells = np.argwhere(np.ones((columns, math.ceil(1.25 * count / columns))))
    if count < 5 or not np.ptp(embeddings, axis=0).any():
        return cells[:count]
    tsne = TSNE(perplexity=min(30, count / 4), init="random", max_iter=500, random_state=0)
    points = tsne.fit_transform(embeddings)
    points = (points - points.min(0)) / np.ptp(points, axis=0) * cells.max(0)
    return cells[linear_sum_assignment(cdist(points, cells, "sqeuclidean"))[1]]
