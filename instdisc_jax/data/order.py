"""Which images each step takes: a function of the seed and the step alone."""

import numpy as np
from jaxtyping import Bool, Int, UInt64


def steps_per_epoch(num_instances: int, batch_size: int) -> int:
    """Returns the number of whole batches, so that no batch holds an image twice."""
    return max(num_instances // batch_size, 1)


def _mix(x: UInt64[np.ndarray, " n"]) -> UInt64[np.ndarray, " n"]:
    """Applies SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def shuffled(
    places: Int[np.ndarray, " n"], size: int, seed: int, epoch: int
) -> Int[np.ndarray, " n"]:
    """Returns entries of a random permutation of `size`, in memory that does not depend on it.

    A Feistel network permutes the cells of a square just large enough. A place that lands outside
    `size` goes through it again.
    """
    side = int(np.ceil(np.sqrt(size)))
    keys = _mix(_mix(np.array([seed << 32 | epoch], np.uint64)) + np.arange(8, dtype=np.uint64))
    result, outside = places.astype(np.uint64), np.ones(len(places), bool)
    while outside.any():
        left, right = np.divmod(result[outside], side)
        for key in keys:
            left, right = right, (left + _mix(right + key) % side) % side
        result[outside] = left * side + right
        outside = result >= size
    return result.astype(np.int32)


def batch_at(
    step: int, num_instances: int, batch_size: int, seed: int
) -> tuple[Int[np.ndarray, " B"], Bool[np.ndarray, " B"]]:
    """Returns a step's rows, and which are valid: too few images are repeated to fill a batch."""
    epoch, number = divmod(step, steps_per_epoch(num_instances, batch_size))
    places = number * batch_size + np.arange(batch_size)
    return shuffled(places % num_instances, num_instances, seed, epoch), places < num_instances
