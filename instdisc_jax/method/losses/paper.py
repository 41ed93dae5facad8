"""The paper's losses. docs/method.md has their equations."""

import math

import jax
import jax.numpy as jnp
from jax.nn import logsumexp, softplus
from jaxtyping import Array, Float, Scalar

from instdisc_jax.method import axis
from instdisc_jax.method.arithmetic import dot
from instdisc_jax.method.bank import Bank
from instdisc_jax.method.losses.base import (
    Features,
    Index,
    Key,
    Loss,
    Result,
    State,
    batch_mean,
    stateless,
)


def nce_loss(
    positive: Float[Array, "*B"], negative: Float[Array, "*B M"], log_z: Scalar, num_instances: int
) -> Float[Array, "*B"]:
    """Tells each image's own row from M uniform draws, given scores already divided by τ."""
    threshold = log_z + math.log(negative.shape[-1] / num_instances)
    return softplus(threshold - positive) + softplus(negative - threshold).sum(axis=-1)


def log_total(positive: Float[Array, "*B"], negative: Float[Array, "*B M"]) -> Float[Array, "*B"]:
    """Returns log Σ exp over an image's positive and negative scores."""
    return jnp.logaddexp(positive, logsumexp(negative, axis=-1))


def nce(
    temperature: float, negatives: int, shared_negatives: bool = False, z_momentum: float = 0.9
) -> Loss:
    """Returns NCE. Z comes from the first batch and is then a running mean, which 1 freezes."""

    def next_log_z(old: Scalar, scores: tuple[Array, Array], index: Index, bank: Bank) -> Scalar:
        """Updates log Z. A batch's estimate is N · mean(exp(score)), positives included."""
        known = jnp.isfinite(old)
        # Once Z is frozen, the sum is not worth computing.
        each = jax.lax.cond(known & (z_momentum == 1), lambda x, _: x, log_total, *scores)
        each, valid = (axis.gather(x, bank.axis_name, -1) for x in (each, index >= 0))
        count = each.size / valid.size * valid.sum() * (negatives + 1)
        new = logsumexp(each, where=valid) + jnp.log(bank.rows / count)
        running = jnp.logaddexp(old + jnp.log(z_momentum), new + jnp.log(1 - z_momentum))
        return jnp.where(known, running, new)

    def apply(state: State, key: Key, features: Features, index: Index, bank: Bank) -> Result:
        queries = features / temperature
        positive = (queries * bank.read(index)).sum(-1)
        negative = bank.score(key, queries, negatives, shared_negatives)
        scores = jax.lax.stop_gradient((positive, negative))
        log_z = next_log_z(state["log_z"], scores, index, bank)
        each = nce_loss(positive, negative, log_z, bank.rows)
        return batch_mean(each, index, bank.axis_name), {"log_z": log_z}

    return Loss(lambda key, bank: {"log_z": jnp.float32(-jnp.inf)}, apply)


def infonce(temperature: float, negatives: int, shared_negatives: bool = False) -> Loss:
    """Returns the cross-entropy of an image's own row among itself and the drawn rows."""

    def each(key: Key, features: Features, index: Index, bank: Bank) -> Float[Array, "*V b"]:
        queries = features / temperature
        positive = (queries * bank.read(index)).sum(-1)
        return log_total(positive, bank.score(key, queries, negatives, shared_negatives)) - positive

    return stateless(each)


def softmax(temperature: float) -> Loss:
    """Returns the cross-entropy of an image's own row among all N."""

    def each(_: Key, features: Features, index: Index, bank: Bank) -> Float[Array, "*V b"]:
        queries = features / temperature
        return bank.log_sum_exp(queries) - (queries * bank.read(index)).sum(-1)

    return stateless(each)


def parametric(temperature: float) -> Loss:
    """Returns the paper's baseline: `softmax` with learned vectors in place of the bank."""

    def init(key: Key, bank: Bank) -> State:
        weights = jax.random.uniform(key, (bank.rows, bank.dim), minval=-1) * bank.dim**-0.5
        return {"params": {"classifier": weights}}

    def apply(state: State, _: Key, features: Features, index: Index, bank: Bank) -> Result:
        queries, weights = features / temperature, state["params"]["classifier"]
        every = logsumexp(dot("...d,nd->...n", queries, weights), -1)
        return batch_mean(every - (queries * weights[index]).sum(-1), index, bank.axis_name), state

    return Loss(init, apply)


def proximal() -> Loss:
    """Returns the squared distance of an embedding from its row."""
    return stateless(lambda _, f, index, bank: jnp.square(f - bank.read(index)).sum(-1))
