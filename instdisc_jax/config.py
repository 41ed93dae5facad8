"""Every setting with its default; presets, overrides and checks. Defaults are the paper's."""

import ast
import difflib
import math
import os
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from instdisc_jax.errors import InputError

AUTO = "auto"
_MAY_BE_AUTO = (
    "data.image_size",
    "data.stored_size",
    "data.processes",
    "model.name",
    "model.stem",
    "optim.learning_rate",
    "train.batch_size",
    "train.epochs",
)

# When a run resumes. Its images are checked apart from where they are.
_MAY_CHANGE = (
    *("log.", "checkpoint.", "eval.", "train.stop_after_steps"),
    *("data.source", "data.tfds_dir", "data.workers", "data.processes", "data.cache_dir"),
)

_DEFAULTS: dict[str, Any] = {
    "seed": 0,
    "init": "",  # A run whose weights to start from.
    "data": {
        "source": "tfds:imagenet2012",
        "tfds_dir": "",  # Where tfds:NAME is prepared; empty for TFDS's default.
        "fraction": 1.0,  # Train on this share of the images, drawn by the seed.
        "image_size": 224,
        # Images are cut to a central square of this side, and cropped on the device.
        # With 0, the host crops each photo instead.
        "stored_size": AUTO,
        "eval_crop": 0.875,  # The share of the short side that evaluation keeps.
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
        "workers": 0,  # Decoding threads; 0 for one a core, up to 24 a device.
        "processes": AUTO,  # Spread these over so many processes; 0 for none.
        "cache_dir": "",  # Keep shrunken copies of large photos here.
    },
    "augment": {
        "views": 1,
        "min_area": 0.2,
        "flip": True,
        "rotation": 0.0,  # Up to so many degrees either way.
        "color_strength": 0.4,  # Of brightness, contrast and saturation.
        "hue_ratio": 1.0,  # The hue turns by up to color_strength * hue_ratio of the circle.
        "color_probability": 1.0,
        "grey_probability": 0.2,
        "grey_first": True,  # Before the colour jitter, or after it.
        "gamma": 0.0,  # Pixels are raised to a power between exp(-gamma) and exp(gamma).
        "blur_probability": 0.0,
        "solarize_probability": 0.0,
    },
    "model": {
        "name": "resnet50",
        "stem": "imagenet",  # A ResNet's: 7×7 and max-pool, or "small" for 3×3 and none.
        "head": "linear",
        "dim": 128,
        "init": "he",
        "sync_batch_norm": False,
        "half_precision": True,  # bfloat16 on accelerators.
    },
    "loss": {
        "name": "nce",
        "temperature": 0.07,
        "negatives": 4096,
        "shared_negatives": False,  # One draw for the batch, or one for each image.
        "z_momentum": 0.9,  # Of NCE's running Z. The paper's presets freeze it, with 1.
        "proximal": 0.0,
        "bank_weight": 1.0,
        "batch_weight": 0.0,  # Of InfoNCE between the two views of the batch.
        "relatives": 0,  # Drop so many drawn rows, the nearest to an image's own, as negatives.
    },
    "bank": {"momentum": 0.5, "dtype": "float32"},
    "optim": {
        "name": "sgd",
        "learning_rate": 0.03,
        "sgd_momentum": 0.9,
        "weight_decay": 1e-4,
        "schedule": "step",
        "milestones": (0.6, 0.8),  # Shares of the run after which "step" divides the rate by 10.
        "warmup": 0.0,  # A share of the run.
    },
    "train": {"batch_size": 256, "epochs": 200, "stop_after_steps": 0},
    "eval": {
        "k": 200,
        "temperature": 0.07,
        "batch_size": 256,
        "every_epochs": 5,  # kNN against the bank while training; 0 for never.
        "baselines": False,  # End by comparing with the untrained encoder and raw pixels.
    },
    "log": {"every_steps": 50, "profile_step": 0},  # Trace the five steps after profile_step.
    "checkpoint": {"every_steps": 5000, "every_minutes": 10.0, "keep": 2},
}

_CHOICES = {
    "model.name": ("tiny", "compact", "resnet18", "resnet34", "resnet50", "alexnet", "vgg16"),
    "model.stem": ("imagenet", "small"),
    "model.head": ("linear", "mlp", "none"),
    "model.init": ("he", "pytorch"),
    "loss.name": ("nce", "infonce", "softmax", "parametric"),
    "bank.dtype": ("float32", "bfloat16"),
    "optim.name": ("sgd", "muon"),
    "optim.schedule": ("step", "cosine", "linear"),
    "augment.views": (1, 2),
}
# No number may be negative. Beyond that:
_RANGES: list[tuple[str, Callable[[Any], bool], str]] = [
    (
        "above 0",
        lambda x: x > 0,
        "model.dim loss.temperature loss.negatives optim.learning_rate train.batch_size "
        "train.epochs eval.k eval.temperature eval.batch_size log.every_steps "
        "checkpoint.every_steps checkpoint.every_minutes checkpoint.keep",
    ),
    (
        "above 0 and at most 1",
        lambda x: 0 < x <= 1,
        "data.fraction data.eval_crop augment.min_area",
    ),
    (
        "from 0 to 1",
        lambda x: x <= 1,
        "augment.color_strength augment.hue_ratio augment.color_probability "
        "augment.grey_probability augment.blur_probability augment.solarize_probability "
        "loss.z_momentum bank.momentum optim.sgd_momentum optim.warmup",
    ),
    ("from 8 to 2048", lambda x: 8 <= x <= 2048, "data.image_size"),
    ("below 2**31", lambda x: x < 2**31, "seed"),
    ("three numbers", lambda x: len(x) == 3, "data.mean"),
    ("three numbers above 0", lambda x: len(x) == 3 and min(x) > 0, "data.std"),
]


def defaults() -> ConfigDict:
    # `validate` checks types instead, since some keys take a number or "auto".
    config = ConfigDict(type_safe=False)
    for key, value in _DEFAULTS.items():
        config[key] = ConfigDict(value, type_safe=False) if isinstance(value, dict) else value
    return config.lock()


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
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
    known = flatten(_DEFAULTS)
    if key not in known:
        close = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
        raise InputError(f"{key} is not a config key; did you mean {close}?")
    return 0 if known[key] == AUTO else known[key]


def updated(config: ConfigDict, changes: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """A copy with `changes`, which may be nested or have dotted keys."""
    result = defaults()
    for key, value in (flatten(config) | flatten(changes)).items():
        _default(key)
        section, _, name = key.rpartition(".")
        (result[section] if section else result)[name] = value
    return result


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
    except (AttributeError, KeyError, NameError, SyntaxError, TypeError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} must define get_config() with known keys: {reason}") from error


def _is_like(value: Any, default: Any) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, tuple) and all(_is_like(x, 0.0) for x in value)
    if isinstance(default, float):
        return type(value) is int or (isinstance(value, float) and math.isfinite(value))
    return type(value) is type(default)


def validate(config: ConfigDict) -> None:
    values = {k: v for k, v in flatten(config).items() if not (v == AUTO and k in _MAY_BE_AUTO)}

    def require(holds: bool, key: str, wanted: str) -> None:
        if not holds:
            raise InputError(f"{key}={values[key]} must be {wanted}.")

    kinds = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}
    for key, value in values.items():
        default = _default(key)
        require(_is_like(value, default), key, kinds.get(type(default), "a tuple of numbers"))
        if key in _CHOICES:
            require(value in _CHOICES[key], key, f"one of {', '.join(map(str, _CHOICES[key]))}")
        for wanted, holds, keys in _RANGES:
            require(key not in keys.split() or holds(value), key, wanted)
        require(isinstance(value, str | tuple) or value >= 0, key, "0 or more")

    loss = config.loss
    if loss.batch_weight:
        require(config.augment.views == 2, "augment.views", "2, or else loss.batch_weight 0")
    if loss.relatives:
        sampled = loss.shared_negatives and loss.name in ("nce", "infonce")
        require(sampled, "loss.relatives", "0 unless nce or infonce draws shared negatives")
        require(loss.relatives < loss.negatives, "loss.relatives", "below loss.negatives")
    if config.model.name == "alexnet" and config.data.image_size != AUTO:
        require(config.data.image_size >= 16, "data.image_size", "at least 16 for alexnet")


def for_resuming(stored: ConfigDict, given: ConfigDict) -> tuple[ConfigDict, list[str]]:
    """`given` with the stored run's automatic choices, and the changes that it may not make."""
    old, new = flatten(stored), flatten(given)
    new |= {key: old[key] for key in _MAY_BE_AUTO if new[key] == AUTO and key not in _MAY_CHANGE}
    new["init"] = new["init"] or old["init"]
    changed = [key for key in new if new[key] != old[key] and not key.startswith(_MAY_CHANGE)]
    return updated(given, new), [f"{key}={old[key]}, not {new[key]}" for key in changed]
