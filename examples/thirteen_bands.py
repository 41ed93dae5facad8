"""Trains on generated tiles of 13 float bands: python examples/thirteen_bands.py runs/bands"""

import sys
from pathlib import Path

import numpy as np

import instdisc_jax


def tiles(count: int = 1500) -> dict:
    """Returns noise of 16 × 24 px in 13 units. Band 9 has furrows, whose spacing is the class."""
    rng, (y, x) = np.random.default_rng(0), np.indices((16, 24))
    labels, (angle, phase) = rng.integers(3, size=count), 2 * np.pi * rng.random((2, count, 1, 1))
    along = (y * np.cos(angle) + x * np.sin(angle)) / 2.0 ** labels[:, None, None]
    images = rng.standard_normal((count, 16, 24, 13), np.float32)
    images[..., 9] += 3 * np.sin(1.6 * along + phase)
    images = (images + 5) * np.logspace(-2, 3, 13, dtype=np.float32)
    splits = np.where(np.arange(count) % 3, "train", "test")
    return {"images": images, "labels": labels, "splits": splits}


if __name__ == "__main__":
    config = instdisc_jax.preset("demo")
    config.data.source, config.data.image_size = Path(f"{sys.argv[1]}-tiles.npz"), 16
    config.data.source.parent.mkdir(parents=True, exist_ok=True)
    np.savez(config.data.source, **tiles())
    config.model.sync_batch_norm = True  # So that the number of devices does not matter.
    config.model.readout = config.eval.baselines = False
    run = instdisc_jax.train(config, sys.argv[1])
    config.train.epochs = 0
    control = instdisc_jax.train(config, f"{sys.argv[1]}-untrained")
    for row in instdisc_jax.compare([run, control]):
        print(f"{row['top1']:.1f}% kNN: {row['run']}")
