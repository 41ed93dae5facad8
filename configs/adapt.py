"""Adapts a pretrained encoder to your pictures, in one pass. A head is fitted to its features.

instdisc train FOLDER --init=hf:facebook/dinov2-small
"""

from ml_collections import ConfigDict

from instdisc_jax.config import AUTO, preset


def get_config() -> ConfigDict:
    config = preset("auto")
    config.data.eval_crop = config.data.eval_fit = config.data.eval_filter = AUTO
    config.model.dim = AUTO
    config.model.head = "adapter"
    config.model.frozen = True
    # The rest counts only if train.epochs is given: the head then learns against the bank.
    config.augment.size = 0
    config.augment.gamma = 0.0
    config.loss.temperature = 0.05
    config.loss.bank_weight = 1.0
    config.loss.batch_weight = 0.0
    config.bank.momentum = 0.9
    config.optim.name = "sgd"
    config.optim.learning_rate = 0.05
    config.optim.weight_decay = 0.0
    config.eval.every_epochs = 0
    return config
