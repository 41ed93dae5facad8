"""Tells the user how training goes: the bar, the log, and warnings in plain words."""

import contextlib
import logging
import math
import time
from typing import Any

from etils import epath
from ml_collections import ConfigDict
from tqdm import tqdm

from instdisc_jax import devices, metrics

log = logging.getLogger(__name__)

_LINE_SECONDS = 10  # Between lines of progress, where there is no terminal for a bar.
_TIMED_STEPS, _TIMED_SECONDS = 20, 5  # The first to pass gives the expected time.


class Progress(contextlib.AbstractContextManager["Progress"]):
    """On the first host; on the others it does nothing."""

    def __init__(self, config: ConfigDict, path: epath.Path, start: int, stop: int):
        self._config, self._start, self._stop = config, start, stop
        self._writer = metrics.Writer(path, start) if devices.is_first_host() else None
        layout = "{percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}"
        quiet = None if self._writer else True
        self._bar = tqdm(
            initial=start, total=stop, bar_format=layout, disable=quiet, smoothing=0.05
        )
        self._began = self._last_line = time.perf_counter()
        self._window = (start, self._began, 0.0)  # Its first step, its time, idle time before it.
        self._warned: set[str] = set()
        self._lowest_loss = math.inf

    def restart_clock(self, step: int, idle_seconds: float) -> None:
        """Leaves what came before, such as compiling or evaluating, out of the rate."""
        self._window = (step, time.perf_counter(), idle_seconds)

    def advance(self, step: int) -> None:
        self._bar.update()
        done, now = step - self._start - 1, time.perf_counter()
        if done == 0:
            log.info("Compiled and took the first step in %.0f s.", now - self._began)
            self._began = now
        elif done >= _TIMED_STEPS or done > 4 and now - self._began > _TIMED_SECONDS:
            if "time" not in self._warned and self._stop - step > done:
                # The host is a step or two ahead of the devices.
                seconds = (now - self._began) / (done - 1) * (self._stop - step)
                log.info("Expected time: about %s.", _duration(seconds))
            self._warned.add("time")

    def rates(self, step: int, idle_seconds: float) -> dict[str, float]:
        """Since the clock was restarted. Call it once the devices have finished `step`."""
        first, since, idle_before = self._window
        seconds = time.perf_counter() - since
        return {
            "images_per_second": (step - first) * self._config.train.batch_size / seconds,
            "data_wait": (idle_seconds - idle_before) / seconds,
        }

    def record(self, step: int, values: dict[str, float]) -> None:
        if self._writer is None:
            return
        self._writer.write(step, values)
        rate = values["images_per_second"]
        status = f"loss {values['loss']:.3f}, {rate:.{0 if rate >= 10 else 1}f} images/s"
        status += f", {values['data_wait']:.0%} waiting for data"
        self._bar.set_postfix_str(status)
        now = time.perf_counter()
        if self._bar.disable and (now - self._last_line > _LINE_SECONDS or step == self._stop):
            self._last_line = now
            left = _duration((self._stop - step) * self._config.train.batch_size / rate)
            log.info("Step %d of %d: %s, %s left.", step, self._stop, status, left)
        if "bank_knn_top1" in values:
            top1, k = values["bank_knn_top1"], self._config.eval.k
            log.info("Epoch %.0f: kNN against the bank, k = %d: %.1f%%.", values["epoch"], k, top1)
        for topic, warning in self._warnings(step, values).items():
            if topic not in self._warned:
                self._warned.add(topic)
                log.warning(warning)

    def _warnings(self, step: int, values: dict[str, float]) -> dict[str, str]:
        config, loss, warnings = self._config, values["loss"], {}
        cure = "Lower optim.learning_rate"
        if config.loss.name == "nce" and config.loss.z_momentum == 1:
            cure = "A frozen Z suits only the paper's data: set --config.loss.z_momentum=0.9"
        if values["skipped"]:
            warnings["skipped"] = (
                f"{values['skipped']:.0f} steps were skipped, because the loss or its gradient was "
                f"not finite. {cure}."
            )
        # Once the random bank has been replaced, a sound loss stays of one size or falls.
        if values["epoch"] >= 2 and loss > 3 * self._lowest_loss + 1:
            warnings["diverging"] = (
                f"The loss is diverging: it has risen from {self._lowest_loss:.3g} to {loss:.3g}. "
                f"{cure}."
            )
        self._lowest_loss = min(self._lowest_loss, loss)
        if step >= 20 and values["batch_similarity"] > 0.95:
            warnings["collapsed"] = (
                "The features have collapsed: all images get nearly the same embedding. "
                f"{cure}, and check that the pictures differ."
            )
        if values["data_wait"] > 0.2 and step - self._window[0] >= 5:
            warnings["starved"] = (
                f"The devices spend {values['data_wait']:.0%} of their time waiting for data. "
                "For large photos set --config.data.cache_dir; on a slow disk or bucket raise "
                "--config.data.workers."
            )
        return warnings

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()

    def __exit__(self, *_: Any) -> None:
        self._bar.close()
        if self._writer:
            self._writer.close()


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
