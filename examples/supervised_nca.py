"""Scalable NCA (Wu, Efros and Yu, 2018): python examples/supervised_nca.py runs/nca"""

import sys

import jax.numpy as jnp
from jax import Array, nn

import instdisc_jax
from instdisc_jax.method import Bank, Loss, losses


def nca(temperature: float, negatives: int, labels: Array, margin: float = 0.1) -> Loss:
    """`labels` has each row's class. `margin` becomes the key loss.margin."""

    def each(key: Array, features: Array, index: Array, bank: Bank) -> Array:
        drawn = bank.draw(key, negatives)
        same, own = labels[drawn] == labels[index, None], drawn == index[:, None]
        scores = (features @ bank.sample(key, negatives).T - margin * same) / temperature
        chances = nn.softmax(jnp.where(own, -1e9, scores))  # Of choosing each row as a neighbour.
        return -jnp.log((chances * same).sum(-1) + 1e-9) * (labels[index] >= 0)

    return losses.stateless(each)


if __name__ == "__main__":
    config = instdisc_jax.preset("demo")
    config.loss.margin = 0.05
    config.model.sync_batch_norm = True  # So that the number of devices does not matter.
    config.model.readout = config.eval.baselines = False
    run = instdisc_jax.train(config, sys.argv[1], loss=nca)
    config.train.epochs = 0
    control = instdisc_jax.train(config, f"{sys.argv[1]}-untrained", loss=nca)
    for row in instdisc_jax.compare([run, control]):
        print(f"{row['top1']:.1f}% kNN: {row['run']}")
