"""`eval --whiten`: both splits in the whitened principal components of the training split."""

import numpy as np

from instdisc_jax import devices
from instdisc_jax.evaluate.labelled import Examples
from instdisc_jax.gallery.whitening import whitening_matrix

_POWER = 0.35  # 0.5 would make all directions equal, and raise the faintest ones' noise.
_MOST_KEPT, _CHUNK = 512, 8192


def _chunks(x: np.ndarray) -> list[np.ndarray]:
    return np.array_split(x, len(x) // _CHUNK + 1)


def _sum_over_hosts(x: np.ndarray) -> np.ndarray:
    return devices.from_all_hosts(x.astype(np.float32)[None]).sum(0)


def whitened(train: Examples, test: Examples) -> tuple[Examples, Examples]:
    """Returns both splits in the strongest whitened components of the labelled training rows."""
    count, width = int((train.labels >= 0).sum()), train.values.shape[1]
    counted = _chunks(devices.take_share(train.labels >= 0))
    parts = list(zip(_chunks(train.values), counted, strict=True))
    mean = _sum_over_hosts(np.sum([np.float32(x[rows]).sum(0) for x, rows in parts], 0)) / count
    scatter = np.zeros((width, width), np.float32)
    for x, rows in parts:
        centred = np.float32(x[rows]) - mean
        scatter += centred.T @ centred
    matrix = whitening_matrix(_sum_over_hosts(scatter) / count, _POWER)
    matrix = matrix[:, -min(_MOST_KEPT, count - 1) :]

    def projected(examples: Examples) -> Examples:
        parts = [(np.float32(x) - mean) @ matrix for x in _chunks(examples.values)]
        return examples._replace(values=np.concatenate(parts))

    return projected(train), projected(test)
