"""A memory bank of patches, after PatchCore (Roth et al., 2022, arXiv 2106.08265)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int

_WIDTH = 128  # Principal components of a patch.
_FITTED = 20_000  # Patches that those are fitted to.
_AT_ONCE = 64  # Patches that join the coreset between two passes over all.


def resizing(old: int, new: int, blur: float = 0) -> Float[np.ndarray, "new old"]:
    """Returns the matrix that blurs along an axis, by so many old cells, and then stretches it."""
    matrix: np.ndarray = np.eye(old, dtype=np.float32)
    if blur:
        matrix = cv2.GaussianBlur(matrix, (1, 0), 0, sigmaY=blur, borderType=cv2.BORDER_REFLECT)
    return cv2.resize(matrix, (old, new))


def stretched(x: Any, down: np.ndarray, across: np.ndarray) -> Any:
    """Applies those matrices to maps [n, h, w, C], of NumPy or JAX."""
    x = (x.transpose(0, 2, 3, 1) @ down.T).transpose(0, 3, 2, 1)
    return (x @ across.T).transpose(0, 1, 3, 2)


class Describer(NamedTuple):
    """Turns maps into patches: each cell with those around it, at the size of the first map."""

    matrices: dict[str, Float[np.ndarray, "C D"]]  # By the encoder's output.
    centre: Float[np.ndarray, " D"]

    def __call__(self, maps: Mapping[str, Any]) -> Float[np.ndarray, "n H W D"]:
        size = maps[next(iter(self.matrices))].shape[1:3]
        parts = (_smoothed(maps[name] @ matrix, size) for name, matrix in self.matrices.items())
        return sum(parts, -self.centre)

    @classmethod
    def fit(cls, maps: Mapping[str, Float[np.ndarray, "n h w C"]]) -> "Describer":
        size, parts = next(iter(maps.values())).shape[1:3], []
        for x in maps.values():
            cells = np.concatenate(
                [_smoothed(one[None], size).reshape(-1, x.shape[3]) for one in x]
            )
            parts.append(cells[:: len(cells) // _FITTED + 1])
        gains = np.concatenate([np.full(x.shape[1], _gain(x), "f4") for x in parts])
        mean = (joined := np.concatenate(parts, 1)).mean(0)
        centred = (joined - mean) * gains
        matrix = gains[:, None] * np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :_WIDTH]
        edges = np.cumsum([x.shape[1] for x in parts])[:-1]
        return cls(dict(zip(maps, np.split(matrix, edges), strict=True)), mean @ matrix)


def _gain(cells: Float[np.ndarray, "m C"]) -> float:
    """Makes the layers count alike."""
    return float(cells.var(0).sum() + 1e-12) ** -0.5


def _smoothed(x: Any, size: tuple[int, int]) -> Any:
    def along(old: int, new: int) -> np.ndarray:
        near = np.abs(np.arange(old)[:, None] - np.arange(old)) <= 1
        return resizing(old, new) @ np.float32(near / 3)

    return stretched(x, along(x.shape[1], size[0]), along(x.shape[2], size[1]))


def coreset(patches: Float[np.ndarray, "N D"], count: int) -> Int[np.ndarray, " count"]:
    """Returns rows that leave no patch far from one of them: the farthest, again and again."""
    if len(patches) <= count + 4 * _AT_ONCE:
        return np.arange(len(patches))[:: -(-len(patches) // count)]
    squares, gaps = np.square(patches).sum(1), np.full(len(patches), np.inf, np.float32)
    chosen, new = list[int](), [0]
    while len(chosen) < count:
        chosen += new
        products = -2 * patches[new] @ patches.T
        products += squares[new, None]
        gaps = np.minimum(gaps, products.min(0) + squares)
        far = np.argpartition(gaps, -4 * _AT_ONCE)[-4 * _AT_ONCE :]
        between = squares[far, None] + squares[far] - 2 * patches[far] @ patches[far].T
        left, new = gaps[far], []
        for _ in range(_AT_ONCE):
            new.append(far[best := left.argmax()])
            left = np.minimum(left, between[best])
    return np.unique(chosen[:count])


def distances(patches: Any, bank: Float[np.ndarray, "M D"], xp: Any = np) -> Any:
    """Returns the distance from each patch [..., D] to the nearest in the bank."""
    flat = patches.reshape(-1, bank.shape[1])
    nearness = flat @ (2 * bank.T)
    nearness -= np.square(bank).sum(1)
    squares = xp.square(flat).sum(1) - nearness.max(1)
    return xp.sqrt(xp.maximum(squares, 0)).reshape(patches.shape[:-1])
