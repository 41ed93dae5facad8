"""Aims at the paper's CIFAR-10 accuracy (80.8% kNN) in the least time. Not run on an accelerator.

python main.py --config=configs/cifar10_fast.py [--config.data.source=FOLDER]
"""

from ml_collections import ConfigDict

from instdisc_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("cifar10_best")
    config.model.name = "compact"
    config.loss.temperature = 0.15
    config.optim.learning_rate = 0.01
    config.train.epochs = 40
    return config
