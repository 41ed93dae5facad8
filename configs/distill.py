"""A small, quick encoder learns to give a teacher's embeddings, which fill the bank.

instdisc train FOLDER --teacher=hf:facebook/dinov2-small
"""

from ml_collections import ConfigDict

from instdisc_jax.config import AUTO, preset


def get_config() -> ConfigDict:
    config = preset("auto")
    config.data.fraction = config.model.dim = AUTO
    config.data.image_size = 64
    config.data.eval_fit = "whole"
    # A row describes the whole picture, so views stay close to that. A resized crop would also be
    # less sharp than what the student later embeds, which costs accuracy.
    config.augment.views, config.augment.size = 1, 0
    config.augment.min_area = config.augment.max_area = 1.0
    config.augment.shift = 0.05
    config.augment.color_strength = config.augment.grey_probability = config.augment.gamma = 0.0
    config.augment.mixup = 0.5
    # A ResNet's last stage has three quarters of its weights, and little to see at this size.
    config.model.stages = 3
    config.model.head = "linear"
    config.model.readout = False  # It would leave the teacher's space.
    config.bank.momentum = 1.0
    config.loss.name = "proximal"
    config.loss.bank_weight, config.loss.batch_weight = 1.0, 0.0
    config.loss.soft_weight = config.loss.ramp = 0.0
    config.optim.weight_decay = 0.05
    config.optim.warmup = 0.05
    config.eval.every_epochs = 20
    return config
