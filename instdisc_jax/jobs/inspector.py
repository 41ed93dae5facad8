"""A fitted inspector: it scores a picture by its strangest patches, and by its whole."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt64

from instdisc_jax.gallery.derived import Derived
from instdisc_jax.gallery.neighbors import unit
from instdisc_jax.jobs import fitted, patches

NEIGHBORS = 5  # Good pictures that the whole is compared with.
_STRANGEST = 0.01  # The share of a picture's patches that count.
_WHOLE_WEIGHT = 0.5
_BLUR = 1.0  # Of a heat map, in patches.


def strangest(count: int) -> int:
    """Returns how many of a picture's patches make its score."""
    return math.ceil(_STRANGEST * count)


def findings(shape: tuple[int, ...]) -> np.dtype:
    """Returns the record of one picture, whose patches have this shape."""
    return np.dtype([("whole", "<f4"), ("nearest", "<i4"), ("patches", "<f4", shape)])


class Scale(NamedTuple):
    """Puts the median of good pictures at 0, and their ninth decile at 1."""

    median: float
    spread: float

    def __call__(self, x: Any) -> Any:
        return (x - self.median) / self.spread

    @classmethod
    def of(cls, good: Float[np.ndarray, " n"]) -> "Scale":
        median, high = np.quantile(good, (0.5, 0.9)).tolist()
        return cls(median, max(high - median, 0.02 * median, 1e-4))


def of_patches(distances: Float[np.ndarray, "n H W"]) -> Float[np.ndarray, " n"]:
    flat = distances.reshape(len(distances), -1)
    return np.sort(flat, 1)[:, -strangest(flat.shape[1]) :].mean(1)


@dataclasses.dataclass(frozen=True)
class Model:
    ids: list[str]  # Of the good pictures.
    digests: UInt64[np.ndarray, " n"]
    whole: str  # The encoder's output that stands for a whole picture.
    wholes: Float[np.ndarray, "n F"]
    describer: patches.Describer | None  # None for an encoder without maps.
    bank: Float[np.ndarray, "M D"]
    held_out: np.ndarray  # [n] of `findings`: each good picture against the others.
    false_alarms: float
    threshold: float = 0.0

    @property
    def scales(self) -> tuple[Scale, Scale]:
        """Returns those of the patches' score and of the whole's."""
        return Scale.of(of_patches(self.held_out["patches"])), Scale.of(self.held_out["whole"])

    def combined(self, of_patches: Any, of_whole: Any, xp: Any = np) -> Any:
        """A usual whole never excuses a strange patch."""
        patch_scale, whole_scale = self.scales
        if not self.describer:
            return whole_scale(of_whole)
        return patch_scale(of_patches) + _WHOLE_WEIGHT * xp.maximum(whole_scale(of_whole), 0)

    def scores(self, found: np.ndarray) -> Float[np.ndarray, " n"]:
        return self.combined(of_patches(found["patches"]), found["whole"])

    def heatmaps(self, distances: Any, height: int, width: int) -> Float[np.ndarray, "n H W"]:
        """Returns the patches' distances at that size, on the scale of the score."""
        sides = zip(distances.shape[1:], (height, width), strict=True)
        matrices = [patches.resizing(old, new, _BLUR) for old, new in sides]
        return matrices[0] @ self.scales[0](distances) @ matrices[1].T

    def _examine(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        similarity = unit(outputs[self.whole]) @ self.wholes.T
        found = np.zeros(len(similarity), self.held_out.dtype)
        found["whole"] = 1 - np.sort(similarity, 1)[:, -NEIGHBORS:].mean(1)
        found["nearest"] = similarity.argmax(1)
        for row, own in enumerate(self.describer(outputs) if self.describer else ()):
            found["patches"][row] = patches.distances(own, self.bank)
        return found

    @property
    def derived(self) -> Derived:
        needs = [self.whole, *(self.describer.matrices if self.describer else ())]
        return Derived(f"findings {fitted.checksum(self.wholes, self.bank)}", needs, self._examine)

    def values(self) -> dict[str, Any]:
        """Returns arrays and plain values, by name."""
        matrices, centre = self.describer or ({}, None)
        arrays = {f"matrix {n}": x for n, x in enumerate(matrices.values())}
        return vars(self) | arrays | {"describer": list(matrices), "centre": centre}

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Model":
        matrices = {name: values[f"matrix {n}"] for n, name in enumerate(values["describer"])}
        describer = patches.Describer(matrices, values["centre"]) if matrices else None
        given: dict[str, Any] = dict(values, describer=describer)
        return cls(*(given[field.name] for field in dataclasses.fields(cls)))
