"""Refuses settings that are wrong, cannot be meant or cannot fit, naming the value and the fix."""

import difflib
import functools
import math
from typing import Any

from instdisc_jax.errors import InputError
from instdisc_jax.settings.keys import AUTO, KEYS, Settings, Values, is_outside, owner_of

_MOST_STEPS = 2**31 - 1  # They are counted in int32.
_LEAST_MUON_DECAY = 0.05  # In the presets. As SGD's L2 penalty it would erase the weights.


def example_of(key: str) -> Any:
    """Returns a value of the key's type."""
    if key not in KEYS:
        close = difflib.get_close_matches(key, KEYS, n=1, cutoff=0)[0]
        raise InputError(f"{key} is not a config key; did you mean {close}?")
    if KEYS[key].kind is float:
        return 0.0
    return (KEYS[key].if_auto or 0) if KEYS[key].default == AUTO else KEYS[key].default


def _has_type_of(value: Any, example: Any) -> bool:
    if isinstance(example, tuple):
        return isinstance(value, tuple) and all(_has_type_of(x, 0.0) for x in value)
    if isinstance(example, float):
        return type(value) is int or (isinstance(value, float) and math.isfinite(value))
    return type(value) is type(example)


def is_plain(value: Any) -> bool:
    """Returns whether an own key may have this value, which run.json gives back as it was."""
    return any(_has_type_of(value, example) for example in (0.0, False, "", ()))


def check_values(values: Values) -> None:
    """Checks each value's type and range, unless it is left as "auto"."""
    kinds = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}
    for key, value in values.items():
        if (owner := owner_of(key)) and is_outside(values.get(owner)):
            if not is_plain(value):
                raise InputError(f"{key}={value} must be a number, text, a bool or numbers.")
            continue
        example = example_of(key)
        if value == AUTO and KEYS[key].auto:
            continue
        if not _has_type_of(value, example):
            kind = kinds.get(type(example), "a tuple of numbers")
            raise InputError(f"{key}={value} must be {kind}.")
        if not KEYS[key].allowed.holds(value):
            raise InputError(f"{key}={value} must be {KEYS[key].allowed.words}.")


def _require(s: Settings, holds: object, key: str, wanted: str) -> None:
    if not holds:
        raise InputError(f"{key}={s.flat()[key]} must be {wanted}.")


def check_channels(s: Settings) -> None:
    """Checks what depends on the shape of the encoder's input."""
    data, require = s.data, functools.partial(_require, s)
    count = data.channels or 3
    for key, numbers in ("data.mean", data.mean), ("data.std", data.std):
        require(len(numbers) == count, key, f"{count} numbers, one for each channel")
    if data.channels or data.aspect != 1:
        require(data.eval_filter == "area", "data.eval_filter", "area, but for square RGB")
        require(data.image_size * data.aspect >= 4, "data.aspect", "enough for a width of 4")
    if data.channels:
        require(not data.cache_dir, "data.cache_dir", "empty for bands, since it keeps JPEGs")
        known = all(x in range(max(count, 3)) for x in data.shown_bands)
        require(known, "data.shown_bands", f"among the {count} bands, counted from 0")


def check_combinations(s: Settings, new_run: bool) -> None:
    """Checks settings against each other. A begun run must go on, so some rules spare it."""
    check_channels(s)
    require = functools.partial(_require, s)
    loss, augment, model = s.loss, s.augment, s.model.name
    require(s.model.head != "none", "model.head", "linear or mlp, but for imported weights")
    if s.init and not (s.model.head == "adapter" and s.model.frozen):
        require(s.train.epochs, "train.epochs", "above 0 with --init, unless a head is adapted")
    require(augment.min_area <= augment.max_area, "augment.min_area", "at most augment.max_area")
    if loss.batch_weight:
        several = augment.views + augment.small_views > 1
        require(several, "augment.views", "2 or more, or else loss.batch_weight 0")
    if s.model.frozen_stages:
        require(model.startswith("resnet"), "model.frozen_stages", f"0 for {model}")
    if augment.mixup:
        require(s.bank.momentum == 1, "augment.mixup", "0, unless bank.momentum is 1")
    if s.model.momentum:
        require(augment.views > 1, "augment.views", "2 or more, or else model.momentum 0")
    if model.startswith(("vit_", "alexnet")):
        require(not augment.size, "augment.size", f"0 for {model}")
        require(not augment.small_views, "augment.small_views", f"0 for {model}")
    if model == "alexnet":
        require(
            s.data.image_size * min(s.data.aspect, 1) >= 16,
            "data.image_size",
            "at least 16 for alexnet",
        )
    if not new_run:
        return
    if loss.soft_weight and s.bank.momentum < 1:  # Rows that are never written cannot drift.
        sharper = loss.soft_temperature < loss.temperature
        require(sharper, "loss.soft_temperature", f"below loss.temperature={loss.temperature}")
    if s.optim.name == "sgd":
        wanted = f"below {_LEAST_MUON_DECAY} for sgd, where it is an L2 penalty; try 5e-4"
        require(s.optim.weight_decay < _LEAST_MUON_DECAY, "optim.weight_decay", wanted)
    shares, epochs, example = s.optim.milestones, s.train.epochs, "(0.6,0.8)"
    if shares and min(shares) >= 1 and max(shares) <= epochs:
        example = f"({','.join(f'{x / epochs:.4g}' for x in sorted(shares))},) for those epochs"
        example = f"{example.replace(',)', ')') if shares[1:] else example} of {epochs}"
    rising = all(0 < x <= 1 for x in shares) and list(shares) == sorted(shares)
    wanted = f"shares of the run, above 0, at most 1 and in rising order, such as {example}"
    require(rising, "optim.milestones", wanted)


def _least_bytes(s: Settings, rows: int, devices: int) -> dict[tuple[str, ...], int]:
    """Returns the least memory that a device needs, by the keys that it grows with."""
    loss, dim, batch = s.loss, s.model.dim, s.train.batch_size
    views = (s.augment.views + s.augment.small_views) * batch // devices
    drawn = 0 if loss.name in ("softmax", "parametric", "proximal") else loss.negatives
    scored = views if loss.shared_negatives else views * devices
    side = "augment.size" if s.augment.size else "data.image_size"
    samples = round(len(s.data.mean) * s.data.aspect * s.flat()[side] ** 2)
    bank = -(-rows // devices) * (4 if s.bank.dtype == "float32" else 2)
    # A value that has a gradient is held at least three times. The head takes 128 inputs or more.
    return {
        ("model.dim",): dim * (bank + 12 * (128 + views)),
        ("loss.negatives", "train.batch_size"): 12 * drawn * scored,
        ("loss.negatives", "model.dim"): 4 * drawn * dim if loss.shared_negatives else 0,
        ("train.batch_size",): 12 * views * batch if loss.batch_weight else 0,
        ("train.batch_size", side): 12 * s.augment.views * batch // devices * samples,
    }


def check_fit(s: Settings, rows: int, devices: int, memory: int) -> None:
    """Checks that the run fits this many devices, with `memory` bytes each."""
    size = s.train.batch_size
    if size % devices:
        near = " or ".join(str(n) for n in (size - size % devices, size + -size % devices) if n)
        raise InputError(
            f"train.batch_size={size} cannot be split over {devices} devices; try {near}."
        )
    if 0 < s.train.epochs * max(rows // size, 1) <= 0.5:
        raise InputError(f"train.epochs={s.train.epochs} must be enough for one step.")
    if s.train.epochs > (most := _MOST_STEPS // max(rows // size, 1)):
        raise InputError(
            f"train.epochs={s.train.epochs} must be at most {most} for these images, since a "
            f"run has at most {_MOST_STEPS} steps."
        )
    needs = _least_bytes(s, rows, devices)
    if sum(needs.values()) > memory:
        keys = " with ".join(f"{key}={s.flat()[key]}" for key in max(needs, key=needs.__getitem__))
        raise InputError(
            f"{keys} needs at least {sum(needs.values()) // 2**30} GiB on each device, which has "
            f"{memory / 2**30:.1f}; choose less, or use more devices."
        )
