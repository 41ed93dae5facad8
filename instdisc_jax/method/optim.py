"""Optimisers and learning-rate schedules.

An optimiser here works at rate 1, and the step scales its updates by the schedule.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from instdisc_jax.method import hardware


def optimizer(name: str, weight_decay: float, sgd_momentum: float) -> optax.GradientTransformation:
    if name == "sgd":  # As in PyTorch and the paper: every parameter decays.
        return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(1.0, sgd_momentum))
    # As `optax.contrib.muon`, with the same state: Adam takes the biases and BatchNorm.
    muon = optax.chain(
        # With no iterations this is Nesterov's momentum, scaled to length 1.
        optax.contrib.scale_by_muon(
            ns_steps=0, beta=sgd_momentum, weight_dimension_numbers=_as_matrices
        ),
        optax.stateless_with_tree_map(lambda x, _: _orthogonalise(x)),
        optax.add_decayed_weights(weight_decay),
        optax.scale(-1.0),
    )
    return optax.partition(
        {"muon": muon, "adam": optax.adamw(1.0, weight_decay=0.0, nesterov=True)},
        lambda params: jax.tree.map(lambda x: "muon" if x.ndim > 1 else "adam", params),
    )


def storable(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """Returns the optimiser with any random keys in its state held as plain numbers."""

    def is_key(x: Any) -> bool:
        return jnp.issubdtype(jnp.result_type(x), jax.dtypes.prng_key)

    def plain(state: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, state)

    def update(grads: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        like = jax.eval_shape(inner.init, params)
        state = jax.tree.map(
            lambda old, x: jax.random.wrap_key_data(x) if is_key(old) else x, like, state
        )
        updates, state = inner.update(grads, state, params)
        return updates, plain(state)

    return optax.GradientTransformation(lambda params: plain(inner.init(params)), update)


def _as_matrices(params: PyTree) -> PyTree:
    axes = optax.contrib.MuonDimensionNumbers
    return jax.tree.map(lambda x: axes(tuple(range(x.ndim - 1)), x.ndim - 1), params)


def _orthogonalise(update: Float[Array, "*inputs outputs"]) -> Float[Array, "*inputs outputs"]:
    """Takes five Newton-Schulz iterations X ← p(X Xᵀ) X, and scales to the size of Adam's steps.

    For a long X it is cheaper to follow the small X Xᵀ through all five, and multiply X once. For
    swift_deep's weights an update then takes 42 ms on an AMD EPYC core, and Optax's takes 79 ms.
    """
    x = update.reshape(-1, update.shape[-1])
    tall = x.shape[0] > x.shape[1]
    x = x.T if tall else x
    short, long = x.shape
    together = hardware.current().fused_muon_iterations if long >= 2 * short else 1
    for _ in range(5 // together):
        gram, factors = x @ x.T, []
        for _ in range(together):
            factors.append(3.4445 * jnp.eye(short) - 4.7750 * gram + 2.0315 * (gram @ gram))
            gram = factors[-1] @ gram @ factors[-1]
        x = functools.reduce(jnp.matmul, factors[::-1]) @ x
    return 0.2 * long**0.5 * (x.T if tall else x).reshape(update.shape)


def schedule(
    name: str, learning_rate: float, steps: int, warmup: float, milestones: Sequence[float]
) -> optax.Schedule:
    """Returns the rate by step. `warmup` and `milestones` are shares of the run's `steps`."""
    drops = [round(share * steps) for share in milestones]
    decay = {
        "step": lambda step: 0.1 ** sum(1.0 * (step >= drop) for drop in drops),
        "cosine": optax.cosine_decay_schedule(1.0, max(steps, 1)),
        "linear": optax.linear_schedule(1.0, 0.0, steps),
    }[name]

    def rate(step: Any) -> Array:
        return learning_rate * decay(step) * jnp.minimum(1, (step + 1) / max(warmup * steps, 1))

    return rate
