"""Turns SIGTERM and Ctrl-C into a step at which all hosts stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental import multihost_utils


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[int], bool]]:
    """Gives `should_stop(step)`, which every host must call at every step."""
    requested = []

    def request(number: int, _: Any) -> None:
        requested.append(number)
        if jax.distributed.is_initialized():  # JAX handles SIGTERM, and tells the other hosts.
            os.kill(os.getpid(), signal.SIGTERM)

    if jax.distributed.is_initialized():
        numbers, should_stop = [signal.SIGINT], multihost_utils.reached_preemption_sync_point
    else:
        numbers, should_stop = [signal.SIGINT, signal.SIGTERM], lambda step_id: bool(requested)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield should_stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
