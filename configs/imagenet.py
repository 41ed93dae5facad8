"""The paper's ResNet-50 on ImageNet. Its figures: 54.0% linear, 46.8% kNN. Not run in full here.

python main.py --config=configs/imagenet.py
"""

from ml_collections import ConfigDict

from instdisc_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.loss.z_momentum = 1.0
    return config
