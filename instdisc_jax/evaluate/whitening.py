"""Evens out the spread of features, so that a few strong directions do not decide all distances."""

import numpy as np
from jaxtyping import Float

from instdisc_jax import devices
from instdisc_jax.evaluate.labelled import Examples

_POWER = 0.35  # 0.5 would make all directions equal, and raise the faintest ones' noise.
_MOST_KEPT = 512
_CHUNK = 8192


def whitened(train: Examples, test: Examples) -> tuple[Examples, Examples]:
    """Principal components of the training features, each divided by its variance to a power."""

    def chunks(values: Float[np.ndarray, "n F"]) -> list[Float[np.ndarray, "c F"]]:
        return np.array_split(values, len(values) // _CHUNK + 1)

    def total(x: np.ndarray) -> np.ndarray:
        return devices.from_all_hosts(x.astype(np.float32)[None]).sum(0)

    counted, count = devices.take_share(train.labels >= 0), (train.labels >= 0).sum()
    parts = list(zip(chunks(train.values), chunks(counted), strict=True))
    mean = total(np.sum([np.float32(x[rows]).sum(0) for x, rows in parts], 0)) / np.float32(count)
    scatter = np.zeros((len(mean),) * 2, np.float32)
    for x, rows in parts:
        centred = np.float32(x[rows]) - mean
        scatter += centred.T @ centred
    values, vectors = (
        x[..., -min(_MOST_KEPT, count - 1) :] for x in np.linalg.eigh(total(scatter))
    )
    matrix = vectors * np.maximum(values / (values[-1] or 1), 1e-5) ** -_POWER

    def changed(examples: Examples) -> Examples:
        new = [(np.float32(x) - mean) @ matrix for x in chunks(examples.values)]
        return examples._replace(values=np.concatenate(new))

    return changed(train), changed(test)
