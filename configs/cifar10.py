"""The paper's ResNet-18 on CIFAR-10. Its figure: 80.4% kNN. Not run in full here.

python main.py --config=configs/cifar10.py [--config.data.source=FOLDER]
"""

from ml_collections import ConfigDict

from instdisc_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.source = "tfds:cifar10"
    config.data.image_size = 32
    config.data.eval_crop = 1.0
    config.data.mean = (0.4914, 0.4822, 0.4465)
    config.data.std = (0.2023, 0.1994, 0.2010)
    config.augment.flip = False
    config.augment.grey_first = False
    config.model.name = "resnet18"
    config.model.stem = "small"
    config.model.init = "pytorch"
    config.loss.temperature = 0.1
    config.loss.z_momentum = 1.0
    config.optim.weight_decay = 5e-4
    config.train.batch_size = 128
    config.eval.temperature = 0.1
    return config
