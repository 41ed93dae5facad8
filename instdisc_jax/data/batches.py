"""Training batches on the devices. The host only decodes, crops and resizes."""

import contextlib
import dataclasses
from collections.abc import Generator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Int, Num

from instdisc_jax import devices
from instdisc_jax.data import bands, crops, loading, order
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.errors import RunError
from instdisc_jax.method import Augmentation
from instdisc_jax.method.augment import CROP_DRAWS, sides

RESIDENT_BYTES = 2**30  # A data set up to this size lives on each device.
_WINDOW = 2048  # Training stops if most of so many images in a row are unreadable.


@dataclasses.dataclass
class Batches:
    """Gives this host's share of each global batch, the same whatever the number of hosts."""

    split: Split
    augmentation: Augmentation  # The host makes its crops, unless `squares` has a size.
    squares: crops.Framing  # Of what the device crops from. It says which bands and aspect, too.
    channels: int
    size: int
    seed: int
    workers: Workers

    def __post_init__(self) -> None:
        count, stored = len(self.split), self.squares.size
        size = sides(stored or self.augmentation.image_size, self.squares.aspect)
        self._shape = (1 if stored else self.augmentation.views, *size, self.channels)
        dtype = self.squares.dtype
        fits = count * np.prod(self._shape) * dtype.itemsize <= RESIDENT_BYTES
        self.resident = bool(stored and fits and jax.process_count() == 1)
        if self.resident:
            (loaded,) = loading.each(
                self.split, range(count), (count, *self._shape), self.workers, self.squares, dtype
            )
            loading.require_most(self.split, loaded.valid)
            self._readable, self._table = loaded.valid, devices.replicate(_filled(loaded))

    def _rows(self, step: int) -> tuple[Int[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
        index, first_time = order.batch_at(step, len(self.split), self.size, self.seed)
        return devices.take_share(index), devices.take_share(first_time)

    def between(self, start: int, stop: int) -> Generator[Any, None, None]:
        """Yields the batches of these steps, as mapped arrays."""
        if self.resident:
            for index, valid in map(self._rows, range(start, stop)):
                batch = devices.split({"index": index, "valid": valid & self._readable[index]})
                yield batch | {"table": self._table}
            return
        tried, failed, failures = 0, 0, dict[int, str]()
        with contextlib.closing(self.on_host(start, stop)) as batches:
            for step, loaded in enumerate(batches, start):
                index, valid = self._rows(step)
                valid = valid & loaded.valid
                tried += valid.sum() + len(loaded.failures)
                failed += len(loaded.failures)
                failures |= loaded.failures
                if tried >= min(_WINDOW, len(self.split)):
                    if failed > tried / 2:
                        tried = min(tried, len(self.split))
                        raise RunError(loading.most_failed(self.split, failures, tried))
                    tried, failed, failures = 0, 0, {}
                yield devices.split({"images": _filled(loaded), "index": index, "valid": valid})

    def on_host(self, start: int, stop: int) -> Generator[loading.Loaded, None, None]:
        views, side, *_ = self._shape
        areas = self.augmentation.min_area, self.augmentation.max_area
        count, size, seed, squares = len(self.split), self.size, self.seed, self.squares
        share = devices.host_share(size)

        def plan(step: int) -> tuple[list[int], loading.Prepare]:
            """Runs in the workers, which have no devices to ask."""
            draws = np.random.default_rng((seed, step)).random((size, views, CROP_DRAWS))[share]

            def prepare(photo: Photo, place: int) -> Any:
                if squares.size:
                    return squares(photo)
                photo = bands.opened(photo, squares.channels)
                return crops.random_crops(photo, side, areas, draws[place], squares.aspect)

            return order.batch_at(step, count, size, seed)[0][share].tolist(), prepare

        shape = (len(share), *self._shape)
        steps = range(start, stop)
        return loading.batches(self.split, plan, steps, shape, self.workers, squares.dtype)


def _filled(loaded: loading.Loaded) -> Num[np.ndarray, "n V H W C"]:
    """Returns the pixels with readable pictures in the gaps, so that BatchNorm sees no blanks."""
    good, bad = np.flatnonzero(loaded.valid), np.flatnonzero(~loaded.valid)
    if len(good):
        loaded.pixels[bad] = loaded.pixels[np.resize(good, len(bad))]
    return loaded.pixels
