"""CIFAR-10 from nothing, in under ten minutes on two CPU cores.

python main.py --config=configs/cifar10_cpu_short.py [--config.data.source=FOLDER] [--minutes=N]
"""

from ml_collections import ConfigDict

from instdisc_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("cifar10_cpu")
    # Over a few epochs, four small views teach more than a large one and three small.
    config.augment.views, config.augment.size, config.augment.small_views = 4, 16, 0
    config.augment.min_area, config.augment.max_area = 0.2, 0.6
    config.loss.temperature = 0.1
    config.optim.learning_rate = 0.015
    config.train.batch_size = 128
    config.train.epochs = 9
    return config
