"""From the user's config, and facts about the data and the machine, to a run's settings."""

import functools
from typing import Any, NamedTuple

from instdisc_jax.errors import InputError
from instdisc_jax.method.augment import COLOUR_CHANGES
from instdisc_jax.settings import checks
from instdisc_jax.settings.keys import (
    AUTO,
    GIVEN,
    KEYS,
    MODELS,
    Settings,
    Values,
    is_outside,
    owner_of,
)

# Pixels to train on, weighted by the model's cost: about `_BUDGET_MINUTES` of a core or a device.
_CORE_BUDGET, _ACCELERATOR_BUDGET, _BUDGET_MINUTES = 3.0e8, 2.0e12, 3.5
_SWIFT_BUDGETS = 4  # That a new swift takes on a CPU. After one, it is still learning fast.
_FORWARD_SPEED = 6  # Embedding's pixels a second, over those of training with its views.
_TEACHER_MINUTES, _TEACHER_SHARE = 7.5, 0.4  # For its pass; or of `train.minutes`.
_LEAST_TAUGHT = 64  # Pictures, however slow the teacher.
_STUDENT_BUDGETS = 12
# A pretrained student soon knows its pictures by heart. It sees so many, within these epochs.
_STUDENT_IMAGES, _STUDENT_EPOCHS = 30_000, (15, 60)
_LEAST_EPOCHS, _MOST_EPOCHS = 5, 400
_LONG_EPOCHS = 20  # From here on, the bank term is ramped, and a swift decays more.
_FROZEN_VIEWS, _FROZEN_EPOCHS = 6000, 3  # A head has learned what it can from so many.
_DEEP_PIXELS = 8e6  # Of all pictures. Up to there, a CPU has time for the deeper swift.
_READOUT_IMAGES = 256  # Twice the directions that a read-out usually keeps.
TERM_WEIGHTS = {"loss.bank_weight": 0.5, "loss.batch_weight": 1.0}
_ALONE = {"loss.bank_weight": 1.0, "loss.batch_weight": 0.0}
_SWIFTS = "swift", "swift_deep"
_FROM_PARENT = "data.mean", "data.std", "model.patch", "model.epsilon"
_SHAPE = "data.image_size", "data.aspect", "data.channels"
_MOMENTS = "data.mean", "data.std"
COLOURS = tuple(f"augment.{name}" for name in COLOUR_CHANGES)
_FRAMING = "data.eval_crop", "data.eval_fit", "data.eval_filter"


class DataFacts(NamedTuple):
    images: int  # To train on.
    short_side: int  # The median.
    aspect: float = 1.0  # The median width over height. From here on, only of bands.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    like_rgb: bool = False  # Three bands, from 0 to 1.


class Machine(NamedTuple):
    is_cpu: bool
    devices: int
    cores: int
    memory: int  # Bytes of one device.
    epochs_in_time: float = 1  # That fit in `train.minutes`, once steps have been timed.


def resolve(
    config: Values,
    data: DataFacts,
    machine: Machine,
    parent: Settings | None = None,
    stored: Settings | None = None,
) -> Settings:
    """Returns checked settings. `parent` is what `init` names, and `stored` a run to resume."""
    values = dict(config)
    if values["train.minutes"]:
        values["train.epochs"] = AUTO
    if stored:
        values = _resumed(values, stored.flat())
    else:
        values = _chosen(_inherited(values, parent), data, machine)
    settings = Settings.of(values)
    checks.check_combinations(settings, new_run=not stored)
    checks.check_fit(settings, data.images, machine.devices, machine.memory)
    return settings


def has_stem(model: str) -> bool:
    return model in MODELS and model.startswith(("resnet", "vit_"))


def stored_size(image_size: int, short_side: int) -> int:
    """Returns the side of the squares that the device crops from, or 0 for the host to crop."""
    return 0 if image_size > 96 else min(max(short_side, image_size), image_size * 3 // 2)


def _adapts(values: Values) -> bool:
    """Returns whether the head is fitted in closed form, to the features of whole pictures."""
    return values["model.frozen"] and values["model.head"] == "adapter"


def _own_model_keys(values: Values) -> list[str]:
    return [key for key in values if owner_of(key) == "model.name"]


def _resumed(values: dict[str, Any], stored: Values) -> dict[str, Any]:
    """Returns `values` with the stored run's choices. Only free keys may differ from it."""
    chosen = [key for key, x in values.items() if x == AUTO and key in KEYS and KEYS[key].auto]
    chosen = [key for key in chosen if not KEYS[key].free]
    chosen += [key for key in ("init", "teacher", "bank.init") if not values[key]]
    chosen += _own_model_keys(stored) if values["model.name"] == AUTO else []
    if stored["data.channels"]:  # As `_with_bands` may have set them.
        chosen += [key for key in _MOMENTS if values[key] == KEYS[key].default]
        chosen += [] if any(stored[key] for key in COLOURS) else COLOURS
    if stored["init"]:
        chosen += [*_FROM_PARENT, *([] if values["data.white_level"] else ["data.white_level"])]
    values = values | {key: stored[key] for key in chosen}
    fixed = [key for key in values | dict(stored) if key not in KEYS or not KEYS[key].free]
    changed = [key for key in fixed if values.get(key) != stored.get(key)]
    if changed == ["train.epochs"] and (more := values[changed[0]] - stored[changed[0]]) > 0:
        raise InputError(
            f"The run has a schedule of {stored['train.epochs']:g} epochs, which cannot grow. To "
            "go on from its weights and bank, give it as --init, with "
            f"--config.train.epochs={more:g} and another --workdir."
        )
    if objects := [key for key in changed if str(stored.get(key)).startswith(GIVEN)]:
        raise InputError(
            f"The run was given {objects[0]}={stored[objects[0]]} from Python, and now has "
            f"{values[objects[0]] or 'none'}. Give train the same object, or choose another "
            "workdir. If it is the same in effect, give it with the run's own config."
        )
    if changed:
        differences = "; ".join(f"{k}={stored.get(k)}, not {values.get(k)}" for k in changed)
        raise InputError(
            f"The run was trained with {differences}. Resume with the same settings, or choose "
            "another --workdir."
        )
    return values


def _inherited(values: dict[str, Any], parent: Settings | None) -> dict[str, Any]:
    """Returns `values` with what the parent's weights depend on."""
    if not parent:
        if values["model.dim"] == AUTO or values["model.frozen"]:
            raise InputError("There is nothing to adapt; give --init=RUN or --init=hf:OWNER/NAME.")
        return values
    theirs = parent.flat()
    same = ["model.name", "data.channels", *(["model.stem"] if has_stem(parent.model.name) else [])]
    if parent.model.name.startswith("vit_"):  # Only a square grid of positions is stretched.
        same += ["data.aspect"] if parent.data.aspect == 1 else ["data.aspect", "data.image_size"]
    for key in same:
        if values[key] not in (AUTO, theirs[key]):
            raise InputError(f"--init={values['init']} has {key}={theirs[key]}, not {values[key]}.")
    if values["model.stages"] == AUTO or values["model.stages"] > parent.model.stages:
        values = values | {"model.stages": parent.model.stages}
    framing = () if _adapts(values) else _FRAMING
    keys = [key for key in (*_SHAPE, "model.dim", *framing) if values[key] == AUTO]
    keys += [] if values["data.white_level"] else ["data.white_level"]
    keys += _own_model_keys(theirs)
    return values | {key: theirs[key] for key in ("model.name", "model.stem", *_FROM_PARENT, *keys)}


def _size_and_model(data: DataFacts, is_cpu: bool, time_scale: float) -> tuple[int, str]:
    if is_cpu:
        side = 32 if data.short_side < 64 or data.images > 5000 else 64
        return side, "swift_deep" if data.images * side**2 <= _DEEP_PIXELS * time_scale else "swift"
    if data.short_side < 96:
        return (32 if data.short_side < 64 else 64), "compact"
    if data.images < 100_000 or data.short_side < 224:
        return (96 if data.short_side < 128 else 128), "resnet18"
    return 224, "resnet50"


def _cost(v: Values) -> float:
    """Returns the cost of the model for a square of one pixel's height, relative to `tiny`'s."""
    cost = MODELS.get(v["model.name"], MODELS["resnet18"])  # For outside code, a guess.
    cost *= 16 if has_stem(v["model.name"]) and v["model.stem"] == "small" else 1
    return cost * v["data.aspect"]


def _standard_budget(machine: Machine) -> float:
    return 2 * _CORE_BUDGET if machine.is_cpu else _ACCELERATOR_BUDGET


def _budget(machine: Machine) -> float:
    # XLA gains little from more than eight cores.
    size = min(machine.cores, 8) / 2 if machine.is_cpu else machine.devices
    return _standard_budget(machine) * size


def pictures_for_teacher(teacher: Settings, config: Values, machine: Machine) -> int:
    """Returns how many pictures the teacher has time for. No clock is read, so a run repeats."""
    minutes = _TEACHER_SHARE * config["train.minutes"] or _TEACHER_MINUTES
    budget = _FORWARD_SPEED * _budget(machine) * minutes / _BUDGET_MINUTES
    return max(int(budget / (_cost(teacher.flat()) * teacher.data.image_size**2)), _LEAST_TAUGHT)


def _epochs_for(budget: float, v: Values, count: int) -> int:
    if v["model.frozen"]:
        return min(-(-_FROZEN_VIEWS // count), _FROZEN_EPOCHS)
    pixels = v["augment.views"] * (v["augment.size"] or v["data.image_size"]) ** 2
    pixels += v["augment.small_views"] * v["augment.small_size"] ** 2
    most = _STUDENT_EPOCHS[1] if v["teacher"] else _MOST_EPOCHS
    if v["teacher"] and v["init"]:
        most = min(max(_STUDENT_IMAGES // count, _STUDENT_EPOCHS[0]), most)
    return min(max(round(budget / (_cost(v) * pixels * count)), _LEAST_EPOCHS), most)


def with_views(values: Values) -> dict[str, Any]:
    """Returns `values` with a choice for each `augment` key that is "auto"."""
    v, side, model = dict(values), values["data.image_size"], values["model.name"]
    several = 4 if model in _SWIFTS else 2
    fewest = 2 if v["model.momentum"] else 1
    views = _choose(v, "augment.views", several if v["loss.batch_weight"] else fewest)
    small = model in _SWIFTS and views >= 4 and side >= 32  # They teach more for their cost.
    shrinks = model in (*_SWIFTS, "compact") and side >= 28
    _choose(v, "augment.size", side // 2 if small else side * 3 // 4 if shrinks else 0)
    least = _choose(v, "augment.min_area", 0.2 if small else 0.3)
    _choose(v, "augment.max_area", min(round(least + 0.4, 3), 1.0) if small else 1.0)
    return v


def _choose(values: dict[str, Any], key: str, value: Any) -> Any:
    """Sets the key to `value` if it is "auto", and returns what it then holds."""
    if values[key] == AUTO:
        values[key] = value
    return values[key]


def _with_bands(values: Values, data: DataFacts) -> dict[str, Any]:
    """Returns `values` with the bands' own statistics, and without changes that need colours."""
    measured = dict(zip(_MOMENTS, (data.mean, data.std), strict=True))
    changes: dict[str, Any] = {k: x for k, x in measured.items() if values[k] == KEYS[k].default}
    return {**values, **changes, **({} if data.like_rgb else dict.fromkeys(COLOURS, 0.0))}


def _chosen(values: dict[str, Any], data: DataFacts, machine: Machine) -> dict[str, Any]:
    """Returns `values` with a choice for each "auto"."""
    v = _with_bands(values, data) if data.mean else dict(values)
    choose = functools.partial(_choose, v)
    scale = v["train.minutes"] / _BUDGET_MINUTES or 1
    side, model = _size_and_model(data, machine.is_cpu, scale)
    choose("data.channels", len(data.mean))
    tall = 1 / min(choose("data.aspect", round(min(max(data.aspect, 1 / 8), 8), 4)), 1)
    side, model = (
        choose("data.image_size", min(round(side * tall), 2048)),
        choose("model.name", model),
    )
    choose("model.stem", "small" if side <= 64 else "imagenet")
    choose("model.stages", 4)
    choose(
        "model.frozen_stages", int(bool(v["teacher"] and v["init"] and model.startswith("resnet")))
    )
    stored = side if v["teacher"] else stored_size(side, round(data.short_side * tall))
    choose("data.stored_size", stored)
    choose("data.stored_fit", "whole")
    crop = choose("data.eval_crop", 1.0 if _adapts(v) else KEYS["data.eval_crop"].default)
    choose("data.eval_fit", "whole" if crop == 1 else "floor")
    choose("data.eval_filter", "area")
    swift = model in _SWIFTS
    alone = is_outside(v["loss.name"])  # A user's loss is joined only by what the user asks for.
    for key, weight in (_ALONE if alone else TERM_WEIGHTS).items():
        choose(key, weight)
    v |= with_views(v)
    enough = data.images >= _READOUT_IMAGES
    choose("model.readout", enough and model in MODELS and not v["model.frozen"])

    light = swift or model == "tiny"  # Others would fill a CPU's memory.
    largest = 256 if not machine.is_cpu else 128 if light else 32
    largest = 64 if v["model.frozen"] or v["teacher"] else largest
    batch = max(min(largest, data.images // 4), 8)
    choose("train.batch_size", batch + -batch % machine.devices)

    # The objective follows the epochs of a standard machine, so that cores and load leave it alone.
    standard = _standard_budget(machine)
    given = v["train.epochs"]
    long = (
        _epochs_for(standard * scale, v, data.images) if given == AUTO else given
    ) >= _LONG_EPOCHS
    long = long and v["loss.name"] == "infonce" and not v["init"]
    long = long and v["loss.bank_weight"] and v["loss.batch_weight"]
    choose("loss.ramp", 1.0 if choose("loss.soft_weight", 0.0) or long else 0.0)
    muon_decay = 0.3 if long and swift else 0.1
    choose("optim.weight_decay", 5e-4 if v["optim.name"] == "sgd" else muon_decay)
    rate = 0.025 if swift and v["optim.name"] == "muon" else 0.01
    gently = 0.002 if v["teacher"] else 0.001  # With trained weights.
    choose("optim.learning_rate", gently if v["init"] else rate)

    budget = _budget(machine)
    if v["teacher"]:
        budget *= _STUDENT_BUDGETS if machine.is_cpu else 1
    elif swift and machine.is_cpu and not v["init"]:
        budget *= _SWIFT_BUDGETS
    epochs = machine.epochs_in_time if v["train.minutes"] else _epochs_for(budget, v, data.images)
    choose("train.epochs", 0 if _adapts(v) else epochs)
    return v
