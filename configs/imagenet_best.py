"""ResNet-50 on ImageNet with the best recipe. Untuned: its settings are a starting point.

python main.py --config=configs/imagenet_best.py
"""

from ml_collections import ConfigDict

from instdisc_jax.config import preset


def get_config() -> ConfigDict:
    config, paper = preset("auto"), preset("imagenet")
    config.data, config.eval = paper.data, paper.eval
    config.augment.views, config.augment.size = 2, 0
    config.augment.min_area, config.augment.max_area = 0.2, 1.0
    config.augment.blur_probability = 0.5
    config.augment.solarize_probability = 0.1
    config.model.name = "resnet50"
    config.model.stem = "imagenet"
    # Else the two views of an image could be matched by the statistics of their device.
    config.model.sync_batch_norm = True
    config.loss.negatives = 65_536
    config.loss.soft_weight = config.loss.ramp = 0.0
    config.optim.learning_rate = 0.002
    config.optim.weight_decay = 0.05
    config.train.batch_size = 1024
    config.train.epochs = 200
    return config
