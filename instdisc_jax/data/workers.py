"""The threads and processes that decode images: how many, and running work on them in order."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from importlib.machinery import ModuleSpec
from typing import NamedTuple, TypeVar

import jax

from instdisc_jax.errors import stop_signals
from instdisc_jax.method import hardware

T = TypeVar("T")

BUFFER_BYTES = 2**30  # The most that all workers together hold of decoded images.
_THREADS_A_DEVICE = 24  # About 14,000 photos a second.
_THREADS_A_PROCESS = 8  # More would wait for Python's lock.
_WORTH_PROCESSES = 50_000  # Images. Fewer are decoded before the processes have started.


def cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)  # macOS has none.
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Workers(NamedTuple):
    """As the config's `data.workers` and `data.processes`."""

    threads: int = 0
    processes: int | None = 0  # None to choose.

    def sized(self, num_images: int) -> tuple[int, int]:
        """Returns the threads in all, and the processes."""
        threads = self.threads or min(cores(), _THREADS_A_DEVICE * jax.local_device_count())
        if self.processes is not None:
            return max(threads, self.processes), self.processes
        wanted = min(threads, cores()) // _THREADS_A_PROCESS
        if not hardware.current().loader_processes or wanted < 2 or num_images < _WORTH_PROCESSES:
            return threads, 0
        # Images travel through shared memory, of which a container often has only 64 MB.
        return threads, wanted if shutil.disk_usage("/dev/shm").free > BUFFER_BYTES else 0


def most_held(threads: int, processes: int) -> int:
    """Returns how many results `results` may hold at a time."""
    return 2 * threads + 6 * processes + 1


def results(
    work: Callable[[int], T], count: int, threads: int, processes: int
) -> Generator[T, None, None]:
    """Yields work(0), work(1) and so on."""
    if count == 1 and not processes:  # As for one query, which is not worth importing Grain.
        yield work(0)
        return
    import grain

    threads //= max(processes, 1)
    dataset = grain.MapDataset.range(count).map(work)
    dataset = dataset.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=2 * threads))
    with contextlib.ExitStack() as stack:
        if processes:
            stack.enter_context(_script_hidden())
            options = grain.MultiprocessingOptions(num_workers=processes)
            dataset = dataset.mp_prefetch(options, worker_init_fn=_follow_parent)
        yield from stack.enter_context(contextlib.closing(iter(dataset)))


@contextlib.contextmanager
def _script_hidden() -> Iterator[None]:
    """Keeps Python from running the user's script again in each new process."""
    script = sys.modules["__main__"]
    spec, script.__spec__ = script.__spec__, ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = spec


def _follow_parent(*_: int) -> None:
    """Makes a worker process ignore signals, and end with the trainer even after SIGKILL."""

    def watch(wait: Callable[[], None]) -> None:
        wait()
        os._exit(0)

    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None
    threading.Thread(target=watch, args=(parent.join,), daemon=True).start()
