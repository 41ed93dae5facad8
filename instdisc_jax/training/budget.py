"""Sizes a new run to `train.minutes`, by timing a few steps that are then thrown away."""

import contextlib
import logging
import time
from typing import NamedTuple

import jax
import numpy as np

from instdisc_jax import devices
from instdisc_jax.data import order
from instdisc_jax.data.split import Split
from instdisc_jax.evaluate import readout
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe

log = logging.getLogger(__name__)

_WARM, _MOST_STEPS = 3, 500
_TIMED, _MOST_TIMED = 0.015, 20  # The share of the budget that is spent on timing, and its seconds.
_SPARE = 0.92  # For logs and checkpoints, and since a long run is slower than a few steps.
_FORWARD = 0.4  # Of a training pass.

clock = time.monotonic


class Time(NamedTuple):
    """What else the budget must cover."""

    began: float  # By `clock`.
    embedded: int  # Images that will be embedded afterwards.


def epochs(s: Settings, split: Split, channels: int, began: float, embedded: int) -> float:
    """Returns the epochs that fit, if work `began` at that `clock` and ends by embedding images."""
    minutes, start, times = s.train.minutes, clock(), []
    timed = min(_TIMED * 60 * minutes, _MOST_TIMED)
    state, step = recipe.initial_state(s, len(split)), recipe.build_step(s, len(split))
    with contextlib.closing(recipe.batches(s, split, channels).between(0, _MOST_STEPS)) as batches:
        for batch in batches:
            state, _ = jax.block_until_ready(step(state, batch))
            times.append(clock())
            enough = len(times) > _WARM and times[-1] - times[_WARM - 1] > timed
            if devices.on_any_host(enough):
                break
    seconds = (times[-1] - times[_WARM - 1]) / (len(times) - _WARM)
    # Loading and compiling come again, since the schedule is part of the step.
    left = 60 * minutes - (clock() - began) - (times[0] - start)
    pixels = s.train.batch_size * sum(x.views * x.image_size**2 for x in recipe.augmentations(s))
    if s.model.readout:  # It is fitted to images and their views, and may mirror all it embeds.
        embedded = (embedded + 2 * min(len(split), readout.MOST_IMAGES)) * (1 + s.augment.flip)
    fit = _SPARE * (left / seconds - _FORWARD * embedded * s.data.image_size**2 / pixels)
    steps = int(devices.from_all_hosts(np.array([fit], np.float32)).min())
    per_epoch = order.steps_per_epoch(len(split), s.train.batch_size)
    if steps < per_epoch:
        log.warning("Even one epoch takes longer than %g minutes; training one.", minutes)
    return max(round(steps / per_epoch, 3), 1)
