"""From images to one layer's features, with BatchNorm frozen."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8
from tqdm import tqdm

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.crops import Framing
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.errors import InputError
from instdisc_jax.method import hardware
from instdisc_jax.models import encoder
from instdisc_jax.models.kernels import KERNELS, usable
from instdisc_jax.models.layers import pool_to
from instdisc_jax.models.vit import VITS
from instdisc_jax.runs import code
from instdisc_jax.settings.keys import Settings, names_code

_FLATTENED_WIDTH = 9216  # As many as AlexNet's conv5 has, which is where the custom comes from.


class Features(NamedTuple):
    """This host's share of a split, which on one host is all of it and a few rows of padding."""

    values: Float[np.ndarray, "n F"]
    valid: Bool[np.ndarray, " n"]  # False for padding and unreadable images.


def flatten(x: Float[Array, "b ..."]) -> Float[Array, "b F"]:
    """Returns a layer's output as vectors. Large maps are averaged down to about 9,000 numbers."""
    if x.ndim == 4 and x.shape[1] == x.shape[2]:
        x = pool_to(x, min(x.shape[1], max(round((_FLATTENED_WIDTH / x.shape[3]) ** 0.5), 1)))
    return x.reshape(len(x), -1)


def architecture(settings: Settings) -> encoder.Architecture:
    """Returns what the encoder depends on. Imports any backbone from outside the package."""
    model, data = dataclasses.asdict(settings.model), settings.data
    model["batch_norm_axis"] = devices.AXIS if model.pop("sync_batch_norm") else None
    factory = code.factory("model.name", model["name"]) if names_code(model["name"]) else None
    device = hardware.current()
    kernels = device.half_kernels if model.pop("half_precision") else device.full_kernels
    pixels: dict[str, Any] = {
        "image_size": data.image_size,
        "mean": tuple(data.mean),
        "std": tuple(data.std),
    }
    model["mirror"] = model.pop("readout") and settings.augment.flip
    rest: dict[str, Any] = {"factory": factory, "seed": settings.seed, "kernels": kernels}
    return encoder.Architecture(**model, **pixels, **rest)


def untrained(settings: Settings) -> tuple[encoder.Weights, encoder.Weights]:
    """Returns the params and stats that training starts from."""
    return encoder.build(architecture(settings), training=True)[1:3]


@functools.lru_cache(maxsize=8)
def _forward(
    a: encoder.Architecture, layer: str, mirror: bool
) -> Callable[..., Float[Array, "P b F"]]:
    apply = encoder.build(a, training=False, draw=False).apply

    streams = KERNELS[usable(a.kernels[1])].streams if a.name in VITS else 1

    @jax.jit
    def forward(weights: Any, pixels: UInt8[Array, "b S S 3"]) -> Float[Array, "b F"]:
        with jax.default_matmul_precision("highest"):
            views = jnp.concatenate([pixels, pixels[:, :, ::-1]]) if mirror else pixels
            outputs, _ = apply(weights[0], weights[1], views.astype(jnp.float32) / 255)
            if layer not in outputs:
                raise InputError(f"{a.name} has no layer {layer}; try {', '.join(outputs)}.")
            x = flatten(outputs[layer]).astype(jnp.float32)
            return x.reshape(2, len(pixels), -1).mean(0) if mirror else x

    def in_streams(weights: Any, pixels: UInt8[Array, "b S S 3"]) -> Float[Array, "b F"]:
        parts = jnp.split(pixels, math.gcd(len(pixels), streams))
        return jnp.concatenate([forward(weights, part) for part in parts])

    return devices.pmap(in_streams, concurrent=streams > 1)


@dataclasses.dataclass(frozen=True)
class Embedder:
    architecture: encoder.Architecture
    weights: tuple[encoder.Weights, encoder.Weights]  # Mapped params and stats.
    layer: str
    framing: Framing
    most: int  # Images in a global batch.
    workers: Workers
    mirror: bool = False  # Averages each image's features with its mirror image's.

    @classmethod
    def of(
        cls, settings: Settings, weights: Any, layer: str = "embedding", whole: bool = False
    ) -> "Embedder":
        """Returns an embedder. With `whole` it sees all of each picture, and not the run's crop."""
        data, most = settings.data, settings.eval.batch_size
        crop = () if whole else (data.eval_crop, data.eval_fit, data.eval_filter)
        framing, workers = Framing(data.image_size, *crop), Workers(data.workers, data.processes)
        return cls(architecture(settings), weights, layer, framing, most, workers)

    def batch_size(self, count: int) -> int:
        """Returns this host's batch for `count` images. There are only three to compile."""
        fitting = hardware.current().embedded_pixels // self.architecture.image_size**2
        if self.architecture.name in VITS:  # Then the allocator reuses its working memory.
            fitting //= 2
        most = max(min(self.most // jax.process_count(), fitting), 1)
        size = max(n for n in (1, math.isqrt(most), most) if n <= max(count, 1))
        return size + -size % jax.local_device_count()

    def forward(self, pixels: UInt8[np.ndarray, "n S S 3"]) -> Float[Array, "P b F"]:
        """Starts a batch, and does not wait for the devices."""
        forward = _forward(self.architecture, self.layer, self.mirror)
        return forward(self.weights, devices.split(pixels))

    def batches(
        self, split: Split, notes: loading.Make = lambda _: np.zeros(0, np.uint8), length: int = 0
    ) -> Iterator[tuple[loading.Loaded, Float[np.ndarray, "n F"]]]:
        """Yields this host's share of the split: what was loaded, and its features.

        `notes` makes `length` bytes of each photo while it is open. They are given as its pixels.
        """
        side, rows, framing = self.framing.size, devices.host_share(len(split)), self.framing
        shape = self.batch_size(len(rows)), side, side, 3

        def make(photo: Photo) -> UInt8[np.ndarray, "bytes"]:
            pixels = np.broadcast_to(framing(photo), shape[1:]).ravel()
            return np.concatenate([notes(photo), pixels])

        batches = loading.each(split, rows, (shape[0], length + 3 * side**2), self.workers, make)
        # np.resize fills the last batch, so that there is one shape to compile.
        started = ((x, self.forward(np.resize(x.pixels[:, length:], shape))) for x in batches)
        quiet = None if devices.is_first_host() else True
        with tqdm(desc="Embedding", total=len(rows), delay=2, leave=False, disable=quiet) as bar:
            # Looking one batch ahead lets the host decode while the devices work.
            for current, _ in itertools.pairwise(itertools.chain(started, [None])):
                assert current is not None
                loaded, values = current
                loaded = loaded._replace(pixels=loaded.pixels[:, :length].copy())
                yield loaded, devices.joined(values)[: len(loaded.valid)]
                bar.update(len(loaded.valid))

    def __call__(self, split: Split, float32_bytes: float = float("inf")) -> Features:
        """Features that would take more than `float32_bytes` are kept in bfloat16."""
        count, start = len(devices.host_share(len(split))), 0
        for loaded, values in self.batches(split):
            if not start:
                large = 4 * len(split) * values.shape[1] > float32_bytes
                every = np.empty((count, values.shape[1]), jnp.bfloat16 if large else np.float32)
                result = Features(every, np.empty(count, bool))
            rows = slice(start, start := start + len(values))
            result.values[rows], result.valid[rows] = values, loaded.valid
        return result
