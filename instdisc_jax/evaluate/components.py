"""The principal components of features that are shared out over the hosts."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from instdisc_jax import devices

_CHUNK = 8192


class Components(NamedTuple):
    mean: Float[np.ndarray, "F"]
    variances: Float[np.ndarray, "F"]  # Rising.
    vectors: Float[np.ndarray, "F F"]  # One in each column.
    rows: int  # That they were found from.


def chunks(x: np.ndarray) -> list[np.ndarray]:
    return np.array_split(x, len(x) // _CHUNK + 1)


def principal(values: Float[np.ndarray, "n F"], counted: Bool[np.ndarray, "n"]) -> Components:
    def total(x: np.ndarray) -> np.ndarray:
        return devices.from_all_hosts(x.astype(np.float32)[None]).sum(0)

    parts, count = list(zip(chunks(values), chunks(counted), strict=True)), total(counted.sum())
    mean = total(np.sum([np.float32(x[rows]).sum(0) for x, rows in parts], 0)) / count
    scatter = np.zeros((len(mean),) * 2, np.float32)
    for x, rows in parts:
        centred = np.float32(x[rows]) - mean
        scatter += centred.T @ centred
    variances, vectors = np.linalg.eigh(total(scatter) / count)
    return Components(mean, variances, vectors, int(count))
