"""Every setting with its default; presets, overrides and checks. Defaults are the paper's."""

import ast
import difflib
import math
import os
import re
import runpy
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ml_collections import ConfigDict

from instdisc_jax.errors import InputError

AUTO = "auto"
HUB = "hf:"  # Before the name of a model on the Hugging Face Hub.
Settings: TypeAlias = ConfigDict | Mapping[str, Any]


class Allowed(NamedTuple):
    words: str
    holds: Callable[[Any], bool]


def names_code(name: Any) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", str(name)))


def _one_of(*choices: Any, code: bool = False) -> Allowed:
    words = f"one of {', '.join(map(str, choices))}" + ", or package.module:factory" * code
    return Allowed(words, lambda x: x in choices or code and names_code(x))


_ANY = Allowed("", lambda _: True)
_NOT_NEGATIVE = Allowed("0 or more", lambda x: x >= 0)
_POSITIVE = Allowed("above 0", lambda x: x > 0)
_SHARE = Allowed("from 0 to 1", lambda x: 0 <= x <= 1)
_PART = Allowed("above 0 and at most 1", lambda x: 0 < x <= 1)
_WORKERS = Allowed("from 0 to 4096", lambda x: 0 <= x <= 4096)
_MODELS = """tiny swift swift_deep compact resnet18 resnet34 resnet50 resnet101 resnet152 alexnet
vgg16 vit_tiny vit_small vit_base vit_large"""


class Key(NamedTuple):
    default: Any
    allowed: Allowed
    meaning: str
    auto: bool = False  # It may be "auto", to be chosen for the data and the hardware.
    free: bool = False  # It may change when a run resumes.
    later: bool = False  # Runs of format 1 lack it, and behaved as its default does.


# fmt: off
KEYS = {
    "seed": Key(0, Allowed("from 0 to below 2**31", lambda x: 0 <= x < 2**31),
        "Of the weights, the bank, the order of images and every draw"),
    "init": Key("", _ANY, "A run, a model's folder or hf:OWNER/NAME to start from"),
    "data.source": Key("tfds:imagenet2012", _ANY,
        "A SOURCE. It may move, but must hold the same images", free=True),
    "data.tfds_dir": Key("", _ANY, "Where tfds:NAME lies; empty for TFDS's default", free=True),
    "data.fraction": Key(1.0, _PART, "Train on this share of the images, drawn by the seed"),
    "data.image_size": Key(224, Allowed("from 8 to 2048", lambda x: 8 <= x <= 2048),
        "The side that the encoder sees", auto=True),
    "data.stored_size": Key(AUTO, _NOT_NEGATIVE,
        "The device crops from central squares of this side; with 0, the host crops", auto=True),
    "data.eval_crop": Key(0.875, _PART, "Share of the short side that eval keeps", auto=True),
    "data.eval_fit": Key("floor", _one_of("floor", "round", "whole"),
        "How that crop's odd margin is halved; or no crop, but a squash", auto=True, later=True),
    "data.eval_filter": Key("area", _one_of("area", "bilinear", "bicubic"),
        "Of that resize; Pillow's, as pretrained models expect, or area", auto=True, later=True),
    "data.white_level": Key(0.0, _NOT_NEGATIVE,
        "White in files of more than 8 bits, such as 4095; 0 for their whole range", later=True),
    "data.mean": Key((0.485, 0.456, 0.406), Allowed("three numbers", lambda x: len(x) == 3),
        "Subtracted from red, green and blue, which run from 0 to 1"),
    "data.std": Key((0.229, 0.224, 0.225),
        Allowed("three numbers above 0", lambda x: len(x) == 3 and min(x) > 0), "Their divisors"),
    "data.workers": Key(0, _WORKERS, "Decoding threads; 0 to follow the cores", free=True),
    "data.processes": Key(AUTO, _WORKERS,
        "Spread those threads over so many processes; 0 for none", auto=True, free=True),
    "data.cache_dir": Key("", _ANY, "A local folder for small copies of large photos", free=True),
    "augment.views": Key(1, _one_of(1, 2), "Of each image in a step", auto=True),
    "augment.size": Key(0, Allowed("0, or from 8 to 2048", lambda x: x == 0 or 8 <= x <= 2048),
        "The side of the views; 0 for data.image_size", auto=True, later=True),
    "augment.min_area": Key(0.2, _PART, "The least share of the area in a crop"),
    "augment.flip": Key(True, _ANY, "Mirror half of the views"),
    "augment.rotation": Key(0.0, _NOT_NEGATIVE, "Up to so many degrees either way"),
    "augment.color_strength": Key(0.4, _SHARE, "Of brightness, contrast and saturation jitter"),
    "augment.hue_ratio": Key(1.0, _SHARE, "The hue turns by up to this × color_strength turns"),
    "augment.color_probability": Key(1.0, _SHARE, "Of the colour jitter"),
    "augment.grey_probability": Key(0.2, _SHARE, "Of turning a view grey"),
    "augment.grey_first": Key(True, _ANY, "Before the colour jitter, or after it"),
    "augment.gamma": Key(0.0, _NOT_NEGATIVE, "Pixels are raised to a power within exp(±gamma)"),
    "augment.blur_probability": Key(0.0, _SHARE, "Of a Gaussian blur"),
    "augment.solarize_probability": Key(0.0, _SHARE, "Of inverting the bright pixels"),
    "model.name": Key("resnet50", _one_of(*_MODELS.split(), code=True),
        "The backbone. The first three suit a CPU, and compact small images", auto=True),
    "model.stem": Key("imagenet", _one_of("imagenet", "small"),
        "A ResNet's 7 × 7 and max-pool, or 3 × 3; a ViT's patches of 16 px, or 4", auto=True),
    "model.patch": Key(0, _NOT_NEGATIVE, "Of a ViT, in pixels; 0 to follow the stem", later=True),
    "model.epsilon": Key(1e-6, _POSITIVE, "Of a ViT's LayerNorm", later=True),
    "model.head": Key("linear", _one_of("linear", "mlp", "adapter", "none"),
        "adapter whitens a pretrained backbone's features; none is for imported weights"),
    "model.frozen": Key(False, _ANY, "The backbone does not learn", later=True),
    "model.dim": Key(128, _POSITIVE, "Numbers in an embedding", auto=True),
    "model.init": Key("he", _one_of("he", "pytorch"), "Of the built-in convolutions"),
    "model.sync_batch_norm": Key(False, _ANY, "Built-in BatchNorm uses the global batch"),
    "model.half_precision": Key(True, _ANY, "Built-in layers train in bfloat16 on accelerators"),
    "loss.name": Key("nce", _one_of("nce", "infonce", "softmax", "parametric", code=True),
        "The bank term"),
    "loss.temperature": Key(0.07, _POSITIVE, "τ"),
    "loss.negatives": Key(4096, _POSITIVE, "Rows drawn for nce and infonce"),
    "loss.shared_negatives": Key(False, _ANY, "One draw for the batch, or one for each image"),
    "loss.z_momentum": Key(0.9, _SHARE, "Of NCE's running Z; 1 freezes it, as in the paper"),
    "loss.proximal": Key(0.0, _NOT_NEGATIVE, "The weight of the squared distance from the row"),
    "loss.bank_weight": Key(1.0, _NOT_NEGATIVE, "Of the bank term"),
    "loss.batch_weight": Key(0.0, _NOT_NEGATIVE, "Of InfoNCE between the two views of the batch"),
    "loss.relatives": Key(0, _NOT_NEGATIVE, "Drop so many negatives, the nearest to the own row"),
    "loss.soft_weight": Key(0.0, _NOT_NEGATIVE,
        "Of soft targets over drawn rows", auto=True, later=True),
    "loss.soft_temperature": Key(0.05, _POSITIVE, "Of those targets; keep it below τ", later=True),
    "loss.ramp": Key(0.0, _SHARE,
        "The share of the run over which bank terms gain weight", auto=True, later=True),
    "bank.momentum": Key(0.5, _SHARE, "A row's share of its old self"),
    "bank.dtype": Key("float32", _one_of("float32", "bfloat16"), "Of the rows as they are held"),
    "optim.name": Key("sgd", _one_of("sgd", "muon"), "With muon, Adam takes biases and scales"),
    "optim.learning_rate": Key(0.03, _POSITIVE, "At its highest", auto=True),
    "optim.sgd_momentum": Key(0.9, _SHARE, "Of SGD or Muon"),
    "optim.weight_decay": Key(1e-4, _NOT_NEGATIVE, "SGD decays all weights, and Muon the matrices",
        auto=True),
    "optim.schedule": Key("step", _one_of("step", "cosine", "linear"), "How the rate falls"),
    "optim.milestones": Key((0.6, 0.8), _ANY, "Rising shares of the run where step divides by 10"),
    "optim.warmup": Key(0.0, _SHARE, "A share of the run"),
    "train.batch_size": Key(256, _POSITIVE,
        "Global. Images that do not fill a batch wait for another epoch", auto=True),
    "train.epochs": Key(200, _POSITIVE, "The schedule is laid out over them", auto=True),
    "train.minutes": Key(0.0, _NOT_NEGATIVE,
        "A new run takes as many epochs as fit; 0 for no budget", later=True),
    "train.stop_after_steps": Key(0, _NOT_NEGATIVE,
        "Save and exit there, with the schedule unchanged; 0 for never", free=True),
    "eval.k": Key(200, _POSITIVE, "kNN's neighbours", free=True),
    "eval.temperature": Key(0.07, _POSITIVE, "Of their votes", free=True),
    "eval.batch_size": Key(256, _POSITIVE, "The most images embedded at a time", free=True),
    "eval.every_epochs": Key(5, _NOT_NEGATIVE, "kNN against the bank; 0 for never", free=True),
    "eval.baselines": Key(False, _ANY, "End by comparing with untrained and raw pixels", free=True),
    "log.every_steps": Key(50, _POSITIVE, "Between records", free=True),
    "log.profile_step": Key(0, _NOT_NEGATIVE, "Host 0 traces the next five steps", free=True),
    "checkpoint.every_steps": Key(5000, _POSITIVE, "Save after so many steps", free=True),
    "checkpoint.every_minutes": Key(10.0, _POSITIVE, "Or minutes, if sooner", free=True),
    "checkpoint.keep": Key(2, _POSITIVE, "How many of the newest stay", free=True),
}
# fmt: on


def defaults() -> ConfigDict:
    return updated({}, {})


def flatten(config: Settings, prefix: str = "") -> dict[str, Any]:
    """Values by dotted key, with sequences as tuples whatever they came as."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            flat[prefix + key] = tuple(value) if isinstance(value, list) else value
    return flat


def _default(key: str) -> Any:
    if key not in KEYS:
        close = difflib.get_close_matches(key, KEYS, n=1, cutoff=0)[0]
        raise InputError(f"{key} is not a config key; did you mean {close}?")
    return 0 if KEYS[key].default == AUTO else KEYS[key].default


def updated(config: Settings, changes: Settings) -> ConfigDict:
    """A copy with `changes`, which may be nested or have dotted keys, and defaults for the rest."""
    # `validate` checks types instead, since some keys take a number or "auto".
    result, values = ConfigDict(type_safe=False), {k: x.default for k, x in KEYS.items()}
    for key, value in [*values.items(), *(flatten(config) | flatten(changes)).items()]:
        _default(key)
        section, _, name = key.rpartition(".")
        if section and section not in result:
            result[section] = ConfigDict(type_safe=False)
        (result[section] if section else result)[name] = value
    return result.lock()


def parse(key: str, text: str) -> Any:
    """The value of `--config.KEY=TEXT`."""
    if isinstance(_default(key), str):
        return text
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text  # "auto", or something for `validate` to refuse.


def preset(name: str | os.PathLike[str]) -> ConfigDict:
    """The config of a preset, such as "cifar10", or of a Python file with a `get_config()`."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    presets = {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}
    path = presets.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"{name} is neither a file nor a preset; try {', '.join(presets)}.")
    try:
        return updated(defaults(), runpy.run_path(str(path))["get_config"]())
    except (Exception, SystemExit) as error:  # It is the user's program.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [x.lineno for x in frames if x.filename == str(path)]
        lines += [error.lineno] if isinstance(error, SyntaxError) and not lines else []
        reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise InputError(
            f"{path}{f', line {lines[-1]},' if lines else ''} must define get_config() with known "
            f"keys, but gives {reason}"
        ) from error


def _is_like(value: Any, default: Any) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, tuple) and all(_is_like(x, 0.0) for x in value)
    if isinstance(default, float):
        return type(value) is int or (isinstance(value, float) and math.isfinite(value))
    return type(value) is type(default)


def validate(config: ConfigDict) -> None:
    values = {k: v for k, v in flatten(config).items() if not (v == AUTO and KEYS[k].auto)}

    def require(holds: bool, key: str, wanted: str) -> None:
        if not holds:
            raise InputError(f"{key}={values[key]} must be {wanted}.")

    kinds = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}
    for key, value in values.items():
        default = _default(key)
        require(_is_like(value, default), key, kinds.get(type(default), "a tuple of numbers"))
        require(KEYS[key].allowed.holds(value), key, KEYS[key].allowed.words)

    loss = config.loss
    if loss.batch_weight:
        require(config.augment.views != 1, "augment.views", "2, or else loss.batch_weight 0")
    if loss.relatives:
        sampled = loss.shared_negatives and loss.name not in ("softmax", "parametric")
        require(sampled, "loss.relatives", "0 unless nce or infonce draws shared negatives")
        require(loss.relatives < loss.negatives, "loss.relatives", "below loss.negatives")
    if config.model.name.startswith(("vit_", "alexnet")) and config.augment.size != AUTO:
        require(not config.augment.size, "augment.size", f"0 for {config.model.name}")
    if config.model.name == "alexnet" and config.data.image_size != AUTO:
        require(config.data.image_size >= 16, "data.image_size", "at least 16 for alexnet")


def for_resuming(stored: ConfigDict, given: ConfigDict) -> tuple[ConfigDict, list[str]]:
    """`given` with the stored run's automatic choices, and the changes that it may not make."""
    old, new = flatten(stored), flatten(given)
    new |= {k: old[k] for k in new if new[k] == AUTO and KEYS[k].auto and not KEYS[k].free}
    new["init"] = new["init"] or old["init"]
    changed = [key for key in new if new[key] != old[key] and not KEYS[key].free]
    return updated(given, new), [f"{key}={old[key]}, not {new[key]}" for key in changed]
