"""What a command needs of its process: a log, JAX's compilation cache, and the other hosts."""

import argparse
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from instdisc_jax.cli import process
from instdisc_jax.errors import InputError, printable

_HEARTBEAT_SECONDS = 40  # A host that is silent for so long is dead, and the others exit.


def huge_pages() -> dict[str, str]:
    """Returns the environment in which glibc asks Linux for huge pages.

    XLA on a CPU maps its working memory afresh at each step, and small pages are slow to fault in.
    """
    wanted = sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ
    return {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"} if wanted else {}


def add_host_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many hosts")
    group.add_argument(
        "--distributed", action="store_true", help="join the other hosts of a TPU pod or Slurm job"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="elsewhere: process 0's address")
    group.add_argument("--num_processes", type=int, metavar="N")
    group.add_argument("--process_id", type=int, metavar="I", help="from 0 to N - 1")


class _TqdmHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):  # A closed pipe or a full disk must not end a run.
            tqdm.write(prefix + record.getMessage(), sys.stderr)


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("instdisc_jax"), _TqdmHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # Orbax, its tasks, TFDS and gcsfs log with a traceback each failure that we go on to explain.
    for name in "absl", "asyncio", "gcsfs":
        logging.getLogger(name).addFilter(lambda _: False)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


class PrintableOutput:
    """Standard output, on which a file's name stays text, and a full disk is named."""

    def __init__(self, stream: TextIO):
        self._stream = stream

    def write(self, text: str) -> int:
        with self._named():
            self._stream.write(printable(text))
        return len(text)

    def flush(self) -> None:
        with self._named():
            self._stream.flush()

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = "standard output"
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def hide_closed_loop_errors(error: "sys.UnraisableHookArgs") -> None:
    """Hides the traceback that each write under way prints after another has failed."""
    if str(error.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(error)


def _cache(folder: str | None) -> str | None:
    """Returns the folder for compiled programs, or None if it cannot be written."""
    from instdisc_jax.data import paths

    folder = folder or str(paths.cache_home())
    if not paths.is_url(folder):
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            logging.getLogger(__name__).info("Cannot keep compiled programs in %s.", folder)
            return None
    return folder


def start_jax(options: argparse.Namespace) -> None:
    import jax

    jax.config.update(
        "jax_compilation_cache_dir", _cache(jax.config.values["jax_compilation_cache_dir"])
    )
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)

    given = [getattr(options, x, None) for x in ("coordinator", "num_processes", "process_id")]
    address, count, number = given
    if given == [None] * 3 and not getattr(options, "distributed", False):
        return
    if given != [None] * 3 and not (address and count and number in range(count)):
        raise InputError("Give --coordinator=HOST:PORT, --num_processes=N and --process_id=0..N-1.")
    try:
        jax.distributed.initialize(
            address,
            count,
            number,
            # With an address there is nothing to detect, and no reason to ask a metadata server.
            cluster_detection_method="deactivate" if address else None,
            coordinator_bind_address=address if str(address).startswith("127.") else None,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster ({error}); give --coordinator."
        ) from error
    process.exit_on_abort()
    # The libraries that join hosts print to standard output, which is for results.
    sys.stdout = os.fdopen(os.dup(1), "w", errors=sys.stdout.errors)
    os.dup2(2, 1)
    # Only process 0 fills the cache, so hosts may mix stored programs with fresh ones. On CPUs
    # their collectives then deadlock; GPU hosts that compile wait for the others' share of tuning.
    jax.config.update("jax_enable_compilation_cache", False)
    from instdisc_jax.training.signals import request_stop, stopping_signals

    for stopping in stopping_signals():
        signal.signal(stopping, request_stop)
    if jax.process_index():
        logging.getLogger("instdisc_jax").setLevel(logging.WARNING)


def is_distributed() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()
