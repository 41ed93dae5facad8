"""Turns Ctrl-C, SIGTERM and SIGHUP into a KeyboardInterrupt, at a point where nothing is lost."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from instdisc_jax import devices
from instdisc_jax.errors import stop_signals


def request_stop(*_: Any) -> None:
    if jax.distributed.is_initialized():  # JAX handles SIGTERM, and tells the other hosts.
        os.kill(os.getpid(), signal.SIGTERM)
    else:
        devices.stop.requested = True


def stopping_signals() -> list[signal.Signals]:
    """Returns the signals for this thread to handle."""
    if threading.current_thread() is not threading.main_thread():
        return []
    left_to_jax = [signal.SIGTERM] if jax.distributed.is_initialized() else []
    return [number for number in stop_signals() if number not in left_to_jax]


@contextlib.contextmanager
def _handled(numbers: list[signal.Signals], handler: Callable[..., Any]) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def interrupting() -> contextlib.AbstractContextManager[None]:
    """Makes the signals that would kill the process raise KeyboardInterrupt.

    Several hosts raise it together, at the next program that they launch.
    """
    if jax.distributed.is_initialized():
        return _handled(stopping_signals(), request_stop)
    fatal = [x for x in stopping_signals() if signal.getsignal(x) == signal.SIG_DFL]
    return _handled(fatal, signal.default_int_handler)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Makes signals only set `devices.stop.requested`, and raises KeyboardInterrupt afterwards."""
    try:
        with _handled(stopping_signals(), request_stop):
            devices.stop.deferred = True
            yield
        if devices.stop.requested:
            raise KeyboardInterrupt
    finally:
        devices.stop.deferred = devices.stop.requested = False


@contextlib.contextmanager
def abandoned_on_stop() -> Iterator[None]:
    """Within `deferred`, lets a signal end this block at the next program that it launches."""
    devices.stop.deferred = False
    try:
        yield
    except KeyboardInterrupt:
        devices.stop.requested = True
    finally:
        devices.stop.deferred = True
