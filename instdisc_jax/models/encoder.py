"""The encoder: pixels, backbone, head, unit vector; as a pure function of plain dicts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.models.layers import Layers, Unit
from instdisc_jax.models.plain import Plain
from instdisc_jax.models.resnet import RESNETS, ResNet

Weights = dict[str, Any]  # Nested dicts of arrays.
Pixels = Float[Array, "b S S C"]  # From 0 to 1. C is 3, or 1 for grey.


class Encoder(NamedTuple):
    """`apply(params, stats, pixels)` gives every layer's output by name, and the new `stats`."""

    apply: Callable[[Weights, Weights, Pixels], tuple[dict[str, Array], Weights]]
    params: Weights  # Untrained.
    stats: Weights  # BatchNorm's running statistics.
    width: int  # Of the pooled features.


def normalize(x: Float[Array, "*batch D"]) -> Float[Array, "*batch D"]:
    # Clamping the norm instead would give NaN gradients at zero.
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


class _Network(nnx.Module):
    def __init__(self, layers: Layers, model: ConfigDict):
        self.backbone = (
            ResNet(layers, model.name, model.stem == "small")
            if model.name in RESNETS
            else Plain(layers, model.name)
        )
        self.kind, width = model.head, self.backbone.width
        if self.kind == "mlp":
            self.hidden = Unit(layers, layers.linear(width, width, bias=False))
        if self.kind != "none":
            self.head = layers.linear(width, model.dim)

    def __call__(self, x: Pixels) -> dict[str, Array]:
        outputs = self.backbone(x)
        x = outputs["pooled"]
        if self.kind == "mlp":
            x = self.hidden(x)
        if self.kind != "none":
            x = self.head(x)
        return outputs | {"embedding": normalize(x.astype(jnp.float32))}


def build(config: ConfigDict, *, training: bool) -> Encoder:
    """In training, BatchNorm uses the batch, and accelerators may compute in bfloat16."""
    half = training and config.model.half_precision and not devices.on_cpu()
    layers = Layers(
        np.random.default_rng(config.seed),
        he_init=config.model.init == "he",
        dtype=jnp.bfloat16 if half else jnp.float32,
        training=training,
        synchronised=config.model.sync_batch_norm,
    )
    untrained = _Network(layers, config.model)
    graph, params, stats = nnx.split(untrained, nnx.Param, nnx.BatchStat)  # type: ignore[misc]
    own = list(params)  # A caller's `params` may hold a classifier too.
    mean, std = np.float32(config.data.mean), np.float32(config.data.std)

    def apply(params: Weights, stats: Weights, pixels: Pixels) -> tuple[dict[str, Array], Weights]:
        network = nnx.merge(graph, {name: params[name] for name in own}, stats, copy=True)
        outputs = network(((pixels - mean) / std).astype(layers.dtype))
        return outputs, nnx.to_pure_dict(nnx.state(network, nnx.BatchStat))

    return Encoder(
        apply, nnx.to_pure_dict(params), nnx.to_pure_dict(stats), untrained.backbone.width
    )
