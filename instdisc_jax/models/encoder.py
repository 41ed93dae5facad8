"""The encoder: pixels, any NNX backbone, head, unit vector; as a pure function of plain dicts."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, PRNGKeyArray

from instdisc_jax.errors import InputError
from instdisc_jax.method.arithmetic import dot, normalize
from instdisc_jax.method.augment import sides
from instdisc_jax.method.step import Weights
from instdisc_jax.models.backbones import built_in, plain_kernels
from instdisc_jax.models.kernels import usable
from instdisc_jax.models.layers import Layers, Unit

Pixels = Float[Array, "b H W C"]  # RGB or grey, from 0 to 1; or bands, as they were measured.
Outputs = dict[str, Array]  # By layer.


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The config's `model` keys, and what else the encoder depends on."""

    name: str
    stem: str
    stages: int
    patch: int
    epsilon: float
    head: str
    frozen: bool
    dim: int
    init: str
    batch_norm_axis: str | None
    factory: Callable[..., nnx.Module] | None  # Of a backbone from outside the package.
    options: tuple[tuple[str, Any], ...]  # Its keyword arguments.
    image_size: int
    aspect: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    seed: int
    mirror: bool  # Whether a read-out takes the mean of an image and its mirror image.
    kernels: tuple[str, str]  # Keys of `KERNELS`: to train, and to embed.

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of an image."""
        return *sides(self.image_size, self.aspect), len(self.mean)


class Model(NamedTuple):
    """`apply(params, stats, pixels, key)` gives every layer's output, and the new `stats`.

    The `embedding` is the `head`'s output, or the layer `inner` through a `stats["readout"]`.
    """

    apply: Callable[..., tuple[Outputs, Weights]]
    params: Weights  # Untrained.
    stats: Weights  # All other variables, such as BatchNorm's, but for random keys.
    width: int  # Of the pooled features.


def _backbone(a: Architecture, layers: Layers) -> Any:
    if a.factory:
        return a.factory(nnx.Rngs(a.seed), **dict(a.options))
    return built_in(layers, a.name, a.stem, a.shape[:2], a.patch, a.epsilon, a.stages)


def _pooled(x: Array | Outputs) -> Outputs:
    if isinstance(x, dict):
        return x
    return {"pooled": x} if x.ndim == 2 else {"features": x, "pooled": x.mean(range(1, x.ndim - 1))}


def _width(a: Architecture, backbone: Any) -> int:
    if not isinstance(backbone, nnx.Module):
        raise InputError(f"model.name={a.name} must give an nnx.Module, not {type(backbone)}.")
    x = nnx.eval_shape(lambda net: net(jnp.zeros((2, *a.shape))), backbone)
    shape: Any = getattr(x.get("pooled") if isinstance(x, dict) else x, "shape", ())
    if len(shape) < 2 or shape[0] != 2:
        raise InputError(f"model.name={a.name} must give [B, F] or [B, h, w, F], not {x}, for B=2.")
    return shape[-1]


class Adapter(nnx.Module):
    """Applies a fitted matrix, then one that starts as the identity and may be trained.

    `training.adapting` fits the first, and leaves `centre` at zero. Runs of format 2 set both.
    """

    def __init__(self, width: int, dim: int):
        self.centre = nnx.BatchStat(np.zeros(width, np.float32))
        self.whitening = nnx.BatchStat(np.eye(width, dtype=np.float32))
        self.kernel = nnx.Param(np.eye(width, dim, dtype=np.float32))

    def __call__(self, x: Float[Array, "b F"]) -> Float[Array, "b D"]:
        x = dot("bf,fg->bg", x.astype(jnp.float32) - self.centre[...], self.whitening[...])
        return dot("bg,gd->bd", x, self.kernel[...])


class _Network(nnx.Module):
    def __init__(self, a: Architecture, layers: Layers):
        self.backbone = _backbone(a, layers)
        self.width = _width(a, self.backbone) if a.factory else self.backbone.width
        self.kind = a.head
        if self.kind == "mlp":
            self.hidden = Unit(layers, layers.linear(self.width, self.width, bias=False))
        if self.kind == "adapter":
            self.head: nnx.Module = Adapter(self.width, a.dim)
        elif self.kind != "none":
            self.head = layers.linear(self.width, a.dim)

    def __call__(self, x: Pixels) -> Outputs:
        outputs = _pooled(self.backbone(x))
        x = self.hidden(outputs["pooled"]) if self.kind == "mlp" else outputs["pooled"]
        x = x if self.kind == "none" else self.head(x)
        head = normalize(x.astype(jnp.float32))
        return {"inner": outputs["pooled"]} | outputs | {"head": head, "embedding": head}


def _layers(a: Architecture, network: _Network, readout: Weights | None, pixels: Pixels) -> Outputs:
    mean, std = np.array(a.mean, "f4"), np.array(a.std, "f4")
    outputs = network((pixels - mean) / std)
    if readout:
        x = outputs["inner"].astype(jnp.float32)
        if a.mirror:
            x = (x + network((pixels[:, :, ::-1] - mean) / std)["inner"]) / 2
        outputs["embedding"] = normalize(dot("bf,fd->bd", x - readout["centre"], readout["matrix"]))
    return outputs


class Encoder(nnx.Module):
    """A run's encoder with its weights, in float32 and in evaluation mode.

    It takes images [B, H, W, C]: uint8, or floats from 0 to 1; or bands, as they were measured.
    """

    def __init__(self, a: Architecture, params: Weights, stats: Weights, bands: bool):
        self.architecture, self.bands = a, bands
        self.network = _Network(a, Layers(None, False, plain_kernels(), None, len(a.mean)))
        stored = flatten_dict(params) | flatten_dict(stats)
        for path, variable in nnx.to_flat_state(nnx.state(self.network)):
            if not isinstance(variable, nnx.RngState):
                variable.set_value(jnp.asarray(stored[tuple(map(str, path))]))
        readout = stats.get("readout", {})
        self.readout = nnx.Dict({name: nnx.Variable(jnp.asarray(x)) for name, x in readout.items()})
        self.eval()

    @property
    def backbone(self) -> nnx.Module:
        """It takes images less `data.mean`, over `data.std`."""
        return self.network.backbone

    def layers(self, images: Array) -> Outputs:
        """Returns every layer's output, by name."""
        white = 255 if images.dtype == np.uint8 and not self.bands else 1
        readout = {name: x[...] for name, x in self.readout.items()}
        pixels = jnp.asarray(images, jnp.float32) / white
        return _layers(self.architecture, self.network, readout, pixels)

    def __call__(self, images: Array) -> Float[Array, "b D"]:
        return self.layers(images)["embedding"]


def _flat(state: nnx.State) -> dict[tuple[Any, ...], Any]:
    return flatten_dict(nnx.to_pure_dict(state))


def _as_stored(flat: dict[tuple[Any, ...], Any]) -> Weights:
    """Nests the arrays under text keys, as a checkpoint has them even for places in a list."""
    return unflatten_dict({tuple(map(str, path)): x for path, x in flat.items()})


def build(a: Architecture, *, training: bool, draw: bool = True) -> Model:
    """Returns the encoder, with its untrained weights. In training, BatchNorm uses the batch.

    Without `draw`, which saves time, those weights have only the right shapes.
    """
    rng = np.random.default_rng(a.seed) if draw else None
    kernels = usable(a.kernels[0 if training else 1])
    network = _Network(a, Layers(rng, a.init == "he", kernels, a.batch_norm_axis, len(a.mean)))
    (network.train if training else network.eval)()
    if a.frozen:
        network.backbone.eval()
    graph, *parts = nnx.split(network, nnx.Param, nnx.RngKey, nnx.RngCount, ...)
    params, keys, counts, stats = map(_flat, parts)
    learned = list(params)

    def apply(
        params: Weights, old: Weights, pixels: Pixels, key: PRNGKeyArray | None = None
    ) -> tuple[Outputs, Weights]:
        if a.frozen:
            params = params | {"backbone": jax.lax.stop_gradient(params.get("backbone", {}))}
        given = flatten_dict(params) | flatten_dict(old)
        values = {path: given[tuple(map(str, path))] for path in (*learned, *stats)} | keys | counts
        if key is not None:
            for number, (path, like) in enumerate(keys.items()):
                values[path] = jax.random.split(jax.random.fold_in(key, number), like.shape)
        merged = nnx.merge(graph, unflatten_dict(values), copy=True)
        outputs = _layers(a, merged, old.get("readout"), pixels)
        values = _flat(nnx.state(merged))
        return outputs, _as_stored({path: values[path] for path in stats})

    return Model(apply, _as_stored(params), _as_stored(stats), network.width)
