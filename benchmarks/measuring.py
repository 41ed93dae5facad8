"""Clocks, memory gauges and child processes for the benchmarks."""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

T = TypeVar("T")

MAIN = [sys.executable, str(Path(__file__).parent.parent / "main.py")]
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"  # Debian's package dataset-fashion-mnist.


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float], scale: float = 1) -> "Spread":
        return cls(*(scale * x for x in (statistics.median(values), min(values), max(values))))

    def __format__(self, style: str) -> str:
        return f"{self.median:{style}} ({self.low:{style}}–{self.high:{style}})"


def parser(description: str | None) -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, formatter_class=style)


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timings(work: Callable[[], Any], repeats: int = 5) -> list[float]:
    """After one call to warm up. `work` must wait for its device."""
    return [seconds(work) for _ in range(repeats + 1)][1:]


def with_peak(work: Callable[[], T]) -> tuple[T, float]:
    """The result, and the most that this process's memory rose meanwhile, in MB."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            seen.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    result = work()
    done.set()
    return result, (max(*seen, process.memory_info().rss) - seen[0]) / 1e6


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """Calls it in a new process, which has the memory and the devices to itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def instdisc(*arguments: object) -> str:
    """Runs the command as a user does, and gives its output."""
    return subprocess.check_output([*MAIN, *map(str, arguments)], text=True)


def flags(changes: dict[str, Any]) -> list[str]:
    return [f"--config.{key}={value}" for key, value in changes.items()]
