"""Evens out the spread of features, so that a few strong directions do not decide all distances."""

import numpy as np

from instdisc_jax import devices
from instdisc_jax.evaluate.components import chunks, principal
from instdisc_jax.evaluate.labelled import Examples

_POWER = 0.35  # 0.5 would make all directions equal, and raise the faintest ones' noise.
_MOST_KEPT = 512


def whitened(train: Examples, test: Examples) -> tuple[Examples, Examples]:
    """Principal components of the training features, each divided by its variance to a power."""
    mean, *found, count = principal(train.values, devices.take_share(train.labels >= 0))
    values, vectors = (x[..., -min(_MOST_KEPT, count - 1) :] for x in found)
    matrix = vectors * np.maximum(values / (values[-1] or 1), 1e-5) ** -_POWER

    def changed(examples: Examples) -> Examples:
        new = [(np.float32(x) - mean) @ matrix for x in chunks(examples.values)]
        return examples._replace(values=np.concatenate(new))

    return changed(train), changed(test)
