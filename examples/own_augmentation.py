"""Trains with your own augmentation: python examples/own_augmentation.py runs/cutout"""

import sys

import jax
import jax.numpy as jnp
from jax import Array

import instdisc_jax


def cutout(key: Array, view: Array, share: float = 0.2) -> Array:
    """Blanks a box in one view [H, W, C]. `share` becomes the key augment.share."""
    sides = jnp.array(view.shape[:2])
    corner = jax.random.uniform(key, (2,)) * (1 - share) * sides
    places = jnp.moveaxis(jnp.indices(view.shape[:2]), 0, -1) - corner
    inside = ((places >= 0) & (places < share * sides)).all(-1, keepdims=True)
    return jnp.where(inside, 0, view)


if __name__ == "__main__":
    config = instdisc_jax.preset("demo")
    config.augment.share = 0.3
    config.model.sync_batch_norm = True  # So that the number of devices does not matter.
    config.model.readout = config.eval.baselines = False
    run = instdisc_jax.train(config, sys.argv[1], augment=cutout)
    config.train.epochs = 0
    control = instdisc_jax.train(config, f"{sys.argv[1]}-untrained", augment=cutout)
    for row in instdisc_jax.compare([run, control]):
        print(f"{row['top1']:.1f}% kNN: {row['run']}")
