"""Sizes a new run to `train.minutes`, by timing a few steps that are then thrown away."""

import contextlib
import logging
import time

import jax
import numpy as np
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.config import updated
from instdisc_jax.data import order
from instdisc_jax.training import automatic, limits, recipe
from instdisc_jax.training.planning import Plan

log = logging.getLogger(__name__)

_WARM, _MOST_STEPS = 3, 200
_SPARE = 0.95  # For logs, checkpoints, and a machine's moods.
_FORWARD = 0.4  # Of a training pass.

clock = time.monotonic


def sized(plan: Plan, given: ConfigDict, began: float, embedded: int) -> Plan:
    """The work `began` at that `clock`, and will end by embedding so many images."""
    config, count, start = plan.config, len(plan.split), clock()
    if plan.resuming or not config.train.minutes:
        return plan
    state, step = recipe.initial_state(config, count), recipe.build_step(config, count)
    batches, times = recipe.batches(config, plan.split, plan.channels), []
    with contextlib.closing(batches.between(0, _MOST_STEPS)) as coming:
        for batch in coming:
            state, _ = jax.block_until_ready(step(state, batch))
            times.append(clock())
            if len(times) > _WARM and devices.on_any_host(
                times[-1] - times[_WARM - 1] > min(0.6 * config.train.minutes, 5)
            ):
                break
    seconds = (times[-1] - times[_WARM - 1]) / (len(times) - _WARM)
    # Loading and compiling come again, since the schedule is part of the step.
    left = 60 * config.train.minutes - (clock() - began) - (times[0] - start)
    view = recipe.augmentation(config)
    left -= (
        (embedded * _FORWARD * (config.data.image_size / view.image_size) ** 2)
        * seconds
        / (view.views * config.train.batch_size)
    )
    fit = _SPARE * left / (seconds * order.steps_per_epoch(count, config.train.batch_size))
    epochs = int(devices.from_all_hosts(np.array([fit], np.float32)).min())
    if epochs < 1:
        log.warning(
            "Even one epoch takes longer than %g minutes; training one.", config.train.minutes
        )
    config = updated(config, {"train.epochs": max(epochs, 1)})
    config = automatic.for_epochs(updated(config, {key: given[key] for key in automatic.BY_EPOCHS}))
    limits.require_room(config, count)
    log.info("Chose train.epochs=%d for %g minutes.", config.train.epochs, config.train.minutes)
    return plan._replace(config=config)
