"""Chooses what a config leaves as "auto", from the data and the hardware."""

import logging
import os
import shlex
from typing import Any

import jax
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.config import AUTO, KEYS, flatten, updated
from instdisc_jax.data import crops
from instdisc_jax.data.workers import cores
from instdisc_jax.models.resnet import RESNETS
from instdisc_jax.models.swift import SWIFTS
from instdisc_jax.models.vit import VITS

log = logging.getLogger(__name__)

SUGGESTED = "hf:facebook/dinov2-small"

# Rough forward costs of a pixel, relative to `tiny`; a small stem multiplies it by 16.
_COST = {"tiny": 1, "swift": 1.25, "swift_deep": 8, "compact": 50}
_COST |= {"resnet18": 12, "resnet34": 24, "resnet50": 30, "resnet101": 55, "resnet152": 80}
_COST |= {"alexnet": 5, "vgg16": 100, "vit_tiny": 8, "vit_small": 30, "vit_base": 115}
_COST |= {"vit_large": 400}
# Cost-weighted pixels to train on: a few minutes' worth for each, give or take.
_CORE_BUDGET, _ACCELERATOR_BUDGET = 3.0e8, 2.0e12
_EPOCHS = (5, 400)
# Soft targets trust the bank. With fewer epochs its rows are too stale, and they do harm.
_SOFT_EPOCHS, _SOFT_WEIGHT = 25, 5.0
_DECAY, _LONG_DECAY = 0.1, 0.3  # The second was tried only with swift.
BY_EPOCHS = "loss.soft_weight", "loss.ramp", "optim.weight_decay"
_FEW = 20_000  # Pictures.
_ADAPTING_VIEWS, _ADAPTING_EPOCHS = 6000, 3  # A head has learned what it can from so many.


def has_stem(model: str) -> bool:
    return model in RESNETS or model in VITS


def _sizes(num_instances: int, short_side: int) -> tuple[int, str]:
    """The image size and the encoder."""
    if devices.on_cpu():
        return (32 if short_side < 64 or num_instances > 5000 else 64), "swift"
    if short_side < 96:
        return (32 if short_side < 64 else 64), "compact"
    if num_instances < 100_000 or short_side < 224:
        return (96 if short_side < 128 else 128), "resnet18"
    return 224, "resnet50"


def _epochs(config: ConfigDict, num_instances: int) -> int:
    if config.model.frozen:
        return min(-(-_ADAPTING_VIEWS // num_instances), _ADAPTING_EPOCHS)
    name, budget = config.model.name, _ACCELERATOR_BUDGET * jax.device_count()
    if devices.on_cpu():  # XLA gains little from more cores than these.
        budget = _CORE_BUDGET * min(cores(), 8)
    cost = _COST.get(name, _COST["resnet18"])  # For outside code, a guess.
    cost *= 16 if has_stem(name) and config.model.stem == "small" else 1
    cost *= (
        num_instances * config.augment.views * (config.augment.size or config.data.image_size) ** 2
    )
    return min(max(round(budget / cost), _EPOCHS[0]), _EPOCHS[1])


def resolve(config: ConfigDict, num_instances: int, short_side: int) -> ConfigDict:
    """`short_side` is the images' typical one."""

    def choose(key: str, value: Any) -> None:
        nonlocal config
        if config[key] == AUTO:
            config = updated(config, {key: value})

    image_size, model = _sizes(num_instances, short_side)
    choose("data.image_size", image_size)
    choose("model.name", model)
    for key in "data.eval_crop", "data.eval_fit", "data.eval_filter":
        choose(key, KEYS[key].default)
    choose("augment.views", 2 if config.loss.batch_weight else 1)
    choose("model.stem", "small" if config.data.image_size <= 64 else "imagenet")
    choose("data.stored_size", crops.stored_size(config.data.image_size, short_side))
    small_views = config.model.name in (*SWIFTS, "compact") and config.data.image_size >= 28
    choose("augment.size", config.data.image_size * 3 // 4 if small_views else 0)
    largest = 128 if devices.on_cpu() else 256
    if devices.on_cpu() and config.model.name not in ("tiny", *SWIFTS):
        largest = 32  # For memory.
    largest = 64 if config.model.frozen else largest
    choose("train.batch_size", devices.round_up(max(min(largest, num_instances // 4), 8)))
    choose("train.epochs", _epochs(config, num_instances))
    choose("optim.learning_rate", 0.001 if config.init else 0.01)  # Gently with trained weights.
    return for_epochs(config)


def for_epochs(config: ConfigDict) -> ConfigDict:
    """The choices that follow from the number of epochs."""
    loss = config.loss
    ours = loss.name == "infonce" and loss.bank_weight and loss.batch_weight and not config.init
    long = ours and config.train.epochs >= _SOFT_EPOCHS
    weight = _SOFT_WEIGHT if long else 0.0
    weight = weight if loss.soft_weight == AUTO else loss.soft_weight
    decay = _LONG_DECAY if long and config.model.name == "swift" else _DECAY
    chosen = dict(zip(BY_EPOCHS, (weight, float(weight > 0), decay), strict=True))
    return updated(config, {key: x for key, x in chosen.items() if config[key] == AUTO})


def suggest_pretrained(given: ConfigDict, num_instances: int) -> None:
    own = os.path.isabs(given.data.source)
    if own and given.model.name == AUTO and not given.init and num_instances < _FEW:
        log.info(
            f"{num_instances} pictures are few to learn from nothing. A pretrained start should do "
            f"better: instdisc train {shlex.quote(given.data.source)} --init={SUGGESTED}"
        )


def announce(given: ConfigDict, config: ConfigDict) -> None:
    chosen = {key: config[key] for key, value in flatten(given).items() if value == AUTO}
    chosen = {key: value for key, value in chosen.items() if value}
    chosen.pop("data.stored_size", None)
    chosen.pop("data.processes", None)  # Chosen on each machine anew.
    if config.train.minutes:
        chosen = {k: x for k, x in chosen.items() if k not in ("train.epochs", *BY_EPOCHS)}
    if not has_stem(config.model.name):
        chosen.pop("model.stem", None)
    if chosen:
        log.info("Chose %s.", ", ".join(f"{key}={value}" for key, value in chosen.items()))
