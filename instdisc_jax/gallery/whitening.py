"""Evens out the spread of features, so that a few strong directions do not decide all distances."""

import numpy as np
from jaxtyping import Float

_LEAST_VARIANCE = 1e-5  # Of the largest. Below it, float32 rounding would be amplified.


def whitening_matrix(
    covariance: Float[np.ndarray, "F F"], power: float, floor: float = 0.0
) -> Float[np.ndarray, "F F"]:
    """Returns the principal directions as columns, each divided by its variance to `power`.

    The strongest comes last, and has length 1. Variances below `floor` count as `floor`.
    """
    variances, vectors = np.linalg.eigh(covariance)
    variances = np.maximum(variances, max(floor, _LEAST_VARIANCE * variances[-1], 1e-30))
    return vectors * (variances / variances[-1]) ** -power
