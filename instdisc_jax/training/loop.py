"""The training loop."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Iterator
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from instdisc_jax import checkpoint, devices, gallery, layout, recipe
from instdisc_jax.config import defaults, updated, validate
from instdisc_jax.data import cache, order
from instdisc_jax.data.batches import Batches
from instdisc_jax.data.feed import Feed
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Dataset
from instdisc_jax.errors import Diverged, Stopped
from instdisc_jax.evaluate import baselines
from instdisc_jax.evaluate.monitor import Monitor
from instdisc_jax.method.step import State
from instdisc_jax.run import load
from instdisc_jax.training import planning, starting
from instdisc_jax.training.progress import Progress
from instdisc_jax.training.signals import stop_requests

log = logging.getLogger(__name__)

_MOST_SKIPPED = 10  # Steps in a row that are not finite.
_PROFILED_STEPS = 5
_MOST_EMBEDDED = 100_000  # Pictures. More are left to the first command that needs them.


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> None:
    """Trains a run in `workdir`, or goes on with the one that is there.

    Raises InputError for wrong input. On SIGTERM or Ctrl-C, saves and raises KeyboardInterrupt.
    """
    config = updated(defaults(), config)
    validate(config)
    train_on(open_source(config.data.source, config.data.tfds_dir), config, layout.locate(workdir))


def train_on(dataset: Dataset, config: ConfigDict, path: epath.Path) -> None:
    plan = planning.plan(config, path, dataset)
    config, last = plan.config, recipe.total_steps(plan.config, len(plan.split))
    stop = min(config.train.stop_after_steps or last, last)
    with layout.claim(path) if devices.is_first_host() else contextlib.nullcontext():
        step, state = starting.start(plan, path)
        if step < stop:
            _log_start(plan, path, step, last)
            _loop(plan, dataset, path, state, step, stop)
        del state
        if max(step, stop) < last:
            log.info("%s is saved at step %d of %d.", path, max(step, stop), last)
            return
        few = sum(map(len, dataset.splits.values())) <= _MOST_EMBEDDED
        if dataset.folder and few and jax.process_count() == 1:
            gallery.refresh(load(path), dataset)
        log.info("%s has finished its %d steps.", path, last)
    if config.eval.baselines:
        comparison = baselines.compare(load(path), dataset)
        if devices.is_first_host():
            print(comparison)


def _log_start(plan: planning.Plan, path: epath.Path, step: int, last: int) -> None:
    config = plan.config
    log.info(
        f"{f'Resuming at step {step}: ' if step else 'Training '}{config.model.name} on "
        f"{len(plan.split)} images at {config.data.image_size} px, "
        f"batch {config.train.batch_size}, {config.train.epochs} epochs ({last} steps), "
        f"on {jax.device_count()} × {jax.local_devices()[0].device_kind}, into {path}."
    )


def _loop(
    plan: planning.Plan, dataset: Dataset, path: epath.Path, state: State, start: int, stop: int
) -> None:
    config, split = plan.config, plan.split
    epoch_steps = order.steps_per_epoch(len(split), config.train.batch_size)
    last, monitor = recipe.total_steps(config, len(split)), Monitor(config, dataset, split)
    if config.data.cache_dir:  # The smallest crop still has as many pixels as the encoder takes.
        side = math.ceil(config.data.image_size / math.sqrt(config.augment.min_area))
        split = cache.cached(split, dataset.source, config.data.cache_dir, side)
    batches = Batches(split, config, plan.channels)
    train_step = recipe.build_step(config, len(split), batches.resident)

    with (
        stop_requests() as should_stop,
        checkpoint.Saver(path, config.checkpoint.keep) as saver,
        Progress(config, path, start, stop) as progress,
        Feed(batches.between(start, stop)) as feed,
    ):
        saved_at = time.monotonic()
        for step in _profiled(range(start + 1, stop + 1), config.log.profile_step, path):
            state, metrics = train_step(state, feed.next())
            feed.started(metrics["loss"])
            if step == start + 1 < stop and step % config.log.every_steps:
                metrics["loss"].block_until_ready()
                progress.restart_clock(step, feed.idle_seconds)
            progress.advance(step)

            every = config.eval.every_epochs * epoch_steps
            evaluating = every > 0 and (step % every == 0 or step == last)
            stopping = should_stop(step) and step < stop
            logging_ = step % config.log.every_steps == 0 or evaluating or stopping or step == stop
            saving = step % config.checkpoint.every_steps == 0 or stopping or step == stop
            if logging_ or jax.process_count() == 1:  # Hosts compare clocks only now and then.
                due = time.monotonic() - saved_at > 60 * config.checkpoint.every_minutes
                saving |= devices.on_any_host(due)

            if logging_:
                values = _read(state, metrics, monitor) | {"epoch": step / epoch_steps}
                values |= progress.rates(step, feed.idle_seconds)
                progress.record(step, values | (monitor.knn(state) if evaluating else {}))
                saver.check()
            if logging_ or saving:
                _require_finite(state, step, stop - start if step == stop else _MOST_SKIPPED)
            if saving:
                progress.flush()
                if devices.is_first_host():
                    layout.write_unreadable(path, dict(split.unreadable))
                state, saved_at = saver.save(step, state), time.monotonic()
            if logging_:
                progress.restart_clock(step, feed.idle_seconds)
            if stopping:
                break
    if stopping:
        raise Stopped(f"Saved step {step} and stopped. Run the same command to go on.")


def _read(state: State, metrics: dict[str, jax.Array], monitor: Monitor) -> dict[str, float]:
    """Waits for the devices."""
    values: dict[str, Any] = devices.first(metrics | {"skipped": state["skipped"]})
    relatives = monitor.relatives(values.pop("relatives")) if "relatives" in values else {}
    return {name: x.item() for name, x in values.items()} | relatives


def _require_finite(state: State, step: int, most_skipped: int) -> None:
    skipped = int(devices.first(state["skipped_in_a_row"]))
    if skipped >= min(most_skipped, _MOST_SKIPPED):
        raise Diverged(
            f"Training has diverged: the loss or its gradient was not finite in the last {skipped} "
            f"steps up to step {step}. Start again with a lower optim.learning_rate."
        )


def _profiled(steps: range, after: int, path: epath.Path) -> Iterator[int]:
    """Counts through `steps`, and has the profiler trace the few that follow step `after`."""
    traced = range(after + 1, after + 1 + _PROFILED_STEPS) if after else range(0)
    with contextlib.ExitStack() as trace:
        for step in steps:
            if traced and step == traced.start:
                trace.enter_context(jax.profiler.trace(str(path / "tensorboard")))
            yield step
            if traced and step == traced[-1]:
                jax.block_until_ready(jax.live_arrays())
                trace.close()
