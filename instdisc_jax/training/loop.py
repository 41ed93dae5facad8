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
) -> State:
    """Takes these steps, if any, and returns the state after the last, which it has saved.

    On a signal it saves, and raises KeyboardInterrupt. An evaluation that this cuts short is made
    by the next call.
    """
    owed = _owes_evaluation(s, path, split, steps.start)
    if not (steps or owed):
        return state
    with contextlib.ExitStack() as stack:
        writer = None
        if devices.is_first_host():
            writer = stack.enter_context(contextlib.closing(metrics.Writer(path, steps.start)))
            writer.describe(steps.start + 1, s.flat())

        def evaluate(step: int, state: State) -> None:
            similarity = writer and writer.last.get("bank_similarity")
            values = monitor(state, {"bank_similarity": similarity or 0.0}, True)
            del values["bank_similarity"]
            if writer:
                writer.amend(step, values)
                writer.flush()
                layout.write_unreadable(path, dict(split.unreadable))

        if owed:
            evaluate(steps.start, state)
        if steps:
            state = _take_steps(s, path, split, channels, monitor, state, steps, writer)
            if _evaluates(s, split, steps.stop):
                evaluate(steps.stop, state)
    return state


def _evaluates(s: Settings, split: Split, step: int) -> bool:
    every = s.eval.every_epochs * order.steps_per_epoch(len(split), s.train.batch_size)
    return every > 0 and (step % every == 0 or step == recipe.total_steps(s, len(split)))


def _owes_evaluation(s: Settings, path: epath.Path, split: Split, step: int) -> bool:
    """Returns whether the step is one to evaluate, and its record shows that it was not."""
    if not (step and _evaluates(s, split, step)):
        return False
    records = []
    with contextlib.suppress(OSError):  # No failure of the log stops a run.
        records = [x for x in metrics.read(path) if x["step"] == step]
    return devices.on_any_host(any("bank_dimensions" not in x for x in records))


def _take_steps(
    s: Settings,
    path: epath.Path,
    split: Split,
    channels: int,
    monitor: Monitor,
    state: State,
    steps: range,
    writer: metrics.Writer | None,
) -> State:
    """Saves the last of the steps, and leaves its evaluation to the caller."""
    per_epoch = order.steps_per_epoch(len(split), s.train.batch_size)
    last = recipe.total_steps(s, len(split))
    log.info(
        f"{f'Resuming at step {steps.start}: ' if steps.start else 'Training '}{s.model.name} on "
        f"{len(split)} images at {s.data.image_size} px, batch {s.train.batch_size}, "
        f"{s.train.epochs:.4g} epochs ({last} steps), "
        f"on {jax.device_count()} × {jax.local_devices()[0].device_kind}, into {path}."
    )
    batches, take_step = recipe.batches(s, split, channels), recipe.build_step(s, len(split))
    health, saved_at = Health(s), time.monotonic()

    # Signals stay deferred until the saver has finished writing.
    with contextlib.ExitStack() as unsaved, contextlib.ExitStack() as stack:
        saver = stack.enter_context(checkpoint.Saver(path, s.checkpoint.keep))
        feed = stack.enter_context(Feed(batches.between(steps.start, steps.stop)))
        progress = stack.enter_context(Progress(batches.size, steps, f"{health.cure}."))
        numbers = _profiled(steps, s.log.profile_step, writer)

        for step in stack.enter_context(contextlib.closing(numbers)):
            state, outputs = take_step(state, feed.next())
            if step == steps.start + 1:  # While it compiled, there was nothing to lose.
                unsaved.enter_context(signals.deferred())
            feed.started(outputs["loss"])
            progress.advance(step, outputs["loss"], feed.idle_seconds)

            evaluating = _evaluates(s, split, step) and step != steps.stop
            logging_now = evaluating or step % s.log.every_steps == 0
            saving = step % s.checkpoint.every_steps == 0 or step == steps.stop
            if logging_now or jax.process_count() == 1:  # Hosts compare clocks only now and then.
                minutes = (time.monotonic() - saved_at) / 60
                saving |= devices.on_any_host(minutes > s.checkpoint.every_minutes)
            if not (logging_now or saving or devices.stop.requested):
                continue

            measured = progress.measure(step, state, outputs, feed.idle_seconds)
            values = monitor(state, measured, False) | {"epoch": step / per_epoch}
            if evaluating and not devices.stop.requested:
                with signals.abandoned_on_stop():
                    values |= monitor(state, measured, True)
            if writer:
                writer.write(step, values)
                health.check(step, values)
            saver.check()
            stopping = devices.stop.requested
            if saving or stopping:
                if writer:
                    writer.flush()
                    layout.write_unreadable(path, dict(split.unreadable))
                state = saver.save(step, state, unfitted=step == last and s.model.readout)
                saved_at = time.monotonic()
            if stopping:
                break
            progress.restart_clock(step, feed.idle_seconds)
    return state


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
