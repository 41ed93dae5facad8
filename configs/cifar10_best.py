"""The paper's ResNet-18 and 200 epochs, with the best recipe. Not run on an accelerator.

python main.py --config=configs/cifar10_best.py [--config.data.source=FOLDER]
"""

from ml_collections import ConfigDict

from instdisc_jax.config import preset


def get_config() -> ConfigDict:
    config, paper = preset("auto"), preset("cifar10")
    config.data = paper.data
    config.augment.views, config.augment.size = 2, 0
    config.augment.min_area, config.augment.max_area = 0.2, 1.0
    config.model.name = "resnet18"
    config.model.stem = "small"
    config.loss.temperature = 0.2
    config.loss.negatives = 4096
    config.loss.soft_weight = config.loss.ramp = 0.0
    config.optim.learning_rate = 0.004
    config.optim.weight_decay = 0.1
    config.train.batch_size = 512
    config.train.epochs = 200
    config.eval.k = 200
    config.eval.batch_size = 1000
    config.eval.every_epochs = 20
    return config
