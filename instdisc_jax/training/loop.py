"""The training loop, for any step that ends in `method.step.descend`."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax

from instdisc_jax import devices
from instdisc_jax.data.batches import Batches
from instdisc_jax.data.feed import Feed
from instdisc_jax.errors import Diverged
from instdisc_jax.method.step import Batch, Metrics, State
from instdisc_jax.progress import Progress

log = logging.getLogger(__name__)

_MOST_SKIPPED = 10  # Steps in a row that are not finite.
_PROFILED_STEPS = 5


def run(
    take_step: Callable[[State, Batch], tuple[State, Metrics]],
    state: State,
    batches: Batches,
    steps: range,
    wanted: Callable[[int], bool],
    profile: tuple[int, str] = (0, ""),
    cure: str = "",
) -> Generator[tuple[int, dict[str, Any]], None, None]:
    """Updates the mapped `state` in place. After the last step and those that are `wanted`, waits
    for the devices and gives the number of steps taken, with the metrics.
    """
    start, stop = steps.start, steps.stop
    with Progress(batches.size, steps) as progress, Feed(batches.between(start, stop)) as feed:
        for step in _profiled(range(start + 1, stop + 1), *profile):
            new, metrics = take_step(state, feed.next())
            state.update(new)
            feed.started(metrics["loss"])
            progress.advance(step)
            if wanted(step) or step == stop:
                values = devices.first(metrics | {"skipped": state["skipped"]})
                values = {name: x if x.ndim else x.item() for name, x in values.items()}
                values |= progress.show(step, values["loss"], feed.idle_seconds)
                skipped = int(devices.first(state["skipped_in_a_row"]))
                if skipped >= min(len(steps) if step == stop else _MOST_SKIPPED, _MOST_SKIPPED):
                    raise Diverged(
                        f"Training has diverged: the loss or its gradient was not finite in the "
                        f"last {skipped} steps up to step {step}. {cure}"
                    )
                yield step, values
            elif step == start + 1:
                metrics["loss"].block_until_ready()
            else:
                continue
            progress.restart_clock(step, feed.idle_seconds)


def _profiled(steps: range, after: int, folder: str) -> Iterator[int]:
    """Counts through `steps`, and has the profiler trace the few that follow step `after`."""
    traced = range(after + 1, after + 1 + _PROFILED_STEPS) if after else range(0)
    with contextlib.ExitStack() as trace:
        for step in steps:
            if traced and step == traced.start:
                # A profiler that fails to write stays on, so it gets a folder of its own.
                scratch = trace.enter_context(tempfile.TemporaryDirectory())
                trace.callback(_keep_profile, scratch, folder)
                trace.enter_context(jax.profiler.trace(scratch))
            yield step
            if traced and step == traced[-1]:
                jax.block_until_ready(jax.live_arrays())
                trace.close()


def _keep_profile(scratch: str, folder: str) -> None:
    try:
        shutil.copytree(scratch, folder, dirs_exist_ok=True)
    except OSError as error:
        log.warning("Cannot write the profile: %s. Training goes on.", error)
