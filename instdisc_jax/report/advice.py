"""What to try after a poor verdict, with commands."""

import hashlib
import math
import os
import shlex

from instdisc_jax.config import flatten, preset
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.settings.keys import AUTO, KEYS
from instdisc_jax.settings.resolve import with_views
from instdisc_jax.training import recipe
from instdisc_jax.training.train import SUGGESTED

_PRESETS = ("auto", "adapt", "demo", "cifar10", "imagenet")  # From which the others derive.
_LONGER = 3  # Times the run's epochs.
_GIVEN_OTHERWISE = ("data.source", "init", "train.epochs", "train.minutes")


def recipe_flags(run: Snapshot) -> list[str]:
    """Returns the flags that repeat the run's recipe: the closest preset, and what differs.

    What that preset leaves automatic is chosen anew or comes from --init, except for unusual views.
    """
    stored = run.settings.flat()

    def flags(name: str) -> list[str]:
        values = flatten(preset(name))
        views = {key: x for key, x in values.items() if x == AUTO and key.startswith("augment.")}
        usual = with_views(stored | views) == stored
        changed = [
            f"--config.{key}={stored[key]}"
            for key, value in values.items()
            if value != stored[key] and key not in _GIVEN_OTHERWISE
            if value != AUTO or (key in views and not usual)
            if not KEYS[key].free or key == "data.tfds_dir"
        ]
        return [f"--config={name}", *changed]

    return min(map(flags, _PRESETS), key=len)


def advice(run: Snapshot, kind: str, source: str) -> list[tuple[str, str]]:
    """Returns words and a command for each thing to try. Each new run has its own directory."""

    def train(name: str, *flags: str) -> str:
        tag = hashlib.sha256(ascii((str(run.path), source)).encode()).hexdigest()[:4]
        return shlex.join(
            ["instdisc", "train", source, f"--workdir={run.path}-{name}-{tag}", *flags]
        )

    settings = run.settings
    if kind == "good" or not (source == "demo" or ":" in source or os.path.exists(source)):
        return []
    if kind == "unknown":
        return [("To measure accuracy, put some pictures in a subfolder for each class.", "")]
    if not settings.data.source:
        return [("Adapt it to these pictures:", train("adapted", f"--init={run.path}"))]

    if kind == "collapsed":
        words = "Check that the pictures differ, and train again with the default settings:"
        found = [(words, train("again", *([f"--init={settings.init}"] if settings.init else [])))]
    elif not run.step:  # It was fitted in closed form, which more time cannot improve.
        found = [("These pictures may suit an encoder trained on them alone:", train("new"))]
    elif run.step < recipe.total_steps(settings, run.num_instances):
        found = [("It has not finished: run its train command again to go on.", "")]
    else:
        epochs = f"--config.train.epochs={_LONGER * math.ceil(settings.train.epochs)}"
        command = train("longer", f"--init={run.path}", *recipe_flags(run), epochs)
        found = [("Train for longer, from these weights:", command)]
    if settings.init != SUGGESTED:
        found += [("Start from a pretrained encoder:", train("pretrained", f"--init={SUGGESTED}"))]
    return found
