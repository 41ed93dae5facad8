"""MoCo (He et al., 2020), with the bank for its queue: python examples/moco.py runs/moco"""

import sys

import jax.numpy as jnp
from jax import Array, nn

import instdisc_jax
from instdisc_jax.method import Bank, Loss, losses


def moco(temperature: float, negatives: int) -> Loss:
    def each(key: Array, features: Array, index: Array, bank: Bank) -> Array:
        queries, keys = features[:-1] / temperature, features[-1]
        positive, negative = (queries * keys).sum(-1), queries @ bank.sample(key, negatives).T
        own = bank.draw(key, negatives) == index[:, None]  # An image's old key is no negative.
        return jnp.logaddexp(positive, nn.logsumexp(negative, -1, where=~own)) - positive

    return losses.stateless(each)


if __name__ == "__main__":
    config = instdisc_jax.preset("demo")
    config.model.momentum = 0.95  # An average of the weights gives the keys,
    config.bank.momentum = 0.0  # which replace their images' rows.
    config.model.sync_batch_norm = True  # So that the number of devices does not matter.
    config.model.readout = config.eval.baselines = False
    run = instdisc_jax.train(config, sys.argv[1], loss=moco)
    config.train.epochs = 0
    control = instdisc_jax.train(config, f"{sys.argv[1]}-untrained", loss=moco)
    for row in instdisc_jax.compare([run, control]):
        print(f"{row['top1']:.1f}% kNN: {row['run']}")
