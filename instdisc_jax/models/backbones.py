"""The built-in backbones, by name."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from instdisc_jax.errors import InputError
from instdisc_jax.method import hardware
from instdisc_jax.models.layers import Layers
from instdisc_jax.models.plain import PLANS, Plain
from instdisc_jax.models.resnet import RESNETS, ResNet
from instdisc_jax.models.swift import SWIFTS, Swift
from instdisc_jax.models.vit import VITS, VisionTransformer

NAMES = (*PLANS, *SWIFTS, *RESNETS, *VITS)


def plain_kernels() -> str:
    """Returns the float32 kernels that are JAX's operations alone, so that any transform works."""
    return hardware.current().full_kernels[0]


def built_in(
    layers: Layers,
    name: str,
    stem: str,
    size: tuple[int, int],
    patch: int,
    epsilon: float,
    stages: int = 4,
) -> nnx.Module:
    small = stem == "small"
    if name in VITS:
        return VisionTransformer(layers, name, size, patch or (4 if small else 16), epsilon)
    if name in SWIFTS:
        return Swift(layers, name)
    return ResNet(layers, name, small, stages) if name in RESNETS else Plain(layers, name)


def backbone(
    name: str,
    seed: int = 0,
    *,
    channels: int = 3,
    stem: str = "imagenet",
    size: tuple[int, int] = (224, 224),
    patch: int = 0,
) -> nnx.Module:
    """Returns an untrained backbone in training mode. Only a ViT depends on `size` and `patch`.

    It takes normalised images [B, H, W, C], and gives a dict of layers: `pooled` is [B, `width`].
    """
    if name not in NAMES or stem not in ("imagenet", "small"):
        raise InputError(
            f"There is no {name} with the stem {stem}; the names are {', '.join(NAMES)}, and the "
            "stems imagenet and small."
        )
    layers = Layers(np.random.default_rng(seed), True, plain_kernels(), None, channels)
    module = built_in(layers, name, stem, size, patch, 1e-6)
    nnx.update(module, jax.tree.map(jnp.asarray, nnx.state(module)))
    return module
