"""A threshold from held-out scores, as in split conformal prediction."""

import math

import numpy as np
from jaxtyping import Float


def threshold(scores: Float[np.ndarray, " n"], rate: float) -> float:
    """Returns the score that at most that share of new ones exceed; or the highest, if too few."""
    rank = math.ceil((len(scores) + 1) * (1 - rate) - 1e-9)
    return float(np.sort(scores)[min(rank, len(scores)) - 1])


def needed(rate: float) -> int:
    """Returns the fewest scores that support the rate."""
    return math.ceil(1 / rate - 1e-9) - 1
