"""What a loss is, and ways to make one from others."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from instdisc_jax.method import axis
from instdisc_jax.method.bank import Bank

State = dict[str, Any]
Features = Float[Array, "*V b D"]  # Unit vectors.
Index = Int[Array, "b"]  # Their rows; -1 for an image that must not count.
Key = PRNGKeyArray  # The same on every device.
Result = tuple[Scalar, State]


class Loss(NamedTuple):
    """`state = init(key, bank)`, and `value, state = apply(state, key, features, index, bank)`.

    The mean of `value` over devices is the loss. The train step learns `state["params"]`, and takes
    out and logs `state["metrics"]`. Any `state["rows"]`, [b, D], go to the bank for the features.
    """

    init: Callable[[Key, Bank], State]
    apply: Callable[[State, Key, Features, Index, Bank], Result]


def batch_mean(x: Float[Array, "*V b"], index: Index, axis_name: axis.Name) -> Scalar:
    """Returns this device's part of the mean over valid images; `pmean` completes it."""
    count = axis.mean((index >= 0).sum(dtype=jnp.float32), axis_name)
    return jnp.where(index >= 0, x, 0).mean() * len(index) / jnp.maximum(count, 1e-9)


def stateless(each: Callable[[Key, Features, Index, Bank], Float[Array, "*V b"]]) -> Loss:
    """Returns the loss that is the mean of `each(key, features, index, bank)`."""

    def apply(state: State, key: Key, features: Features, index: Index, bank: Bank) -> Result:
        return batch_mean(each(key, features, index, bank), index, bank.axis_name), state

    return Loss(lambda key, bank: {}, apply)


def weighted_sum(*terms: tuple[float, Loss]) -> Loss:
    """Returns the sum of weighted losses. They share one state, so its keys must differ."""

    def init(key: Key, bank: Bank) -> State:
        return functools.reduce(lambda a, b: dict(**a, **b), (x.init(key, bank) for _, x in terms))

    def apply(state: State, *arguments: Any) -> Result:
        total = jnp.float32(0)
        for weight, loss in terms:
            value, new = loss.apply(state, *arguments)
            metrics = state.get("metrics", {}) | new.get("metrics", {})
            total, state = total + weight * value, state | new
            state |= {"metrics": metrics} if metrics else {}
        return total, state

    return Loss(init, apply)


def logged(name: str, loss: Loss) -> Loss:
    """Returns `loss`, with its value among the metrics under that name."""

    def apply(state: State, *arguments: Any) -> Result:
        value, new = loss.apply(state, *arguments)
        return value, new | {"metrics": new.get("metrics", {}) | {name: value}}

    return Loss(loss.init, apply)


def ramped(loss: Loss, steps: float) -> Loss:
    """Returns `loss` with a weight that rises from 0 to 1 over `steps` steps.

    For terms on the bank: rows are stale while the encoder changes fast, and fresher as it settles.
    Only the gradient is weighted, so that the value falls as a run learns.
    """

    def apply(state: State, *arguments: Any) -> Result:
        value, new = loss.apply(state, *arguments)
        taken = state["ramp_steps"]
        fixed, weight = jax.lax.stop_gradient(value), jnp.minimum(taken / steps, 1)
        return fixed + weight * (value - fixed), new | {"ramp_steps": taken + 1}

    return Loss(lambda key, bank: dict(**loss.init(key, bank), ramp_steps=jnp.int32(0)), apply)
