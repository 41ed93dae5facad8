"""A linear layer by ridge regression on one-hot labels.

One decomposition gives the layer for every penalty and, in closed form, each example's scores by
the layer that was fitted without it. So no folds are fitted.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.gallery.neighbors import unit

PENALTIES = 10.0 ** np.arange(-2, 1.6, 0.5)  # Times the mean squared singular value.
_MOST_EXACT, _KEPT = 1200, 800  # Of more directions than the first, the strongest are kept.


class Layer(NamedTuple):
    matrix: Float[np.ndarray, "F K"]
    bias: Float[np.ndarray, " K"]

    def __call__(self, features: Float[np.ndarray, "n F"]) -> Float[np.ndarray, "n K"]:
        return unit(features) @ self.matrix + self.bias


def _decomposed(x: Float[np.ndarray, "n F"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns U [n, r], the squared singular values [r] and V [F, r]."""
    if min(x.shape) > _MOST_EXACT:  # Random mixtures of the rows span their strongest directions.
        mixtures = np.random.default_rng(0).standard_normal((len(x), _KEPT), np.float32)
        basis = np.linalg.qr(x.T @ mixtures)[0]
        left, squares, right = _decomposed(x @ basis)
        return left, squares, basis @ right
    if x.shape[1] > len(x):
        right, squares, left = _decomposed(x.T)
        return left, squares, right
    squares, right = np.linalg.eigh(np.float64(x.T @ x))
    kept = squares > 1e-6 * squares[-1] + 1e-9
    squares, right = squares[kept].astype(np.float32), right[:, kept].astype(np.float32)
    return x @ right / np.sqrt(squares), squares, right


class Ridge:
    """The fits to features that are scaled to length 1. `weights` have a mean of 1."""

    def __init__(
        self,
        features: Float[np.ndarray, "n F"],
        labels: Int[np.ndarray, " n"],
        weights: Float[np.ndarray, " n"],
    ):
        x, count = unit(features), len(labels)
        self._roots = np.sqrt(weights)[:, None]
        self._centre, self._targets = (
            weights @ x / count,
            np.eye(labels.max() + 1, dtype="f4")[labels],
        )
        self._prior = weights @ self._targets / count
        x -= self._centre
        x *= self._roots
        self._left, self._squares, self._right = _decomposed(x)
        self._along = self._left.T @ ((self._targets - self._prior) * self._roots)

    def _shrunk(self, penalty: float) -> Float[np.ndarray, " r"]:
        mean = self._squares.sum() / max(len(self._squares), 1)
        return self._squares / (self._squares + np.float32(penalty * mean))

    def held_out(self, penalty: float, rows: Int[np.ndarray, " m"]) -> Float[np.ndarray, "m K"]:
        left, roots, shrunk = self._left[rows], self._roots[rows], self._shrunk(penalty)
        fitted = left @ (shrunk[:, None] * self._along) / roots + self._prior
        leverage = (np.square(left) @ shrunk)[:, None] + np.square(roots) / len(self._left)
        return (fitted - leverage * self._targets[rows]) / (1 - leverage)

    def layer(self, penalty: float, scale: float) -> Layer:
        gains = self._shrunk(penalty) / np.sqrt(self._squares)
        matrix = self._right @ (gains[:, None] * self._along)
        return Layer(scale * matrix, scale * (self._prior - self._centre @ matrix))
