"""What a gallery needs of an encoder, and how pictures reach one."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Num, UInt8
from tqdm import tqdm

from instdisc_jax import devices
from instdisc_jax.data import bands, loading
from instdisc_jax.data.crops import Framing
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers

EMBEDDING = "embedding"  # The output that every encoder has.


class Encoder(Protocol):
    @property
    def fingerprint(self) -> str:
        """A text that changes when the outputs would."""

    @property
    def framing(self) -> Framing:
        """How a picture becomes the pixels that the encoder takes."""

    def __call__(
        self, pixels: Num[np.ndarray, "n H W C"], outputs: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """Returns each named output, with a row of any shape for each picture.

        The pixels are uint8 RGB, or float32 if the framing has `channels`.
        """


class Batch(NamedTuple):
    rows: Sequence[int]
    pixels: Num[np.ndarray, "n H W C"]  # Zero where not valid.
    notes: UInt8[np.ndarray, "n bytes"]
    valid: Bool[np.ndarray, " n"]  # False for unreadable pictures, and rows past the end.


class Loader(NamedTuple):
    batch_size: int = 32
    workers: Workers = Workers()

    def batches(
        self,
        split: Split,
        rows: Sequence[int],
        framing: Framing,
        notes: Callable[[Photo], UInt8[np.ndarray, "bytes"]] = lambda _: np.zeros(0, np.uint8),
        length: int = 0,
    ) -> Iterator[Batch]:
        """Yields these rows, framed. `notes` makes `length` bytes of each photo while it is open.

        A short last batch joins the one before, so that an encoder compiles no program for it.
        """
        shape, size = framing.shape, min(self.batch_size, len(rows))
        width = length + math.prod(shape) * framing.dtype.itemsize

        def make(photo: Photo) -> UInt8[np.ndarray, "bytes"]:
            photo = bands.opened(photo, framing.channels)
            pixels = np.broadcast_to(framing(photo), shape).ravel()
            return np.concatenate([notes(photo), pixels.view(np.uint8)])

        pieces = loading.each(split, rows, (size, width), self.workers, make)
        quiet, done = None if devices.is_first_host() else True, 0
        with tqdm(desc="Embedding", total=len(rows), delay=2, leave=False, disable=quiet) as bar:
            for content, valid, *_ in pieces:
                if 0 < len(rows) - done - size < size:
                    last = next(pieces)
                    content, valid = np.r_[content, last.pixels], np.r_[valid, last.valid]
                pixels = content[:, length:].view(framing.dtype).reshape(-1, *shape)
                yield Batch(rows[done : done + len(valid)], pixels, content[:, :length], valid)
                done += len(valid)
                bar.update(len(valid))
