"""The paper's ResNet-18 on ImageNet. Its figure: 41.0% kNN. Not run in full here.

python main.py --config=configs/imagenet_resnet18.py
"""

from ml_collections import ConfigDict

from instdisc_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("imagenet")
    config.model.name = "resnet18"
    return config
