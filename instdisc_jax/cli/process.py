"""What the command does to a process that is its own: huge pages, and how it ends on a signal."""

import contextlib
import ctypes
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from instdisc_jax.errors import stop_signals

STOPPED = "Stopped. Run the same command to go on."
_GRACE_SECONDS, _CHECK_SECONDS = 2, 0.1


def is_the_command() -> bool:
    """Returns whether Python was started on `instdisc` or main.py, and so can be started again.

    A notebook's `%run`, a debugger and a script on standard input have processes of their own.
    """
    script, count = Path(sys.argv[0]), len(sys.argv)
    ours = script.name == "instdisc" or script.resolve() == Path(__file__).parents[2] / "main.py"
    flags_only = all(x.startswith("-") and x != "-i" for x in sys.orig_argv[1:-count])
    return ours and flags_only and sys.orig_argv[-count:] == sys.argv


class Interrupter:
    """Makes the first signal raise KeyboardInterrupt, and ends the process if that takes long.

    Python hears of a signal only between its own instructions, and so not while XLA compiles. Every
    file is written whole or not at all, and training takes the signals over while it has unsaved
    steps. So to exit at once loses nothing.
    """

    def __init__(self) -> None:
        self._armed = True
        self._status: int | None = None  # The command's, once it has ended.
        for number in stop_signals():
            signal.signal(number, self)
        heard, told = socket.socketpair()
        told.setblocking(False)
        signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)
        threading.Thread(target=self._watch, args=(heard,), daemon=True).start()

    def __call__(self, *_: Any) -> None:
        if self._armed:  # A closing terminal sends two; the second would cut the clean-up short.
            self._armed = False
            raise KeyboardInterrupt

    def ended(self, status: int) -> None:
        self._armed, self._status = False, status

    def _watch(self, heard: socket.socket) -> None:
        while heard.recv(1)[0] not in stop_signals():
            pass
        idle_checks = 0
        while idle_checks < _GRACE_SECONDS / _CHECK_SECONDS:
            time.sleep(_CHECK_SECONDS)
            taken_over = signal.getsignal(signal.SIGINT) is not self
            idle_checks = 0 if taken_over else idle_checks + 1
        if self._status is None:
            with contextlib.suppress(OSError):
                os.write(2, f"\n{STOPPED}\n".encode())
        os._exit(75 if self._status is None else self._status)


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _exit_after_abort(_: int) -> None:
    with contextlib.suppress(OSError):
        os.write(2, b"error: JAX has ended this host, for the reason above. Run it again.\n")
    os._exit(1)


def exit_on_abort() -> None:
    """Turns an abort, which is how JAX ends a host whose peer is lost, into exit status 1.

    A handler from `signal.signal` would never run, since the process dies when C's has returned.
    """
    ctypes.CDLL(None).signal(signal.SIGABRT, _exit_after_abort)


def flush_or_drop_output() -> None:
    """Keeps a closed terminal or pipe from changing the exit status to Python's 120."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
