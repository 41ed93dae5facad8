"""Clocks, memory gauges and child processes for the benchmarks."""

import argparse
import contextlib
import multiprocessing
import os
import platform
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unittest import mock

import psutil

from instdisc_jax.cli.runtime import huge_pages

T = TypeVar("T")

MAIN = [sys.executable, str(Path(__file__).parent.parent / "main.py")]
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"  # Debian's package dataset-fashion-mnist.


def sized(full: T, tiny: T) -> T:
    """Returns `tiny` if REHEARSE is set, to try a benchmark's code, and else `full`."""
    return tiny if os.environ.get("REHEARSE") else full


def processor() -> str:
    """Returns the processor's name, with its family and model, which cloud machines' names omit."""
    text = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", text, re.M))
    return ", ".join(f"{key} {value}" for key, value in facts.items()) or platform.processor()


def add_peer_flags(options: argparse.ArgumentParser) -> None:
    options.add_argument("--rounds", type=int, default=sized(5, 1))
    options.add_argument("--eager", action="store_true", help="leave out the compiled peers")
    options.add_argument("--float32", action="store_true", help="no bfloat16, on either side")


def _hardware() -> tuple[bool, bool]:
    """Returns whether the device is a CPU, and whether it has bfloat16 instructions."""
    from instdisc_jax.method import hardware

    return hardware.current().is_cpu, hardware.current() is not hardware.CPU


def peer_kinds(given: argparse.Namespace) -> tuple[bool, list[str]]:
    """Returns whether both sides may use bfloat16, and the ways to run PyTorch."""
    is_cpu, has_bfloat16 = apart(_hardware)
    half = has_bfloat16 and not given.float32
    print(f"{processor()}; {'with' if half else 'without'} bfloat16", flush=True)
    kinds = ["eager"] if given.eager else ["eager", "compiled"]
    full = kinds if is_cpu or not half else []  # Only on a CPU can float32 be the quicker.
    return half, full + [f"{kind} autocast" for kind in kinds if half]


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float], scale: float = 1) -> "Spread":
        return cls(*(scale * x for x in (statistics.median(values), min(values), max(values))))

    def __format__(self, style: str) -> str:
        return f"{self.median:{style}} ({self.low:{style}}–{self.high:{style}})"


def mean_and_deviation(values: Sequence[float]) -> str:
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def parser(description: str | None) -> argparse.ArgumentParser:
    style = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, formatter_class=style)


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timings(work: Callable[[], Any], repeats: int = 5) -> list[float]:
    """After one call to warm up. `work` must wait for its device."""
    return [seconds(work) for _ in range(sized(repeats, 1) + 1)][1:]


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


def _take_a_core(cores: "multiprocessing.Queue[int]") -> None:
    os.sched_setaffinity(0, {cores.get()})


@contextlib.contextmanager
def one_core_each() -> Iterator[ProcessPoolExecutor]:
    """A process on each core. They share a compilation cache."""
    context, available = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    cores = context.Queue()
    for core in available:
        cores.put(core)
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, huge_pages() | {"JAX_COMPILATION_CACHE_DIR": cache}),
        ProcessPoolExecutor(len(available), context, _take_a_core, (cores,)) as pool,
    ):
        yield pool


class Entrant(NamedTuple):
    """`prepare(*arguments)` gives a function that does some work and returns its rate."""

    prepare: Callable[..., Callable[[], float]]
    arguments: tuple[Any, ...]


class Result(NamedTuple):
    rates: list[float]  # One for each round.
    megabytes: float  # The most that its process held on the host, compiling included.

    def __format__(self, style: str) -> str:
        return f"{Spread.of(self.rates):{style}} images/s, {self.megabytes:.0f} MB"

    def over(self, *others: "Result") -> Spread:
        """Round by round, the ratio to the fastest of the others."""
        best = max(others, key=lambda other: statistics.median(other.rates))
        return Spread.of([a / b for a, b in zip(self.rates, best.rates, strict=True)])


_prepared: dict[int, Callable[[], float]] = {}  # In an entrant's process.


def _enter(number: int, entrant: Entrant) -> None:
    _prepared[number] = entrant.prepare(*entrant.arguments)
    _prepared[number]()


def _turn(number: int) -> tuple[float, float]:
    unit = 1 if sys.platform == "darwin" else 1024
    return _prepared[number](), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def in_turn(entrants: dict[str, Entrant], rounds: int) -> dict[str, Result]:
    """Each has a process, and warms up. Taking turns, they meet the same load on the machine."""
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in entrants]
        for number, entrant in enumerate(entrants.values()):
            with mock.patch.dict(os.environ, huge_pages()):  # As the command has; the peers too.
                pools[number].submit(_enter, number, entrant).result()
        turns = []
        for number in range(rounds):  # Who went before matters, so the order changes.
            order = random.Random(number).sample(pools, len(pools))
            found = {pool: pool.submit(_turn, pools.index(pool)).result() for pool in order}
            turns.append([found[pool] for pool in pools])
    return {
        name: Result([rate for rate, _ in own], own[-1][1])
        for name, own in zip(entrants, zip(*turns, strict=True), strict=True)
    }


def instdisc(*arguments: object) -> str:
    """Runs the command as a user does, and gives its output."""
    return subprocess.check_output([*MAIN, *map(str, arguments)], text=True)


def settings_of(name: str, changes: dict[str, Any], count: int = 50_000, side: int = 32) -> Any:
    """Returns what `train` makes of a preset on this machine, for `count` images of this side."""
    from instdisc_jax.config import flatten, preset
    from instdisc_jax.settings.resolve import DataFacts, resolve
    from instdisc_jax.training.recipe import this_machine

    return resolve(flatten(preset(name)) | changes, DataFacts(count, side), this_machine())


def flags(changes: dict[str, Any]) -> list[str]:
    return [f"--config.{key}={value}" for key, value in changes.items()]
