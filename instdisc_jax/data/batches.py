"""Training batches on the devices. The host only decodes, crops and resizes."""

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, UInt8
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.data import crops, loading, order
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.errors import RunError

RESIDENT_BYTES = 2**30  # A data set up to this size lives on each device.
_WINDOW = 2048  # Training stops if most of so many images in a row are unreadable.

HostBatch = tuple[Int[np.ndarray, "n"], loading.Loaded]


class Batches:
    """Gives this host's share of each global batch, the same whatever the number of hosts."""

    def __init__(self, split: Split, config: ConfigDict, channels: int):
        self._split, self._config = split, config
        side = config.data.stored_size or config.data.image_size
        self._shape = (1 if config.data.stored_size else config.augment.views, side, side, channels)
        fits = len(split) * np.prod(self._shape) <= RESIDENT_BYTES
        self.resident = bool(config.data.stored_size and fits and jax.process_count() == 1)
        if self.resident:
            self._load_everything()

    def _load_everything(self) -> None:
        split, side = self._split, self._shape[1]
        rows, workers = range(len(split)), self._config.data.workers
        parts = loading.in_order(
            split, rows, lambda photo, _: crops.centre(photo, side), self._shape, len(rows), workers
        )
        (loaded,) = parts
        loading.require_most(split, loaded.valid)
        self._readable, self._table = loaded.valid, devices.replicate(_filled(loaded))

    def between(self, start: int, stop: int) -> Generator[Any, None, None]:
        """The batches of these steps, as mapped arrays."""
        if self.resident:
            size, seed = self._config.train.batch_size, self._config.seed
            for step in range(start, stop):
                index, valid = order.batch_at(step, len(self._split), size, seed)
                batch = devices.split({"index": index, "valid": valid & self._readable[index]})
                yield batch | {"images": self._table}
            return
        tried, failed, failures = 0, 0, dict[int, str]()
        with contextlib.closing(self.on_host(start, stop)) as batches:
            for index, loaded in batches:
                self._split.note(loaded.failures)
                tried += loaded.valid.sum() + len(loaded.failures)
                failed += len(loaded.failures)
                failures |= loaded.failures
                if tried >= min(_WINDOW, len(self._split)):
                    if failed > tried / 2:
                        tried = min(tried, len(self._split))
                        raise RunError(loading.most_failed(self._split, failures, tried))
                    tried, failed, failures = 0, 0, {}
                yield devices.split(
                    {"images": loaded.pixels, "index": index, "valid": loaded.valid}
                )

    def on_host(self, start: int, stop: int) -> Any:
        """An iterator of HostBatch, to be closed after use. Each thread takes whole batches."""
        import grain

        config = self._config
        load = functools.partial(
            _load,
            self._split,
            shape=self._shape,
            batch_size=config.train.batch_size,
            share=devices.host_share(config.train.batch_size),
            seed=config.seed,
            min_area=None if config.data.stored_size else config.augment.min_area,
        )
        processes = config.data.processes
        threads = max(loading.thread_count(config.data.workers) // max(processes, 1), 1)
        steps = grain.MapDataset.range(start, stop).map(load)
        batches = steps.to_iter_dataset(
            grain.ReadOptions(threads, prefetch_buffer_size=threads + 1)
        )
        if processes:
            options = grain.MultiprocessingOptions(num_workers=processes)
            batches = batches.mp_prefetch(options, worker_init_fn=_follow_parent)
        return iter(batches)


def _load(
    split: Split,
    step: int,
    *,
    shape: tuple[int, int, int, int],
    batch_size: int,
    share: range,
    seed: int,
    min_area: float | None,
) -> HostBatch:
    views, side = shape[:2]
    index, first_time = (x[share] for x in order.batch_at(step, len(split), batch_size, seed))
    draws = np.random.default_rng((seed, step)).random((batch_size, views, crops.DRAWS))[share]

    def prepare(photo: Photo, place: int) -> Any:
        if min_area is None:
            return crops.centre(photo, side)
        return crops.random_crops(photo, side, min_area, draws[place])

    loaded = loading.load(split, index.tolist(), prepare, shape)
    valid = loaded.valid & first_time
    return index, loading.Loaded(_filled(loaded), valid, loaded.failures)


def _filled(loaded: loading.Loaded) -> UInt8[np.ndarray, "n V S S C"]:
    """Readable pictures stand in for unreadable ones, so that BatchNorm sees no blanks."""
    good, bad = np.flatnonzero(loaded.valid), np.flatnonzero(~loaded.valid)
    if len(good):
        loaded.pixels[bad] = loaded.pixels[np.resize(good, len(bad))]
    return loaded.pixels


def _follow_parent(*_: int) -> None:
    """A worker process leaves signals to the trainer, and ends with it even after SIGKILL."""

    def watch(wait: Callable[[], None]) -> None:
        wait()
        os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None
    threading.Thread(target=watch, args=(parent.join,), daemon=True).start()
