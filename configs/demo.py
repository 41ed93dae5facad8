"""A tiny encoder on 5,000 Fashion-MNIST images, in about a minute on two cores.

instdisc train demo
"""

from ml_collections import ConfigDict

from instdisc_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("auto")
    config.data.source = "demo"
    config.data.image_size = 28
    config.augment.min_area = 0.7
    config.augment.gamma = 1.2
    config.augment.solarize_probability = 0.2
    config.model.name = "tiny"
    config.loss.temperature = 0.12
    config.optim.learning_rate = 0.02
    config.train.batch_size = 100
    config.train.epochs = 15
    config.eval.k = 10
    config.eval.every_epochs = 5
    config.eval.baselines = True
    return config
