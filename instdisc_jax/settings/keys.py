"""Every setting with its type, default, range and meaning. Defaults are the paper's."""

import dataclasses
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

AUTO = "auto"
HUB = "hf:"  # Before the name of a model on the Hugging Face Hub.
GIVEN = "python:"  # Before the name that a run records for an object from Python.
# The key that names each argument of `train`. The first four are code, and may have own keys.
CODE = {"backbone": "model.name", "augment": "augment.name", "loss": "loss.name"}
CODE["optimizer"] = "optim.name"
PARTS = CODE | {"bank": "bank.init", "extras": "data.extras"}
# Each built-in backbone, with a rough cost of a pixel's forward pass relative to `tiny`.
MODELS = {"tiny": 1, "swift": 1.25, "swift_deep": 5, "compact": 50, "resnet18": 12, "resnet34": 24}
MODELS |= {"resnet50": 30, "resnet101": 55, "resnet152": 80, "alexnet": 5, "vgg16": 100}
MODELS |= {"vit_tiny": 8, "vit_small": 30, "vit_base": 115, "vit_large": 400}

Values = Mapping[str, Any]  # By dotted key.


class Allowed(NamedTuple):
    words: str
    holds: Callable[[Any], bool]


class Key(NamedTuple):
    default: Any
    allowed: Allowed
    meaning: str
    auto: bool = False  # It may be "auto", to be chosen for the data and the machine.
    free: bool = False  # It may change when a run resumes.
    since: int = 1  # Runs of earlier formats lack it, and behaved as its default does.
    if_auto: Any = None  # For a default of "auto": the value of a stored run that has no other.
    kind: Any = None  # The field's type.


def _key(*facts: Any, **more: Any) -> Any:
    return dataclasses.field(metadata={"key": Key(*facts, **more)})


def names_code(name: Any) -> bool:
    """Returns whether the name is of the form package.module:factory."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", str(name)))


def is_outside(name: Any) -> bool:
    """Returns whether the name is of outside code, or of an object that was given from Python."""
    return names_code(name) or str(name).startswith(GIVEN)


def owner_of(key: str) -> str | None:
    """Returns the key that names the code whose own key this may be, as loss.margin may."""
    section, _, name = key.partition(".")
    possible = key not in KEYS and name.isidentifier() and f"{section}.name" in CODE.values()
    return f"{section}.name" if possible else None


def _one_of(*choices: str, code: bool = False) -> Allowed:
    words = f"one of {', '.join(choices)}" + (", or package.module:factory" if code else "")
    return Allowed(words, lambda x: x in choices or code and is_outside(x))


def _between(least: int, most: int) -> Allowed:
    return Allowed(f"from {least} to {most}", lambda x: least <= x <= most)


_ANY, _SHARE = Allowed("", lambda _: True), _between(0, 1)
_NOT_NEGATIVE = Allowed("0 or more", lambda x: x >= 0)
_POSITIVE = Allowed("above 0", lambda x: x > 0)
_PART = Allowed("above 0 and at most 1", lambda x: 0 < x <= 1)
_SIDE = Allowed("0, or from 8 to 2048", lambda x: x == 0 or 8 <= x <= 2048)
_RANGE = Allowed("two rising shares above 0", lambda x: len(x) == 2 and 0 < x[0] <= x[1] <= 1)


# fmt: off
@dataclasses.dataclass(frozen=True)
class Data:
    source: str = _key("tfds:imagenet2012", _ANY,
        "A SOURCE. It may move, but must hold the same images", free=True)
    tfds_dir: str = _key("", _ANY, "Where tfds:NAME lies; empty for TFDS's default", free=True)
    fraction: float = _key(1.0, _PART,
        "Train on this share of the images, drawn by the seed; auto suits a teacher", auto=True)
    image_size: int = _key(224, _between(8, 2048), "The height that the encoder sees", auto=True)
    aspect: float = _key(AUTO, Allowed("from 1/32 to 32", lambda x: 1 / 32 <= x <= 32),
        "Its width over that; auto gives 1, or that of bands", auto=True, since=4, if_auto=1.0)
    channels: int = _key(AUTO, _between(0, 1024),
        "Read so many bands, with their values as they are; 0 for RGB pictures", auto=True, since=4,
        if_auto=0)
    shown_bands: tuple[int, ...] = _key((0, 1, 2),
        Allowed("three bands, counted from 0", lambda x: len(x) == 3 and min(x) >= 0),
        "Red, green and blue in thumbnails", free=True, since=4)
    stored_size: int = _key(AUTO, _NOT_NEGATIVE,
        "The device crops from squares of this side; with 0, the host crops", auto=True, if_auto=0)
    stored_fit: str = _key(AUTO, _one_of("whole", "centre"),
        "Those hold the whole picture, squashed, or its centre", auto=True, since=3,
        if_auto="centre")
    eval_crop: float = _key(0.875, _PART, "Share of the short side that eval keeps", auto=True)
    eval_fit: str = _key("floor", _one_of("floor", "round", "whole"),
        "How that crop's odd margin is halved; or no crop, but a squash", auto=True, since=2)
    eval_filter: str = _key("area", _one_of("area", "bilinear", "bicubic"),
        "Of that resize; Pillow's, as pretrained models expect, or area", auto=True, since=2)
    white_level: float = _key(0.0, _NOT_NEGATIVE,
        "White in files of more than 8 bits, such as 4095; 0 for their whole range", since=2)
    mean: tuple[float, ...] = _key((0.485, 0.456, 0.406),
        Allowed("a number for each channel", bool),
        "Taken from RGB, which is from 0 to 1. For bands, the default stands for their own")
    std: tuple[float, ...] = _key((0.229, 0.224, 0.225),
        Allowed("a number above 0 for each channel", lambda x: x and min(x) > 0),
        "Their divisors, likewise")
    extras: str = _key("", _ANY, "An .npz file of arrays for the loss, a row an image", since=4)
    workers: int = _key(0, _between(0, 4096), "Decoding threads; 0 to follow the cores", free=True)
    processes: int | None = _key(AUTO, _between(0, 4096),  # With None, each loader chooses.
        "Spread those threads over so many processes; 0 for none", auto=True, free=True)
    cache_dir: str = _key("", _ANY, "A local folder for small copies of large photos", free=True)


@dataclasses.dataclass(frozen=True)
class Augment:
    views: int = _key(1, _between(1, 64), "Of each image in a step", auto=True)
    size: int = _key(0, _SIDE, "The side of the views; 0 for data.image_size", auto=True, since=2)
    min_area: float = _key(0.2, _PART, "The least share of the area in a crop", auto=True)
    max_area: float = _key(1.0, _PART, "The most", auto=True, since=3)
    small_views: int = _key(0, _between(0, 64), "Further views, of another size", since=3)
    small_size: int = _key(16, _between(8, 2048), "Their side", since=3)
    small_area: tuple[float, ...] = _key((0.1, 0.4), _RANGE, "Their area's range", since=3)
    shift: float = _key(0.0, _SHARE, "By whole pixels, up to this share of a side", since=4)
    flip: bool = _key(True, _ANY, "Mirror half of the views")
    rotation: float = _key(0.0, _NOT_NEGATIVE, "Up to so many degrees either way")
    color_strength: float = _key(0.4, _SHARE, "Of brightness, contrast and saturation jitter")
    hue_ratio: float = _key(1.0, _SHARE, "The hue turns by up to this × color_strength turns")
    color_probability: float = _key(1.0, _SHARE, "Of the colour jitter")
    grey_probability: float = _key(0.2, _SHARE, "Of turning a view grey")
    grey_first: bool = _key(True, _ANY, "Before the colour jitter, or after it")
    gamma: float = _key(0.0, _NOT_NEGATIVE, "Pixels are raised to a power within exp(±gamma)")
    blur_probability: float = _key(0.0, _SHARE, "Of a Gaussian blur")
    solarize_probability: float = _key(0.0, _SHARE, "Of inverting the bright pixels")
    mixup: float = _key(0.0, _SHARE,
        "At last a view and its row take up to this share of another image's", since=4)
    name: str = _key("", Allowed("empty, or package.module:function", lambda x: not x or
        is_outside(x)), "Your own change to each view, made after those above", since=4)


@dataclasses.dataclass(frozen=True)
class Model:
    name: str = _key("resnet50", _one_of(*MODELS, code=True),
        "The backbone. The first three suit a CPU, and compact small images", auto=True)
    stem: str = _key("imagenet", _one_of("imagenet", "small"),
        "A ResNet's 7 × 7 and max-pool, or 3 × 3; a ViT's patches of 16 px, or 4", auto=True)
    stages: int = _key(AUTO, _between(1, 4),
        "A ResNet ends after so many; auto gives all that init has", auto=True, since=4, if_auto=4)
    patch: int = _key(0, _NOT_NEGATIVE, "Of a ViT, in pixels; 0 to follow the stem", since=2)
    epsilon: float = _key(1e-6, _POSITIVE, "Of a ViT's LayerNorm", since=2)
    head: str = _key("linear", _one_of("linear", "mlp", "adapter", "none"),
        "adapter is fitted to a pretrained backbone's features; none is for imported weights")
    readout: bool = _key(False, _ANY,
        "End by fitting a read-out, which embeds in place of the head", auto=True, since=3)
    frozen: bool = _key(False, _ANY, "The backbone does not learn", since=2)
    frozen_stages: int = _key(AUTO, _between(0, 4),
        "Nor do a ResNet's stem and so many stages; auto gives a pretrained student 1", auto=True,
        since=4, if_auto=0)
    momentum: float = _key(0.0, _SHARE,
        "Of an average of the weights that embeds the last view, as in MoCo; 0 for none", since=4)
    dim: int = _key(128, _POSITIVE, "Numbers in an embedding", auto=True)
    init: str = _key("he", _one_of("he", "pytorch"), "Of the built-in convolutions")
    sync_batch_norm: bool = _key(False, _ANY, "Built-in BatchNorm uses the global batch")
    half_precision: bool = _key(True, _ANY, "Built-in layers use bfloat16 where it is quicker")


@dataclasses.dataclass(frozen=True)
class Loss:
    name: str = _key("nce",
        _one_of("nce", "infonce", "softmax", "parametric", "proximal", code=True), "The bank term")
    temperature: float = _key(0.07, _POSITIVE, "τ")
    negatives: int = _key(4096, _POSITIVE, "Rows drawn for nce and infonce")
    shared_negatives: bool = _key(False, _ANY, "One draw for the batch, or one for each image")
    z_momentum: float = _key(0.9, _SHARE, "Of NCE's running Z; 1 freezes it, as in the paper")
    proximal: float = _key(0.0, _NOT_NEGATIVE, "The weight of the squared distance from the row")
    bank_weight: float = _key(1.0, _NOT_NEGATIVE, "Of the bank term", auto=True)
    batch_weight: float = _key(0.0, _NOT_NEGATIVE,
        "Of InfoNCE between the views of the batch", auto=True)
    soft_weight: float = _key(0.0, _NOT_NEGATIVE,
        "Of soft targets over drawn rows", auto=True, since=2)
    soft_temperature: float = _key(0.05, _POSITIVE, "Of those targets; below τ", since=2)
    ramp: float = _key(0.0, _SHARE,
        "The share of the run over which bank terms gain weight", auto=True, since=2)


@dataclasses.dataclass(frozen=True)
class Bank:
    momentum: float = _key(0.5, _SHARE, "A row's share of its old self; with 1, none is written")
    init: str = _key("", _ANY, "Rows to start from: an .npy file, or embed's .npz", since=4)
    dtype: str = _key("float32", _one_of("float32", "bfloat16"), "Of the rows as they are held")


@dataclasses.dataclass(frozen=True)
class Optim:
    name: str = _key("sgd", _one_of("sgd", "muon", code=True),
        "With muon, Adam takes biases and scales")
    learning_rate: float = _key(0.03, _POSITIVE, "At its highest", auto=True)
    sgd_momentum: float = _key(0.9, _SHARE, "Of SGD or Muon")
    weight_decay: float = _key(1e-4, _NOT_NEGATIVE,
        "SGD's L2 penalty on all weights, or Muon's decay of the matrices", auto=True)
    schedule: str = _key("step", _one_of("step", "cosine", "linear"), "How the rate falls")
    milestones: tuple[float, ...] = _key((0.6, 0.8), _ANY,
        "Rising shares of the run where step divides by 10")
    warmup: float = _key(0.0, _SHARE, "A share of the run")


@dataclasses.dataclass(frozen=True)
class Train:
    batch_size: int = _key(256, _POSITIVE,
        "Global. Images that do not fill a batch wait for another epoch", auto=True)
    epochs: float = _key(200, _NOT_NEGATIVE,
        "The schedule spans them; with 0, only an adapter or a read-out is fitted", auto=True)
    minutes: float = _key(0.0, _NOT_NEGATIVE,
        "A new run takes as many steps as fit; 0 for no budget", since=2)
    stop_after_steps: int = _key(0, _NOT_NEGATIVE,
        "Save and exit there, with the schedule unchanged; 0 for never", free=True)


@dataclasses.dataclass(frozen=True)
class Eval:
    k: int = _key(200, _POSITIVE, "kNN's neighbours", free=True)
    temperature: float = _key(0.07, _POSITIVE, "Of their votes", free=True)
    batch_size: int = _key(256, _POSITIVE, "The most images embedded at a time", free=True)
    every_epochs: int = _key(5, _NOT_NEGATIVE, "kNN against the bank; 0 for never", free=True)
    baselines: bool = _key(False, _ANY, "End by comparing with untrained and raw pixels", free=True)


@dataclasses.dataclass(frozen=True)
class Log:
    every_steps: int = _key(50, _POSITIVE, "Between records", free=True)
    profile_step: int = _key(0, _NOT_NEGATIVE, "Host 0 traces the next five steps", free=True)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    every_steps: int = _key(5000, _POSITIVE, "Save after so many steps", free=True)
    every_minutes: float = _key(10.0, _POSITIVE, "Or minutes, if sooner", free=True)
    keep: int = _key(2, _POSITIVE, "How many of the newest stay", free=True)
# fmt: on


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A run's settings, with nothing left to choose."""

    seed: int = _key(0, _between(0, 2**31 - 1), "Of the weights, the bank, the order and all draws")
    init: str = _key("", _ANY, "A run, a model's folder or hf:OWNER/NAME to start from")
    teacher: str = _key("", _ANY, "Likewise, whose embeddings fill the bank", since=4)
    data: Data
    augment: Augment
    model: Model
    loss: Loss
    bank: Bank
    optim: Optim
    train: Train
    eval: Eval
    log: Log
    checkpoint: Checkpoint
    own: tuple[tuple[str, Any], ...] = ()  # Outside code's own keys, with their values.
    # What no file holds: objects from Python and the loss's arrays, by the key that names them.
    given: Values = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, values: Values, given: Values | None = None) -> "Settings":
        """Returns the settings with these values, and defaults for the rest."""

        def build(section: Any, prefix: str) -> Any:
            if key := KEYS.get(prefix):
                value = values.get(prefix, key.default)
                return key.if_auto if key.auto and value == AUTO else value
            fields = _fields(section)
            return section(
                **{x.name: build(x.type, f"{prefix}.{x.name}".lstrip(".")) for x in fields}
            )

        owned = sorted(key for key in values if is_outside(values.get(owner_of(key) or "")))
        own = tuple((key, values[key]) for key in owned)
        return dataclasses.replace(build(cls, ""), own=own, given=given or {})

    def flat(self) -> dict[str, Any]:
        """Returns the values by dotted key, as a config would hold them."""
        values = {key: operator.attrgetter(key)(self) for key in KEYS} | dict(self.own)
        return {key: AUTO if value is None else value for key, value in values.items()}

    def replace(self, changes: Values) -> "Settings":
        return self.of(self.flat() | dict(changes), self.given)


def _fields(section: Any) -> list[dataclasses.Field[Any]]:
    """Returns the fields that are keys, or sections of keys."""
    fields = dataclasses.fields(section)
    return [x for x in fields if x.metadata or dataclasses.is_dataclass(x.type)]


def _keys(section: Any, prefix: str = "") -> Iterator[tuple[str, Key]]:
    for field in _fields(section):
        if field.metadata:
            yield prefix + field.name, field.metadata["key"]._replace(kind=field.type)
        else:
            yield from _keys(field.type, f"{field.name}.")


KEYS = dict(_keys(Settings))
