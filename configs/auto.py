"""The best recipe, for any folder of pictures; sizes are chosen for the data and the hardware.

instdisc train FOLDER
"""

from ml_collections import ConfigDict

from instdisc_jax.config import AUTO, defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.image_size = config.model.name = config.model.stem = AUTO
    config.train.batch_size = config.train.epochs = AUTO
    # Several views: one view leads in short runs on few images, but falls behind on more.
    config.augment.views = config.augment.size = AUTO
    config.augment.min_area = config.augment.max_area = AUTO
    # Soft targets gain nothing, so a new run has none. A run that was begun with them keeps them.
    config.model.readout = config.loss.soft_weight = config.loss.ramp = AUTO
    config.data.eval_crop, config.data.eval_fit = 1.0, AUTO
    config.augment.hue_ratio = 0.25
    config.augment.color_probability = 0.8
    config.augment.grey_first = False
    config.augment.gamma = 0.5
    config.model.head = "mlp"
    config.model.init = "pytorch"
    config.loss.name = "infonce"
    config.loss.temperature = 0.1
    config.loss.negatives = 1024
    config.loss.shared_negatives = True
    config.loss.bank_weight = config.loss.batch_weight = AUTO  # 0.5 and 1; your own loss is alone.
    config.optim.name = "muon"
    config.optim.learning_rate = config.optim.weight_decay = AUTO
    config.optim.schedule = "linear"
    config.optim.warmup = 0.02
    config.eval.k = 20
    config.eval.temperature = 0.1
    return config
