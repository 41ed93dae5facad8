"""CIFAR-10 from nothing, in under an hour on two CPU cores.

python main.py --config=configs/cifar10_cpu.py [--config.data.source=FOLDER] [--minutes=N]
"""

from ml_collections import ConfigDict

from instdisc_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("auto")
    config.data = preset("cifar10").data
    config.data.eval_fit = "whole"  # As the gallery does, whose embeddings `eval` then reuses.
    config.augment.views, config.augment.size = 1, 24
    config.augment.min_area, config.augment.max_area = 0.35, 1.0
    config.augment.small_views, config.augment.small_area = 3, (0.15, 0.5)
    config.augment.gamma = 0.0
    config.model.name = "swift_deep"
    config.loss.temperature = 0.15
    config.loss.soft_weight, config.loss.ramp = 0.0, 1.0
    config.optim.learning_rate = 0.012
    config.optim.weight_decay = 0.1
    config.train.batch_size = 256
    config.train.epochs = 46
    config.eval.k = 200
    config.eval.temperature = 0.07
    config.eval.every_epochs = 20
    return config
