"""Vision Transformers (Dosovitskiy et al., 2021), of plain NNX layers."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from instdisc_jax.errors import InputError

VITS = {"vit_tiny": (192, 12), "vit_small": (384, 12), "vit_base": (768, 12)}  # Width and depth.

_HEAD_WIDTH = 64
_INIT = nnx.initializers.truncated_normal(0.02)

Tokens = Float[Array, "b T F"]


class Block(nnx.Module):
    def __init__(self, width: int, dtype: Any, rngs: nnx.Rngs):
        def linear(inputs: int, outputs: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, dtype=dtype, kernel_init=_INIT, rngs=rngs)

        self.norm1, self.norm2 = (nnx.LayerNorm(width, rngs=rngs) for _ in range(2))
        self.qkv, self.proj = linear(width, 3 * width), linear(width, width)
        self.fc1, self.fc2 = linear(width, 4 * width), linear(4 * width, width)

    def __call__(self, x: Tokens) -> Tokens:
        heads = self.qkv(self.norm1(x)).reshape(*x.shape[:2], -1, _HEAD_WIDTH)
        x += self.proj(jax.nn.dot_product_attention(*jnp.split(heads, 3, 2)).reshape(x.shape))
        return x + self.fc2(nnx.gelu(self.fc1(self.norm2(x)), approximate=False))


class VisionTransformer(nnx.Module):
    """Its features are the class token's. Tokens stay in float32 between blocks."""

    def __init__(self, name: str, image_size: int, patch: int, dtype: Any, rngs: nnx.Rngs):
        (self.width, depth), self.patch = VITS[name], patch
        self.side, rest = divmod(image_size, patch)
        if rest:
            raise InputError(
                f"data.image_size={image_size} must be a multiple of {name}'s {patch}."
            )
        self.embed = nnx.Linear(3 * patch**2, self.width, dtype=dtype, kernel_init=_INIT, rngs=rngs)
        # The first is the class token, which has no patch to add.
        self.positions = nnx.Param(_INIT(rngs.params(), (1 + self.side**2, self.width)))
        self.blocks = nnx.List([Block(self.width, dtype, rngs) for _ in range(depth)])
        self.norm = nnx.LayerNorm(self.width, rngs=rngs)

    def __call__(self, images: Float[Array, "b S S 3"]) -> Float[Array, "b F"]:
        side, patch = self.side, self.patch
        x = images.reshape(-1, side, patch, side, 3 * patch).swapaxes(2, 3)
        x = self.embed(x.reshape(-1, side**2, 3 * patch**2))
        x = jnp.pad(x, ((0, 0), (1, 0), (0, 0))) + self.positions[...]
        for block in self.blocks:
            x = block(x)
        return self.norm(x[:, 0])
