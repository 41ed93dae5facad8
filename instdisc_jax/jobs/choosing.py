"""Chooses among classifiers by the log loss of their held-out scores, which also calibrates them.

The choice is a weight of 0 or more for each, and the probabilities are the softmax of the weighted
sum. That is more accurate than the best one alone, which few labels cannot tell reliably.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

_SCALES = np.geomspace(0.3, 8, 16, dtype=np.float32)  # Of scores with a spread of 1.
_SHRINKAGE = 3.0  # Of the weights towards 0, in examples.
_UNTESTED = 3.0  # The scale where no example can be held out.
_LEAST_GAIN = 0.01  # In log loss, for which it is worth passing pictures through the encoder again.
_FOLDS = 5


class Choice(NamedTuple):
    settings: list[int]  # Of each candidate.
    weights: Float[np.ndarray, " C"]


def _fit(
    scores: Float[np.ndarray, "C n K"],
    targets: Float[np.ndarray, "n K"],
    weights: Float[np.ndarray, " n"],
    shrinkage: float,
) -> tuple[Float[np.ndarray, " C"], float]:
    """Returns the best weights of the scores, and the loss with them. The first is never 0."""
    shares, pull = (weights / weights.sum())[:, None], shrinkage / len(weights)

    def loss(x: Float[np.ndarray, " C"]) -> tuple[float, np.ndarray]:
        logs = scipy.special.log_softmax(np.tensordot(x, scores, 1), 1)
        gradient = np.tensordot(scores, shares * (np.exp(logs) - targets), 2)
        return pull * x @ x / 2 - (shares * targets * logs).sum(), pull * x + gradient

    bounds = [(0.01, None), *[(0, None)] * (len(scores) - 1)]
    start = np.full(len(scores), 1 / len(scores))
    found = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B")
    return found.x, found.fun


class Trial:
    """Candidates' held-out scores, [settings, n, K] each. The first `cheap` need no grids."""

    def __init__(
        self,
        scores: Sequence[Float[np.ndarray, "S n K"]],
        labels: Int[np.ndarray, " n"],
        weights: Float[np.ndarray, " n"],
        cheap: int,
    ):
        self._labels, self._weights, self._cheap = labels, weights, cheap
        centred = [x - x.mean(2, keepdims=True) for x in scores]
        self._spreads = [np.sqrt(np.square(x).mean((1, 2))) + 1e-6 for x in centred]
        self._scores = [x / s[:, None, None] for x, s in zip(centred, self._spreads, strict=True)]
        # Smoothed as by the rule of succession, so that no mistake so far is not certainty.
        classes, doubt = scores[0].shape[2], 1 / (len(labels) + 2)
        self._targets = np.eye(classes, dtype="f4")[labels] * (1 - doubt) + doubt / classes
        self._losses = [np.array([self._each_loss(x) for x in own]) for own in self._scores]

    def _each_loss(self, scores: Float[np.ndarray, "n K"]) -> Float[np.ndarray, "scales n"]:
        scores = scores - scores.max(1, keepdims=True)
        wanted = (self._targets * scores).sum(1)
        return np.array([np.log(np.exp(x * scores).sum(1)) - x * wanted for x in _SCALES])

    def _choose(self, rows: Bool[np.ndarray, " n"]) -> Choice:
        targets, weights = self._targets[rows], self._weights[rows]
        if not rows.any():
            middle = [len(x) // 2 for x in self._scores]
            return Choice(middle, _UNTESTED * np.eye(len(middle))[0])
        settings = [int((x[..., rows] @ weights).min(1).argmin()) for x in self._losses]
        scores = self._stacked(settings)[:, rows]
        mix, loss = _fit(scores, targets, weights, _SHRINKAGE)
        if (more := np.count_nonzero(mix[self._cheap :])) > 0:
            plain, plain_loss = _fit(scores[: self._cheap], targets, weights, _SHRINKAGE)
            if plain_loss - loss < max(more / len(weights) / 2, _LEAST_GAIN):
                mix = np.pad(plain, (0, len(mix) - len(plain)))
        # The classes counted alike so far. Confidence is for pictures as they come.
        scale, _ = _fit(np.tensordot(mix, scores, 1)[None], targets, np.ones(len(weights)), 0.1)
        return Choice(settings, mix * scale)

    def _stacked(self, settings: list[int]) -> Float[np.ndarray, "C n K"]:
        return np.stack([x[n] for x, n in zip(self._scores, settings, strict=True)])

    def choose(self, judged: Bool[np.ndarray, " n"]) -> tuple[Choice, Float[np.ndarray, " C"]]:
        """Returns the choice by these examples, for the scores as given; and each one's share."""
        settings, weights = self._choose(judged)
        spreads = [x[n] for x, n in zip(self._spreads, settings, strict=True)]
        return Choice(settings, weights / spreads), weights / weights.sum()

    def right(self, judged: Bool[np.ndarray, " n"]) -> Bool[np.ndarray, " m"]:
        """Marks the judged examples that are right by a choice in which their fold had no part."""
        folds = np.argsort(np.argsort(self._labels, kind="stable")) % _FOLDS
        right = np.zeros(len(judged), bool)
        for fold in np.unique(folds[judged]):
            settings, weights = self._choose(judged & (folds != fold))
            scores = np.tensordot(weights, self._stacked(settings)[:, folds == fold], 1)
            right[folds == fold] = scores.argmax(1) == self._labels[folds == fold]
        return right[judged]
