"""Trains your own NNX module, with dropout and no BatchNorm; stops halfway, and resumes exactly.

From the command line:

    PYTHONPATH=examples instdisc train demo --config.model.name=own_encoder:Encoder
"""

import tempfile

import jax
import numpy as np
from flax import nnx

import instdisc_jax


class Encoder(nnx.Module):
    """From normalised images [B, H, W, 3] to maps [B, h, w, F]. Pooling and the head are added."""

    def __init__(self, rngs: nnx.Rngs):
        self.first = nnx.Conv(3, 32, (4, 4), strides=4, rngs=rngs)
        self.norm = nnx.LayerNorm(32, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.second = nnx.Conv(32, 64, (2, 2), strides=2, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.second(self.dropout(nnx.gelu(self.norm(self.first(images)))))


def main(folder: str) -> None:
    config = instdisc_jax.preset("auto")
    config.data.source, config.data.image_size = "synthetic:256", 16
    config.model.name, config.model.head = "own_encoder:Encoder", "linear"
    config.train.epochs = 4
    instdisc_jax.train(config, f"{folder}/whole")
    for stop in 7, 0:
        config.train.stop_after_steps = stop
        instdisc_jax.train(config, f"{folder}/parts")

    whole, parts = (instdisc_jax.load(f"{folder}/{x}", trust_code=True) for x in ("whole", "parts"))
    images = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    np.testing.assert_array_equal(parts.bank, whole.bank)
    np.testing.assert_array_equal(parts.embed(images), whole.embed(images))
    print(f"Both runs have the same bank and embeddings after {whole.step} steps.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
