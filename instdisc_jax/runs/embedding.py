"""A run's weights as a `gallery.Encoder`, with BatchNorm frozen."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xxhash
from jaxtyping import Array, Bool, Float, Num

from instdisc_jax import devices
from instdisc_jax.data.bands import Shown
from instdisc_jax.data.crops import Framing
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.errors import InputError
from instdisc_jax.gallery.encoder import EMBEDDING, Loader
from instdisc_jax.method import hardware
from instdisc_jax.models import encoder
from instdisc_jax.models.kernels import KERNELS, usable
from instdisc_jax.models.layers import pool_to
from instdisc_jax.models.vit import VITS
from instdisc_jax.runs import code
from instdisc_jax.settings.keys import Data, Settings, is_outside

_FLATTENED_WIDTH = 9216  # As many as AlexNet's conv5 has, which is where the custom comes from.
_SHOWN_DEVIATIONS = 2.5  # From a band's mean to black, and to white.


class Features(NamedTuple):
    """This host's share of a split, which on one host is all of it and a few rows of padding."""

    values: Float[np.ndarray, "n F"]
    valid: Bool[np.ndarray, " n"]  # False for padding and unreadable images.


def flatten(x: Float[Array, "b ..."]) -> Float[Array, "b F"]:
    """Returns a layer's output as vectors. Large maps are averaged down to about 9,000 numbers."""
    if x.ndim == 4:
        side = max(round((_FLATTENED_WIDTH / x.shape[3]) ** 0.5), 1)
        x = pool_to(x, side) if side**2 < x.shape[1] * x.shape[2] else x
    return x.reshape(len(x), -1)


def as_vector(layer: str) -> str:
    """Returns the name of the output that gives a layer as vectors."""
    return layer if layer in (EMBEDDING, "head", "pooled") else f"{layer}/flat"


def named_output(
    a: encoder.Architecture, layers: encoder.Outputs, name: str
) -> Float[Array, "b ..."]:
    layer, _, form = name.partition("/")
    if layer not in layers:
        raise InputError(f"{a.name} has no layer {layer}; try {', '.join(layers)}.")
    x = layers[layer]
    if form == "flat":
        x = flatten(x)
    elif form.isdecimal() and int(form) and x.ndim == 4:
        x = pool_to(x, min(int(form), max(x.shape[1:3])))
    elif form:
        raise InputError(f"{name} must be LAYER, LAYER/flat or, for a map, LAYER/SIDE.")
    return x.astype(jnp.float32)


def architecture(settings: Settings) -> encoder.Architecture:
    """Returns what the encoder depends on. Imports any backbone from outside the package."""
    model, data = dataclasses.asdict(settings.model), settings.data
    model["batch_norm_axis"] = devices.AXIS if model.pop("sync_batch_norm") else None
    del model["momentum"], model["frozen_stages"]
    factory, model["options"] = None, ()
    if is_outside(model["name"]):
        call = code.bound(settings, "model.name", {"channels": len(data.mean)})
        factory, model["options"] = call.func, tuple(call.keywords.items())
    device = hardware.current()
    kernels = device.half_kernels if model.pop("half_precision") else device.full_kernels
    pixels: dict[str, Any] = {
        "image_size": data.image_size,
        "aspect": data.aspect,
        "mean": tuple(data.mean),
        "std": tuple(data.std),
    }
    model["mirror"] = model.pop("readout") and settings.augment.flip
    rest: dict[str, Any] = {"factory": factory, "seed": settings.seed, "kernels": kernels}
    return encoder.Architecture(**model, **pixels, **rest)


def _shown(data: Data) -> tuple[Shown, ...]:
    """Returns the bands to show, if any. One band is shown in grey."""
    chosen = [min(int(n), data.channels - 1) for n in data.shown_bands if data.channels]
    reaches = [(n, _SHOWN_DEVIATIONS * data.std[n]) for n in chosen]
    return tuple((n, data.mean[n] - reach, data.mean[n] + reach) for n, reach in reaches)


def untrained(settings: Settings) -> tuple[encoder.Weights, encoder.Weights]:
    """Returns the params and stats that training starts from."""
    return encoder.build(architecture(settings), training=True)[1:3]


@functools.lru_cache(maxsize=8)
def _forward(a: encoder.Architecture, names: tuple[str, ...], mirror: bool) -> devices.Pmapped:
    apply = encoder.build(a, training=False, draw=False).apply

    streams = KERNELS[usable(a.kernels[1])].streams if a.name in VITS else 1

    @jax.jit
    def forward(weights: Any, pixels: Num[Array, "b H W C"]) -> list[Float[Array, "b ..."]]:
        with jax.default_matmul_precision("highest"):
            views = jnp.concatenate([pixels, pixels[:, :, ::-1]]) if mirror else pixels
            views = views.astype(jnp.float32) / 255 if views.dtype == np.uint8 else views
            layers, _ = apply(weights[0], weights[1], views)
            outputs = [named_output(a, layers, name) for name in names]
            return [jnp.stack(jnp.split(x, 2)).mean(0) for x in outputs] if mirror else outputs

    def in_streams(weights: Any, pixels: Num[Array, "b H W C"]) -> list[Float[Array, "b ..."]]:
        parts = [forward(weights, x) for x in jnp.split(pixels, math.gcd(len(pixels), streams))]
        return [jnp.concatenate(x) for x in zip(*parts, strict=True)]

    return devices.pmap(in_streams, concurrent=streams > 1)


@dataclasses.dataclass(frozen=True)
class Embedder:
    """An output is a LAYER as it is, LAYER/flat as vectors, or LAYER/N: a map averaged to N × N."""

    architecture: encoder.Architecture
    weights: tuple[encoder.Weights, encoder.Weights]  # Mapped params and stats.
    framing: Framing
    most: int  # Images in a global batch.
    workers: Workers
    mirror: bool = False  # Averages each image's features with its mirror image's.

    @classmethod
    def of(cls, settings: Settings, weights: Any, whole: bool = False) -> "Embedder":
        """Returns an embedder. With `whole` it sees all of each picture, and not the run's crop."""
        data, most = settings.data, settings.eval.batch_size
        crop = () if whole else (data.eval_crop, data.eval_fit, data.eval_filter)
        more: dict[str, Any] = {"aspect": data.aspect, "channels": data.channels}
        more["shown"] = _shown(data)
        framing = Framing(data.image_size, *crop, **more)
        workers = Workers(data.workers, data.processes)
        return cls(architecture(settings), weights, framing, most, workers)

    @functools.cached_property
    def fingerprint(self) -> str:
        a = self.architecture
        facts = a.name, a.mean, a.std, a.mirror, self.mirror, *a.options
        checksum = xxhash.xxh3_128(ascii(facts).encode())
        for leaf in jax.tree.leaves(devices.first(self.weights)):
            checksum.update(np.ravel(leaf).view(np.uint8).data)
        return checksum.hexdigest()

    @functools.cached_property
    def maps(self) -> dict[str, tuple[int, ...]]:
        """The height, width and channels of each layer that is a map, the shallowest first."""
        model = encoder.build(self.architecture, training=False, draw=False)
        weights = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self.weights)
        pixels, shapes = jnp.zeros((1, *self.framing.shape)), {}

        def note_shapes(weights: Any) -> None:  # What it returned would come back sorted by name.
            shapes.update({k: x.shape[1:] for k, x in model.apply(*weights, pixels)[0].items()})

        jax.eval_shape(note_shapes, weights)
        return {k: x for k, x in shapes.items() if len(x) == 3 and k not in ("grid", "inner")}

    @property
    def loader(self) -> Loader:
        return Loader(self.batch_size(self.most), self.workers)

    def batch_size(self, count: int) -> int:
        """Returns this host's batch for `count` images. There are only three to compile."""
        fitting = hardware.current().embedded_pixels // math.prod(self.architecture.shape[:2])
        if self.architecture.name in VITS:  # Then the allocator reuses its working memory.
            fitting //= 2
        most = max(min(self.most // jax.process_count(), fitting), 1)
        size = max(n for n in (1, math.isqrt(most), most) if n <= max(count, 1))
        return size + -size % jax.local_device_count()

    def __call__(
        self, pixels: Num[np.ndarray, "n H W C"], outputs: Sequence[str] = (EMBEDDING,)
    ) -> dict[str, Float[np.ndarray, "n ..."]]:
        forward = _forward(self.architecture, tuple(outputs), self.mirror)
        if self.framing.channels:  # Bytes would be taken for RGB's, and divided by 255.
            pixels = np.asarray(pixels, np.float32)
        count, started = len(pixels), []
        for start in range(0, count, size := self.batch_size(count)):
            # np.resize fills the last batch, so that there is one shape to compile.
            batch = np.resize(pixels[start : start + size], (size, *pixels.shape[1:]))
            started.append(forward(self.weights, devices.split(batch)))
        return {
            name: np.concatenate([devices.joined(x[n]) for x in started])[:count]
            for n, name in enumerate(outputs)
        }

    def features(
        self, split: Split, layer: str = EMBEDDING, float32_bytes: float = math.inf
    ) -> Features:
        """Returns a layer's vectors, and stores none. Above `float32_bytes` they are bfloat16."""
        share, start, name = devices.host_share(len(split)), 0, as_vector(layer)
        for batch in self.loader.batches(split, share, self.framing):
            values = self(batch.pixels, [name])[name]
            if not start:
                large = 4 * len(split) * values.shape[1] > float32_bytes
                every = np.empty((len(share), values.shape[1]), jnp.bfloat16 if large else "f4")
                result = Features(every, np.empty(len(share), bool))
            rows = slice(start, start := start + len(values))
            result.values[rows], result.valid[rows] = values, batch.valid
        return result
