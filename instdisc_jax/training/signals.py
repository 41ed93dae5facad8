"""Turns SIGTERM and Ctrl-C into a step at which all hosts stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

import jax

from instdisc_jax import devices


def request_stop(*_: Any) -> None:
    if jax.distributed.is_initialized():  # JAX handles SIGTERM, and tells the other hosts.
        os.kill(os.getpid(), signal.SIGTERM)
    else:
        devices.stop.requested = True


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Makes signals only set `devices.stop.requested`."""
    numbers = (
        [signal.SIGINT] if jax.distributed.is_initialized() else [signal.SIGINT, signal.SIGTERM]
    )
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: signal.signal(number, request_stop) for number in numbers}
    devices.stop.deferred = True
    try:
        yield
    finally:
        devices.stop.deferred = devices.stop.requested = False
        for number, handler in previous.items():
            signal.signal(number, handler)
