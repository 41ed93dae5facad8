"""Training batches on the devices. The host only decodes, crops and resizes."""

import contextlib
from collections.abc import Generator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int, UInt8
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.data import crops, loading, order
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.errors import RunError

RESIDENT_BYTES = 2**30  # A data set up to this size lives on each device.
_WINDOW = 2048  # Training stops if most of so many images in a row are unreadable.


class Batches:
    """Gives this host's share of each global batch, the same whatever the number of hosts."""

    def __init__(self, split: Split, config: ConfigDict, channels: int):
        self._split, self._config = split, config
        self._workers = Workers(config.data.workers, config.data.processes)
        side = config.data.stored_size or config.data.image_size
        self._shape = (1 if config.data.stored_size else config.augment.views, side, side, channels)
        fits = len(split) * np.prod(self._shape) <= RESIDENT_BYTES
        self.resident = bool(config.data.stored_size and fits and jax.process_count() == 1)
        if self.resident:
            self._load_everything()

    def _load_everything(self) -> None:
        split, side, shape = self._split, self._shape[1], (len(self._split), *self._shape)
        (loaded,) = loading.in_order(
            split, range(len(split)), lambda x, _: crops.centre(x, side), shape, self._workers
        )
        loading.require_most(split, loaded.valid)
        self._readable, self._table = loaded.valid, devices.replicate(_filled(loaded))

    def _rows(self, step: int) -> tuple[Int[np.ndarray, "n"], Bool[np.ndarray, "n"]]:
        size = self._config.train.batch_size
        index, first_time = order.batch_at(step, len(self._split), size, self._config.seed)
        return devices.take_share(index), devices.take_share(first_time)

    def between(self, start: int, stop: int) -> Generator[Any, None, None]:
        """The batches of these steps, as mapped arrays."""
        if self.resident:
            for index, valid in map(self._rows, range(start, stop)):
                batch = devices.split({"index": index, "valid": valid & self._readable[index]})
                yield batch | {"images": self._table}
            return
        tried, failed, failures = 0, 0, dict[int, str]()
        with contextlib.closing(self.on_host(start, stop)) as batches:
            for step, loaded in enumerate(batches, start):
                index, valid = self._rows(step)
                valid = valid & loaded.valid
                tried += valid.sum() + len(loaded.failures)
                failed += len(loaded.failures)
                failures |= loaded.failures
                if tried >= min(_WINDOW, len(self._split)):
                    if failed > tried / 2:
                        tried = min(tried, len(self._split))
                        raise RunError(loading.most_failed(self._split, failures, tried))
                    tried, failed, failures = 0, 0, {}
                yield devices.split({"images": _filled(loaded), "index": index, "valid": valid})

    def on_host(self, start: int, stop: int) -> Generator[loading.Loaded, None, None]:
        config, count, (views, side, *_) = self._config, len(self._split), self._shape
        size, seed, min_area = config.train.batch_size, config.seed, config.augment.min_area
        share, cropped_later = devices.host_share(size), config.data.stored_size

        def plan(step: int) -> tuple[list[int], loading.Prepare]:
            """Runs in the workers, which have no devices to ask."""
            draws = np.random.default_rng((seed, step)).random((size, views, crops.DRAWS))[share]

            def prepare(photo: Photo, place: int) -> Any:
                if cropped_later:
                    return crops.centre(photo, side)
                return crops.random_crops(photo, side, min_area, draws[place])

            return order.batch_at(step, count, size, seed)[0][share].tolist(), prepare

        shape = (len(share), *self._shape)
        return loading.batches(self._split, plan, range(start, stop), shape, self._workers)


def _filled(loaded: loading.Loaded) -> UInt8[np.ndarray, "n V S S C"]:
    """Readable pictures stand in for unreadable ones, so that BatchNorm sees no blanks."""
    good, bad = np.flatnonzero(loaded.valid), np.flatnonzero(~loaded.valid)
    if len(good):
        loaded.pixels[bad] = loaded.pixels[np.resize(good, len(bad))]
    return loaded.pixels
