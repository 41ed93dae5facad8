"""Vision Transformers (Dosovitskiy et al., 2021), of plain NNX layers."""

from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from instdisc_jax.errors import InputError

VITS = {"vit_tiny": (192, 12), "vit_small": (384, 12), "vit_base": (768, 12)}  # Width and depth.
VITS["vit_large"] = 1024, 24

HEAD_WIDTH = 64
_INIT = nnx.initializers.truncated_normal(0.02)

Tokens = Float[Array, "b T F"]


class Block(nnx.Module):
    def __init__(self, width: int, epsilon: float, dtype: Any, rngs: nnx.Rngs):
        def linear(inputs: int, outputs: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, dtype=dtype, kernel_init=_INIT, rngs=rngs)

        self.norm1, self.norm2 = (
            nnx.LayerNorm(width, epsilon=epsilon, rngs=rngs) for _ in range(2)
        )
        self.qkv, self.proj = linear(width, 3 * width), linear(width, width)
        self.fc1, self.fc2 = linear(width, 4 * width), linear(4 * width, width)

    def __call__(self, x: Tokens) -> Tokens:
        heads = self.qkv(self.norm1(x)).reshape(*x.shape[:2], -1, HEAD_WIDTH)
        x += self.proj(jax.nn.dot_product_attention(*jnp.split(heads, 3, 2)).reshape(x.shape))
        return x + self.fc2(nnx.gelu(self.fc1(self.norm2(x)), approximate=False))


class VisionTransformer(nnx.Module):
    """Its features are the class token's. Tokens stay in float32 between blocks."""

    def __init__(
        self, name: str, image_size: int, patch: int, epsilon: float, dtype: Any, rngs: nnx.Rngs
    ):
        (self.width, depth), self.patch = VITS[name], patch
        self.side, rest = divmod(image_size, patch)
        if rest:
            raise InputError(
                f"data.image_size={image_size} must be a multiple of {name}'s {patch}."
            )
        self.embed = nnx.Linear(3 * patch**2, self.width, dtype=dtype, kernel_init=_INIT, rngs=rngs)
        # The first is the class token, which has no patch to add.
        self.positions = nnx.Param(_INIT(rngs.params(), (1 + self.side**2, self.width)))
        self.blocks = nnx.List([Block(self.width, epsilon, dtype, rngs) for _ in range(depth)])
        self.norm = nnx.LayerNorm(self.width, epsilon=epsilon, rngs=rngs)

    def __call__(self, images: Float[Array, "b S S 3"]) -> Float[Array, "b F"]:
        side, patch = self.side, self.patch
        x = images.reshape(-1, side, patch, side, 3 * patch).swapaxes(2, 3)
        x = self.embed(x.reshape(-1, side**2, 3 * patch**2))
        x = jnp.pad(x, ((0, 0), (1, 0), (0, 0))) + self.positions[...]
        for block in self.blocks:
            x = block(x)
        return self.norm(x[:, 0])


def positions_for(positions: Float[np.ndarray, "T F"], count: int) -> Float[np.ndarray, "count F"]:
    """Stretches the patches' positions to another image size, bicubically, as DINOv2 does."""
    old, new = (round((n - 1) ** 0.5) for n in (len(positions), count))
    weights = cv2.resize(np.eye(old, dtype="f4"), (old, new), interpolation=cv2.INTER_CUBIC)
    grid = positions[1:].reshape(old, old, -1)
    grid = np.einsum("ih,jw,hwf->ijf", weights, weights, grid, optimize=True)
    return np.concatenate([positions[:1], grid.reshape(new**2, -1)])
