"""An output that is computed from others, which are too large to store for every picture."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from instdisc_jax.data.crops import Framing
from instdisc_jax.gallery.encoder import Encoder


class Derived(NamedTuple):
    name: str  # It changes when `compute` does.
    needs: Sequence[str]
    compute: Callable[[Mapping[str, np.ndarray]], np.ndarray]


class Extended(NamedTuple):
    """An encoder with one more output."""

    encoder: Encoder
    output: Derived

    @property
    def fingerprint(self) -> str:
        return self.encoder.fingerprint

    @property
    def framing(self) -> Framing:
        return self.encoder.framing

    def __call__(self, pixels: Any, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        plain = [name for name in outputs if name != self.output.name]
        found = self.encoder(pixels, list(dict.fromkeys([*plain, *self.output.needs])))
        return found | {self.output.name: self.output.compute(found)}
