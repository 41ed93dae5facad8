"""Backbones that learn much for their cost: nearly all their work is on small, wide maps."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from instdisc_jax.models.layers import Layers, Maps, Unit, grouped, max_pool, pool_to, ungrouped

# The stem's width, and then each stage's convolutions.
SWIFTS = {"swift": (32, (64,), (256,)), "swift_deep": (64, (128, 128), (256, 256))}

_PATCH = 4


def _whitening(channels: int) -> Float[np.ndarray, "16*C 16*C"]:
    """Returns the matrix that decorrelates the pixels and colours of a typical photo's patch."""
    places = np.indices((_PATCH, _PATCH)).reshape(2, -1)
    distance = np.hypot(*(places[:, :, None] - places[:, None]))
    colours = 0.9 + 0.1 * np.eye(3) if channels == 3 else np.eye(channels)
    values, vectors = np.linalg.eigh(np.kron(0.92**distance, colours))
    return (vectors / np.sqrt(values + 0.005) @ vectors.T).astype(np.float32)


class Swift(nnx.Module):
    def __init__(self, layers: Layers, name: str):
        self.name, self.kernels, (width, *stages) = name, layers.kernels, SWIFTS[name]
        self.stem, self.bn = layers.conv(layers.channels, width, _PATCH, 2, 1), layers.norm(width)
        for number, stage in enumerate(stages, 2):
            for depth, outputs in enumerate(stage):
                setattr(self, f"conv{number}_{depth}", Unit(layers, layers.conv(width, outputs, 3)))
                width = outputs
        self.width = width

    def _stem(self, x: Maps) -> Maps:
        """Convolves whitened patches, at no cost, by whitening the kernel instead."""
        kernel = self.stem.kernel[...]
        matrix = kernel.reshape(-1, kernel.shape[3])
        kernel = jnp.reshape(_whitening(kernel.shape[2]) @ matrix, kernel.shape)
        return self.stem(grouped(x, self.kernels), kernel)

    def __call__(self, x: Maps) -> dict[str, Array]:
        x = self.bn(max_pool(self._stem(x), 2, 0, self.kernels), relu=True)
        outputs = {"conv1": ungrouped(x)}
        for number, stage in enumerate(SWIFTS[self.name][1:], 2):
            x = max_pool(x, 2, 0, self.kernels) if number > 2 else x
            for depth in range(len(stage)):
                y = getattr(self, f"conv{number}_{depth}")(x)
                x = x + y if depth else y
            outputs[f"conv{number}"] = ungrouped(x)
        x = ungrouped(x)
        grid = pool_to(x, 2)
        inner = jnp.concatenate([grid, pool_to(outputs["conv2"], 2)], -1).reshape(len(x), -1)
        return outputs | {"grid": grid, "inner": inner, "pooled": x.mean((1, 2))}
