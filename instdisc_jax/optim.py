"""Optimisers and learning-rate schedules.

An optimiser here works at rate 1, and the step scales its updates by the schedule. So the rate
follows the run's step, even past steps that were skipped.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree


def optimizer(name: str, weight_decay: float, sgd_momentum: float) -> optax.GradientTransformation:
    if name == "sgd":  # As in PyTorch and the paper: every parameter decays.
        return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(1.0, sgd_momentum))
    # Muon on matrices and kernels, scaled to Adam's size; Adam on biases and BatchNorm.
    return optax.contrib.muon(
        1.0,
        beta=sgd_momentum,
        weight_decay=weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=_as_matrices,
    )


def _as_matrices(params: PyTree) -> PyTree:
    def axes(x: Array) -> optax.contrib.MuonDimensionNumbers | None:
        inputs = tuple(range(x.ndim - 1))
        return optax.contrib.MuonDimensionNumbers(inputs, x.ndim - 1) if inputs else None

    return jax.tree.map(axes, params)


def schedule(
    name: str, learning_rate: float, steps: int, warmup: float, milestones: Sequence[float]
) -> optax.Schedule:
    """`warmup` and `milestones` are shares of the run's `steps`."""
    drops = [round(share * steps) for share in milestones]
    decay = {
        "step": lambda step: 0.1 ** sum(1.0 * (step >= drop) for drop in drops),
        "cosine": optax.cosine_decay_schedule(1.0, steps),
        "linear": optax.linear_schedule(1.0, 0.0, steps),
    }[name]

    def rate(step: Any) -> Array:
        return learning_rate * decay(step) * jnp.minimum(1, (step + 1) / max(warmup * steps, 1))

    return rate
