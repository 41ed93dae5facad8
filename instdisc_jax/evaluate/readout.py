"""Fits the read-out: the matrix from the layer `inner` to the embedding, in place of the head.

It is linear discriminant analysis with each image as its own class, so it needs no labels. It keeps
the directions that vary most between images, and least between an image and a view of it.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Num

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.split import Split
from instdisc_jax.gallery.whitening import whitening_matrix
from instdisc_jax.method import Augmentation
from instdisc_jax.method.step import Weights
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.settings.keys import Settings

MOST_IMAGES = 8192  # More are sampled.
_LEAST_AREA = 0.5  # Of a view. Smaller ones would be magnified beyond what is ever embedded.
_SHRINKAGE = 0.1  # This share of the views' mean variance is added in every direction.
_POWER = 0.1  # Of the whitening between images. With 0.5, all directions would count alike.


def discriminant(
    images: Float[np.ndarray, "n F"], views: Float[np.ndarray, "n F"], dim: int
) -> Weights:
    """Returns `centre` [F] and `matrix` [F, dim]; or nothing if the images do not differ."""
    if len(images) < 2 or np.allclose(images, images[0], atol=1e-4):
        return {}
    centre, width = images.mean(0), images.shape[1]
    between, within = (x.T @ x / len(x) for x in (images - centre, views - images))
    # The second term serves where augmentation is off, and views equal their images.
    shrinkage = _SHRINKAGE * max(within.trace(), 1e-3 * between.trace()) / width
    matrix = whitening_matrix(within + shrinkage * np.eye(width, dtype=np.float32), 0.5)
    matrix = matrix @ whitening_matrix(matrix.T @ between @ matrix, _POWER)[:, ::-1][:, :dim]
    matrix /= np.sqrt((between @ matrix * matrix).sum())  # An output is then of about length 1.
    return {"centre": centre, "matrix": np.pad(matrix, ((0, 0), (0, max(dim - width, 0))))}


@functools.lru_cache(maxsize=2)
def _viewer(augment: Augmentation) -> devices.Pmapped:
    def view(number: Int[Array, ""], pixels: Num[Array, "b H W C"]) -> Num[Array, "b H W C"]:
        views = augment(jax.random.key(number), pixels, devices.AXIS)[0]
        return jnp.round(255 * views).astype(jnp.uint8) if pixels.dtype == np.uint8 else views

    return devices.pmap(view)


def _fit(s: Settings, weights: Any, split: Split) -> Weights:
    """Returns the read-out for these mapped params and stats, from a sample of `split`."""
    embedder = dataclasses.replace(Embedder.of(s, weights), mirror=s.augment.flip)
    side, area = s.data.image_size, max(s.augment.min_area, _LEAST_AREA)
    changes = {"image_size": side, "views": 1, "min_area": area, "max_area": 1.0}
    view = _viewer(Augmentation.of(vars(s.augment) | changes | {"aspect": s.data.aspect}))
    drawn = np.random.default_rng(s.seed).permutation(len(split))[:MOST_IMAGES]
    rows = devices.take_share(np.sort(drawn), len(split)).tolist()
    framing, found, valid = embedder.framing, [], []
    shape = embedder.batch_size(len(rows)), *framing.shape
    batches = loading.each(split, rows, shape, embedder.workers, framing, framing.dtype)
    for number, loaded in enumerate(batches):
        pixels = np.resize(loaded.pixels, shape)
        views = devices.joined(view(devices.replicate(np.int32(number)), devices.split(pixels)))
        pair = [embedder(x, ["inner/flat"])["inner/flat"] for x in (pixels, views)]
        found.append(np.stack(pair, 1)[: len(loaded.valid)])
        valid.append(loaded.valid)
    pairs, readable = (devices.from_all_hosts(np.concatenate(x)) for x in (found, valid))
    readout = discriminant(pairs[readable, 0], pairs[readable, 1], s.model.dim)
    # Hosts may round differently, so all take the first one's.
    return {name: devices.from_all_hosts(x[None])[0] for name, x in readout.items()}


def if_asked(s: Settings, weights: Any, split: Split) -> Weights:
    """Returns the mapped read-out under the key "readout", or nothing without `model.readout`."""
    return {"readout": devices.replicate(_fit(s, weights, split))} if s.model.readout else {}


def embedder(s: Settings, weights: Any, split: Split) -> Embedder:
    """Returns what embeds if a run on `split` ends with these mapped params and stats."""
    return Embedder.of(s, (weights[0], weights[1] | if_asked(s, weights, split)))
