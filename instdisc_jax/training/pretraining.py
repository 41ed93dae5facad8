"""Training by instance discrimination: the loop, with its log and its checkpoints."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import jax
from etils import epath

from instdisc_jax import devices
from instdisc_jax.data import cache, order
from instdisc_jax.errors import Stopped
from instdisc_jax.method.step import State
from instdisc_jax.runs import checkpoint, layout, metrics
from instdisc_jax.training import loop, recipe, signals, starting
from instdisc_jax.training.health import Health
from instdisc_jax.training.planning import Plan

log = logging.getLogger(__name__)

# From the state, a step's metrics, and whether an evaluation is due: the numbers to log.
Monitor = Callable[[State, dict[str, Any], bool], dict[str, float]]


def train(plan: Plan, path: epath.Path, monitor: Monitor) -> bool:
    """Goes as far as the config says, and tells whether the run has finished."""
    config, last = plan.config, recipe.total_steps(plan.config, len(plan.split))
    stop = min(config.train.stop_after_steps or last, last)
    step, state = starting.start(plan, path)
    if step < stop:
        log.info(
            f"{f'Resuming at step {step}: ' if step else 'Training '}{config.model.name} on "
            f"{len(plan.split)} images at {config.data.image_size} px, "
            f"batch {config.train.batch_size}, {config.train.epochs} epochs ({last} steps), "
            f"on {jax.device_count()} × {jax.local_devices()[0].device_kind}, into {path}."
        )
        _take_steps(plan, path, state, range(step, stop), monitor)
    step = max(step, stop)
    ending = (
        f"is saved at step {step} of {last}" if step < last else f"has finished its {last} steps"
    )
    log.info("%s %s.", path, ending)
    return step == last


def _take_steps(plan: Plan, path: epath.Path, state: State, steps: range, monitor: Monitor) -> None:
    config, split, saves = plan.config, plan.split, plan.config.checkpoint
    epoch_steps = order.steps_per_epoch(len(split), config.train.batch_size)
    if config.data.cache_dir:  # The smallest crop still has as many pixels as the encoder takes.
        side = math.ceil(config.data.image_size / math.sqrt(config.augment.min_area))
        split = split.with_white(config.data.white_level)
        split = cache.cached(split, config.data.source, config.data.cache_dir, side)
    batches, health = recipe.batches(config, split, plan.channels), Health(config)
    every, last = config.eval.every_epochs * epoch_steps, config.train.epochs * epoch_steps
    stopping = evaluating = saving = False

    def wanted(step: int) -> bool:
        nonlocal stopping, evaluating, saving
        evaluating = every > 0 and (step % every == 0 or step == last)
        stopping = devices.stop.requested
        saving = step % saves.every_steps == 0 or stopping or step == steps.stop
        logged = step % config.log.every_steps == 0 or evaluating
        if logged or jax.process_count() == 1:  # Hosts compare clocks only now and then.
            saving |= devices.on_any_host(time.monotonic() - saved_at > 60 * saves.every_minutes)
        return logged or saving

    take_step, cure = recipe.build_step(config, len(split)), f"{health.cure}, and start again."
    with contextlib.ExitStack() as stack:
        stack.enter_context(signals.deferred())
        saved_at, profile = time.monotonic(), (0, "")
        saver = stack.enter_context(checkpoint.Saver(path, saves.keep))
        writer = devices.is_first_host() and metrics.Writer(path, steps.start)
        if writer:
            stack.callback(writer.close)
            profile = config.log.profile_step, str(writer.folder / "tensorboard")
        taken = loop.run(take_step, state, batches, steps, wanted, profile, cure)
        for step, values in stack.enter_context(contextlib.closing(taken)):
            values = monitor(state, values, evaluating) | {"epoch": step / epoch_steps}
            if writer:
                writer.write(step, values)
                health.check(step, values)
            saver.check()
            if saving:
                if writer:
                    writer.flush()
                    layout.write_unreadable(path, dict(split.unreadable))
                state.update(saver.save(step, state))
                saved_at = time.monotonic()
            if stopping:
                break
    if stopping:
        raise Stopped(f"Saved step {step} and stopped. Run the same command to go on.")
