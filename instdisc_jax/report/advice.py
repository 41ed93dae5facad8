"""What to try after a poor verdict, with commands."""

import enum
import hashlib
import math
import os
import shlex
from typing import NamedTuple

from instdisc_jax.config import flatten, preset
from instdisc_jax.data import readings
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.settings.keys import AUTO, KEYS
from instdisc_jax.settings.resolve import TERM_WEIGHTS, with_views
from instdisc_jax.training import recipe
from instdisc_jax.training.train import SUGGESTED

# The presets from which the others derive.
_PRESETS = ("auto", "adapt", "distill", "demo", "cifar10", "imagenet")
_LONGER = 3  # Times the run's epochs.
_GIVEN_OTHERWISE = ("data.source", "init", "train.epochs", "train.minutes")


class Remedy(enum.Enum):
    LABEL = enum.auto()
    NO_LABELS = enum.auto()
    ADAPT = enum.auto()
    AGAIN = enum.auto()
    FROM_SCRATCH = enum.auto()
    FINISH = enum.auto()
    LONGER = enum.auto()
    PRETRAINED = enum.auto()


class Advice(NamedTuple):
    remedy: Remedy
    command: str = ""


def recipe_flags(run: Snapshot) -> list[str]:
    """Returns the flags that repeat the run's recipe: the closest preset, and what differs.

    What that preset leaves automatic is chosen anew or comes from --init, except for unusual views.
    """
    stored = run.settings.flat()

    def is_unusual_weight(key: str) -> bool:
        return key in TERM_WEIGHTS and stored[key] != TERM_WEIGHTS[key]

    def flags(name: str) -> list[str]:
        values = flatten(preset(name))
        views = {key: x for key, x in values.items() if x == AUTO and key.startswith("augment.")}
        usual = with_views(stored | views) == stored
        changed = [
            f"--config.{key}={stored[key]}"
            for key, value in values.items()
            if value != stored[key] and key not in _GIVEN_OTHERWISE
            if value != AUTO or (key in views and not usual) or is_unusual_weight(key)
            if not KEYS[key].free or key == "data.tfds_dir"
        ]
        return [f"--config={name}", *changed]

    return min(map(flags, _PRESETS), key=len)


def can_be_read(source: str) -> bool:
    return source == "demo" or ":" in source or os.path.exists(source)


def without_labels(run: Snapshot, source: str) -> Advice:
    gallery = readings.Reading.ALL.value + readings.parse(source)[1]
    command = shlex.join(["instdisc", "report", str(run.path), f"--gallery={gallery}"])
    return Advice(Remedy.NO_LABELS, command)


def training(run: Snapshot, source: str, collapsed: bool = False) -> list[Advice]:
    """Returns ways to a better encoder for these pictures. Each new run has its own directory."""

    def train(name: str, *flags: str) -> str:
        tag = hashlib.sha256(ascii((str(run.path), source)).encode()).hexdigest()[:4]
        return shlex.join(
            ["instdisc", "train", source, f"--workdir={run.path}-{name}-{tag}", *flags]
        )

    settings = run.settings
    if not settings.data.source:
        return [Advice(Remedy.ADAPT, train("adapted", f"--init={run.path}"))]
    if collapsed:
        start = [f"--{key}={x}" for key in ("init", "teacher") if (x := getattr(settings, key))]
        first = Advice(Remedy.AGAIN, train("again", *start))
    elif not run.step:  # It was fitted in closed form, which more time cannot improve.
        first = Advice(Remedy.FROM_SCRATCH, train("new"))
    elif run.step < recipe.total_steps(settings, run.num_instances):
        first = Advice(Remedy.FINISH)
    else:
        epochs = f"--config.train.epochs={_LONGER * math.ceil(settings.train.epochs)}"
        command = train("longer", f"--init={run.path}", *recipe_flags(run), epochs)
        first = Advice(Remedy.LONGER, command)
    if settings.init == SUGGESTED:
        return [first]
    return [first, Advice(Remedy.PRETRAINED, train("pretrained", f"--init={SUGGESTED}"))]
