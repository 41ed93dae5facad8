"""Vision Transformers (Dosovitskiy et al., 2021)."""

import math

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from instdisc_jax.errors import InputError
from instdisc_jax.models.kernels import KERNELS
from instdisc_jax.models.layers import Layers, Linear

VITS = {"vit_tiny": (192, 12), "vit_small": (384, 12), "vit_base": (768, 12)}  # Width and depth.
VITS["vit_large"] = 1024, 24

HEAD_WIDTH = 64

Tokens = Float[Array, "b T F"]


def _linear(layers: Layers, inputs: int, outputs: int) -> Linear:
    return Linear(
        layers.normal(0.02, inputs, outputs), np.zeros(outputs, np.float32), layers.kernels
    )


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float):
        self.scale = nnx.Param(np.ones(width, np.float32))
        self.bias, self.epsilon = nnx.Param(np.zeros(width, np.float32)), epsilon

    def __call__(self, x: Tokens) -> Tokens:
        x = x - x.mean(-1, keepdims=True)
        gain = jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.epsilon)
        return x * gain * self.scale[...] + self.bias[...]


class Block(nnx.Module):
    def __init__(self, layers: Layers, width: int, epsilon: float):
        self.norm1, self.norm2 = LayerNorm(width, epsilon), LayerNorm(width, epsilon)
        self.qkv, self.proj = _linear(layers, width, 3 * width), _linear(layers, width, width)
        self.fc1, self.fc2 = _linear(layers, width, 4 * width), _linear(layers, 4 * width, width)
        self.kernels = layers.kernels

    def __call__(self, x: Tokens, wanted: int) -> Tokens:
        """Returns the outputs for the first `wanted` tokens."""
        heads = self.qkv(self.norm1(x)).reshape(*x.shape[:2], -1, HEAD_WIDTH)
        (query, key, value), x = jnp.split(heads, 3, 2), x[:, :wanted]
        mixed = KERNELS[self.kernels].attention(query[:, :wanted], key, value)
        x += self.proj(mixed.reshape(x.shape))
        return x + self.fc2(self.fc1(self.norm2(x), gelu=True))


class VisionTransformer(nnx.Module):
    """Its features are the class token's. Tokens stay in float32 between blocks."""

    def __init__(
        self, layers: Layers, name: str, size: tuple[int, int], patch: int, epsilon: float
    ):
        (self.width, depth), self.patch = VITS[name], patch
        (height, width), self.grid = size, (size[0] // patch, size[1] // patch)
        if height % patch or width % patch:
            wide = f", and its width of {width}," if width != height else ""
            raise InputError(
                f"data.image_size={height}{wide} must be a multiple of {name}'s {patch}."
            )
        self.embed = _linear(layers, layers.channels * patch**2, self.width)
        # The first is the class token, which has no patch to add.
        self.positions = nnx.Param(layers.normal(0.02, 1 + math.prod(self.grid), self.width))
        self.blocks = nnx.List([Block(layers, self.width, epsilon) for _ in range(depth)])
        self.norm = LayerNorm(self.width, epsilon)

    def __call__(self, images: Float[Array, "b H W C"]) -> dict[str, Array]:
        """Returns `pooled`, and the patch tokens after each block as maps: `block1` and so on."""
        (rows, columns), patch, channels = self.grid, self.patch, images.shape[-1]
        x = images.reshape(-1, rows, patch, columns, channels * patch).swapaxes(2, 3)
        x = self.embed(x.reshape(-1, rows * columns, channels * patch**2))
        x = jnp.pad(x, ((0, 0), (1, 0), (0, 0))) + self.positions[...]
        outputs = {}
        for number, block in enumerate(self.blocks, 1):
            before, x = x, block(x, x.shape[1])
            outputs[f"block{number}"] = x[:, 1:].reshape(-1, rows, columns, self.width)
        # XLA drops what is not used, so alone this spares the last block's work on the patches.
        return outputs | {"pooled": self.norm(block(before, 1)[:, 0])}


def positions_for(positions: Float[np.ndarray, "T F"], count: int) -> Float[np.ndarray, "count F"]:
    """Stretches the patches' positions to another image size, bicubically, as DINOv2 does."""
    old, new = (round((n - 1) ** 0.5) for n in (len(positions), count))
    weights = cv2.resize(np.eye(old, dtype="f4"), (old, new), interpolation=cv2.INTER_CUBIC)
    grid = positions[1:].reshape(old, old, -1)
    grid = np.einsum("ih,jw,hwf->ijf", weights, weights, grid, optimize=True)
    return np.concatenate([positions[:1], grid.reshape(new**2, -1)])
