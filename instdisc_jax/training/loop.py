"""The training loop: steps, with their log and checkpoints."""

import contextlib
import logging
import shutil
import tempfile
import time
from collections.abc import Generator
from pathlib import Path

import jax
from etils import epath

from instdisc_jax import devices
from instdisc_jax.data import order
from instdisc_jax.data.feed import Feed
from instdisc_jax.data.split import Split
from instdisc_jax.errors import Stopped
from instdisc_jax.evaluate import readout
from instdisc_jax.evaluate.monitor import Monitor
from instdisc_jax.method.step import State
from instdisc_jax.progress import Progress
from instdisc_jax.runs import checkpoint, layout, metrics
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe, signals
from instdisc_jax.training.health import Health

log = logging.getLogger(__name__)

_PROFILED_STEPS = 5


def run(
    s: Settings,
    path: epath.Path,
    split: Split,
    channels: int,
    monitor: Monitor,
    state: State,
    steps: range,
) -> None:
    """Takes these steps, and saves after the last. On a signal, saves and raises `Stopped`."""
    per_epoch = order.steps_per_epoch(len(split), s.train.batch_size)
    last, evaluate_every = recipe.total_steps(s, len(split)), s.eval.every_epochs * per_epoch
    log.info(
        f"{f'Resuming at step {steps.start}: ' if steps.start else 'Training '}{s.model.name} on "
        f"{len(split)} images at {s.data.image_size} px, batch {s.train.batch_size}, "
        f"{s.train.epochs:.4g} epochs ({last} steps), "
        f"on {jax.device_count()} × {jax.local_devices()[0].device_kind}, into {path}."
    )
    batches, take_step = recipe.batches(s, split, channels), recipe.build_step(s, len(split))
    health, saved_at, stopping = Health(s), time.monotonic(), False

    with contextlib.ExitStack() as stack:
        stack.enter_context(signals.deferred())
        saver = stack.enter_context(checkpoint.Saver(path, s.checkpoint.keep))
        writer = None
        if devices.is_first_host():
            writer = stack.enter_context(contextlib.closing(metrics.Writer(path, steps.start)))
        feed = stack.enter_context(Feed(batches.between(steps.start, steps.stop)))
        progress = stack.enter_context(Progress(batches.size, steps, f"{health.cure}."))
        numbers = _profiled(steps, s.log.profile_step, writer)

        for step in stack.enter_context(contextlib.closing(numbers)):
            state, outputs = take_step(state, feed.next())
            feed.started(outputs["loss"])
            progress.advance(step, outputs["loss"], feed.idle_seconds)

            stopping = devices.stop.requested
            evaluating = evaluate_every > 0 and (step % evaluate_every == 0 or step == last)
            logging_now = evaluating or step % s.log.every_steps == 0
            saving = stopping or step % s.checkpoint.every_steps == 0 or step == steps.stop
            if logging_now or jax.process_count() == 1:  # Hosts compare clocks only now and then.
                minutes = (time.monotonic() - saved_at) / 60
                saving |= devices.on_any_host(minutes > s.checkpoint.every_minutes)
            if not (logging_now or saving):
                continue

            values = progress.measure(step, state, outputs, feed.idle_seconds)
            values = monitor(state, values, evaluating) | {"epoch": step / per_epoch}
            if writer:
                writer.write(step, values)
                health.check(step, values)
            saver.check()
            if step == last:
                state |= readout.if_asked(s, (state["params"], state["stats"]), split)
            if saving:
                if writer:
                    writer.flush()
                    layout.write_unreadable(path, dict(split.unreadable))
                state, saved_at = saver.save(step, state), time.monotonic()
            if stopping:
                break
            progress.restart_clock(step, feed.idle_seconds)
    if stopping:
        raise Stopped(f"Saved step {step} and stopped. Run the same command to go on.")


def _profiled(
    steps: range, after: int, writer: metrics.Writer | None
) -> Generator[int, None, None]:
    """Yields the count of steps taken, while the profiler traces the few after step `after`."""
    with contextlib.ExitStack() as trace:
        for step in range(steps.start + 1, steps.stop + 1):
            if writer and after and step == after + 1:
                # A profiler that fails to write stays on, so it gets a folder of its own.
                scratch = trace.enter_context(tempfile.TemporaryDirectory())
                trace.callback(_keep_profile, scratch, writer.folder / "tensorboard")
                trace.enter_context(jax.profiler.trace(scratch))
            yield step
            if after and step == after + _PROFILED_STEPS:
                jax.block_until_ready(jax.live_arrays())
                trace.close()


def _keep_profile(scratch: str, folder: Path) -> None:
    try:
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
    except OSError as error:
        log.warning("Cannot write the profile: %s. Training goes on.", error)
