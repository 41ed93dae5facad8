"""Keeps the devices fed, and measures how long they stand idle for want of data."""

import collections
import contextlib
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax

_DEPTH = 2  # Batches put on the devices ahead of time, and steps queued there.


class Feed(contextlib.AbstractContextManager["Feed"]):
    def __init__(self, batches: Generator[Any, None, None]):
        self._batches, self._pool = batches, ThreadPoolExecutor(1)
        self._coming = collections.deque(self._fetch() for _ in range(_DEPTH))
        self._running: collections.deque[Any] = collections.deque()
        self.idle_seconds = 0.0

    def _fetch(self) -> Any:
        return self._pool.submit(next, self._batches, None)

    def next(self) -> Any:
        future = self._coming.popleft()
        while not future.done():
            # Waiting for the devices instead would let their queue run empty.
            idle, start = all(x.is_ready() for x in self._running), time.perf_counter()
            wait([future], None if idle else 0.001)
            self.idle_seconds += idle * (time.perf_counter() - start)
        self._coming.append(self._fetch())
        return future.result()

    def started(self, output: jax.Array) -> None:
        """Notes a step just queued. The host stays a few steps ahead, so that it can stop soon."""
        self._running.append(output)
        if len(self._running) > _DEPTH:
            self._running.popleft().block_until_ready()

    def __exit__(self, *_: Any) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._batches.close()
