"""Tells the user how training goes: a bar, or lines where there is no terminal."""

import contextlib
import logging
import sys
import time
from typing import Any

import jax
from tqdm import tqdm

from instdisc_jax import devices
from instdisc_jax.errors import Diverged
from instdisc_jax.method.step import Metrics, State

log = logging.getLogger(__name__)

_LINE_SECONDS = 10
_MOST_SKIPPED = 10  # Steps in a row that are not finite.
_TIMED_STEPS, _TIMED_SECONDS = 20, 5  # The first to pass gives the expected time.


class Progress(contextlib.AbstractContextManager["Progress"]):
    def __init__(self, batch_size: int, steps: range, cure: str = ""):
        self._cure = cure  # For divergence.
        self._batch_size, self._start, self._stop = batch_size, steps.start, steps.stop
        layout = "{percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}"
        quiet = None if devices.is_first_host() else True  # With None, only a terminal shows it.
        if not quiet and "ipykernel" in sys.modules:  # A notebook can redraw it too.
            quiet = False
        self._bar = tqdm(
            initial=steps.start, total=steps.stop, bar_format=layout, disable=quiet, smoothing=0.05
        )
        self._began = self._last_line = time.perf_counter()
        self._window = (steps.start, self._began, 0.0)  # Its first step, time, and idle time.
        self._time_told = False

    def restart_clock(self, step: int, idle_seconds: float) -> None:
        """Leaves what came before, such as compiling or evaluating, out of the rate."""
        self._window = (step, time.perf_counter(), idle_seconds)

    def advance(self, step: int, loss: jax.Array, idle_seconds: float) -> None:
        self._bar.update()
        done, now = step - self._start - 1, time.perf_counter()
        if done == 0:
            loss.block_until_ready()
            now = time.perf_counter()
            log.info("Compiled and took the first step in %.0f s.", now - self._began)
            self._began = now
        elif done == 1 and self._window[0] == self._start:  # Leave compiling out of the rate.
            self._window = step - 1, self._began, idle_seconds
        elif done >= _TIMED_STEPS or done > 4 and now - self._began > _TIMED_SECONDS:
            if not self._time_told and self._stop - step > done:
                # The host is a step or two ahead of the devices.
                seconds = (now - self._began) / (done - 1) * (self._stop - step)
                log.info("Expected time: about %s.", _duration(seconds))
            self._time_told = True

    def measure(
        self, step: int, state: State, metrics: Metrics, idle_seconds: float
    ) -> dict[str, Any]:
        """Waits for the devices, and returns the step's metrics with the rates since the last."""
        values = devices.first(metrics | {k: state[k] for k in ("skipped", "skipped_in_a_row")})
        values = {name: x if x.ndim else x.item() for name, x in values.items()}
        skipped, loss = values.pop("skipped_in_a_row"), values["loss"]
        if skipped >= _MOST_SKIPPED or step == self._stop and skipped >= step - self._start:
            raise Diverged(
                f"Training has diverged: the loss or its gradient was not finite in the last "
                f"{skipped} steps up to step {step}. {self._cure}"
            )
        (first, since, idle_before), now = self._window, time.perf_counter()
        rate = (step - first) * self._batch_size / (now - since)
        waiting = (idle_seconds - idle_before) / (now - since)
        status = f"loss {loss:.3f}, {rate:.{0 if rate >= 10 else 1}f} images/s"
        status += f", {waiting:.0%} waiting for data"
        self._bar.set_postfix_str(status)
        if self._bar.disable and (now - self._last_line > _LINE_SECONDS or step == self._stop):
            self._last_line = now
            left = _duration((self._stop - step) * self._batch_size / rate)
            log.info("Step %d of %d: %s, %s left.", step, self._stop, status, left)
        return values | {"images_per_second": rate, "data_wait": waiting}

    def __exit__(self, *_: Any) -> None:
        self._bar.close()


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
