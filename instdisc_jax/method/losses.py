"""The losses, in Optax's manner. A score is a similarity divided by the temperature τ."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.nn import logsumexp, softplus
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from instdisc_jax.method import axis
from instdisc_jax.method import negatives as draws
from instdisc_jax.method.arithmetic import NEVER, dot, normalize
from instdisc_jax.method.bank import Bank

State = dict[str, Any]
Features = Float[Array, "*V b D"]  # Unit vectors.
Index = Int[Array, "b"]  # Their rows; -1 for an image that must not count.
Key = PRNGKeyArray  # The same on every device.
Result = tuple[Scalar, State]


class Loss(NamedTuple):
    """`state = init(key, bank)`, and `value, state = apply(state, key, features, index, bank)`.

    The mean of `value` over devices is the loss. The train step learns `state["params"]`, and takes
    out and logs `state["metrics"]`.
    """

    init: Callable[[Key, Bank], State]
    apply: Callable[[State, Key, Features, Index, Bank], Result]


def batch_mean(x: Float[Array, "*V b"], index: Index, axis_name: axis.Name) -> Scalar:
    """This device's part of the mean over images that count. The mean over devices completes it."""
    count = axis.mean((index >= 0).sum(dtype=jnp.float32), axis_name)
    return jnp.where(index >= 0, x, 0).mean() * len(index) / jnp.maximum(count, 1e-9)


def stateless(each: Callable[[Key, Features, Index, Bank], Float[Array, "*V b"]]) -> Loss:
    """The loss that is the mean of `each(key, features, index, bank)`."""

    def apply(state: State, key: Key, features: Features, index: Index, bank: Bank) -> Result:
        return batch_mean(each(key, features, index, bank), index, bank.axis_name), state

    return Loss(lambda key, bank: {}, apply)


def weighted_sum(*terms: tuple[float, Loss]) -> Loss:
    """The terms share one state, so their entries need different names."""

    def init(key: Key, bank: Bank) -> State:
        return functools.reduce(lambda a, b: dict(**a, **b), (x.init(key, bank) for _, x in terms))

    def apply(state: State, *arguments: Any) -> Result:
        total = jnp.float32(0)
        for weight, loss in terms:
            value, new = loss.apply(state, *arguments)
            total, state = total + weight * value, state | new
        return total, state

    return Loss(init, apply)


def ramped(loss: Loss, steps: float) -> Loss:
    """Its weight rises from 0 to 1 over so many steps.

    For terms on the bank: rows are stale while the encoder changes fast, and fresher as it settles.
    """

    def apply(state: State, *arguments: Any) -> Result:
        value, new = loss.apply(state, *arguments)
        taken = state["ramp_steps"]
        return value * jnp.minimum(taken / steps, 1), new | {"ramp_steps": taken + 1}

    return Loss(lambda key, bank: dict(**loss.init(key, bank), ramp_steps=jnp.int32(0)), apply)


def nce_loss(
    positive: Float[Array, "*B"], negative: Float[Array, "*B M"], log_z: Scalar, num_instances: int
) -> Float[Array, "*B"]:
    """Tells each image's own row from M uniform draws, given scores already divided by τ."""
    threshold = log_z + math.log(negative.shape[-1] / num_instances)
    return softplus(threshold - positive) + softplus(negative - threshold).sum(axis=-1)


def _log_total(positive: Float[Array, "*B"], negative: Float[Array, "*B M"]) -> Float[Array, "*B"]:
    return jnp.logaddexp(positive, logsumexp(negative, axis=-1))


def _scores(
    key: Key, queries: Features, index: Index, bank: Bank, count: int, shared: bool
) -> tuple[Float[Array, "*V b"], Float[Array, "*V b M"]]:
    positive = (queries * bank.read(index)).sum(-1)
    if shared:
        return positive, dot("...d,md->...m", queries, bank.sample(key, count))
    return positive, bank.score(key, queries, count)


def _relatives(
    key: Key, index: Index, bank: Bank, count: int, relatives: int
) -> tuple[Bool[Array, "b M"], Float[Array, "b 1"], State]:
    """Which shared draws are an image's relatives; their least similarity to its row; a record.

    Only drawn rows are searched, so the cost does not grow with the bank.
    """
    drawn = draws.shared(key, count, bank.rows)
    affinity = dot("bd,md->bm", bank.read(index), bank.sample(key, count))
    nearest, columns = jax.lax.top_k(jnp.where(drawn == index[:, None], NEVER, affinity), relatives)
    cutoff, rows = nearest.min(-1, keepdims=True), jnp.c_[index, drawn[columns]]
    return affinity >= cutoff, cutoff, {"metrics": {"relatives": axis.gather(rows, bank.axis_name)}}


def nce(
    temperature: float,
    negatives: int,
    shared_negatives: bool = False,
    z_momentum: float = 0.9,
    relatives: int = 0,
) -> Loss:
    """The paper's. Z comes from the first batch, and is then a running mean; 1 freezes it."""

    def next_log_z(old: Scalar, scores: tuple[Array, Array], index: Index, bank: Bank) -> Scalar:
        known = jnp.isfinite(old)
        each = jax.lax.cond(known & (z_momentum == 1), lambda x, _: x, _log_total, *scores)
        each, valid = (axis.gather(x, bank.axis_name, -1) for x in (each, index >= 0))
        count = each.size / valid.size * valid.sum() * (negatives + 1)
        new = logsumexp(each, where=valid) + jnp.log(bank.rows / count)
        running = jnp.logaddexp(old + jnp.log(z_momentum), new + jnp.log(1 - z_momentum))
        return jnp.where(known, running, new)

    def apply(state: State, key: Key, features: Features, index: Index, bank: Bank) -> Result:
        scores = _scores(key, features / temperature, index, bank, negatives, shared_negatives)
        state = {"log_z": next_log_z(state["log_z"], jax.lax.stop_gradient(scores), index, bank)}
        positive, negative = scores
        if relatives:
            related, _, record = _relatives(key, index, bank, negatives, relatives)
            negative, state = jnp.where(related, NEVER, negative), state | record
        each = nce_loss(positive, negative, state["log_z"], bank.rows)
        return batch_mean(each, index, bank.axis_name), state

    _check_relatives(relatives, negatives, shared_negatives)
    return Loss(lambda key, bank: {"log_z": jnp.float32(-jnp.inf)}, apply)


def infonce(
    temperature: float, negatives: int, shared_negatives: bool = False, relatives: int = 0
) -> Loss:
    """Cross-entropy of an image's own row among itself and the drawn rows."""

    def apply(state: State, key: Key, features: Features, index: Index, bank: Bank) -> Result:
        queries = features / temperature
        positive, negative = _scores(key, queries, index, bank, negatives, shared_negatives)
        if relatives:
            related, _, state = _relatives(key, index, bank, negatives, relatives)
            negative = jnp.where(related, NEVER, negative)
        return batch_mean(_log_total(positive, negative) - positive, index, bank.axis_name), state

    _check_relatives(relatives, negatives, shared_negatives)
    return Loss(lambda key, bank: {}, apply)


def _check_relatives(relatives: int, negatives: int, shared: bool) -> None:
    if relatives and not (shared and relatives < negatives):
        raise ValueError(f"relatives={relatives} needs shared_negatives, and more of them.")


def softmax(temperature: float) -> Loss:
    """Cross-entropy of an image's own row among all N."""

    def each(_: Key, features: Features, index: Index, bank: Bank) -> Float[Array, "*V b"]:
        queries = features / temperature
        return bank.log_sum_exp(queries) - (queries * bank.read(index)).sum(-1)

    return stateless(each)


def soft_targets(temperature: float, negatives: int, target_temperature: float) -> Loss:
    """Cross-entropy over the drawn rows, against how near each is to the image's own.

    So look-alikes are drawn closer, and only the rest pushed away. The own row is refreshed with
    the image's other views; `target_temperature` should be below τ, or all rows drift together.
    """

    def each(key: Key, features: Features, index: Index, bank: Bank) -> Float[Array, "*V b"]:
        others = features.reshape(-1, *features.shape[-2:]).sum(0) - features
        own = jax.lax.stop_gradient(normalize(bank.read(index) + normalize(others)))
        rows, queries = bank.sample(key, negatives), features / temperature
        targets = jax.nn.softmax(dot("...d,md->...m", own / target_temperature, rows))
        scores = dot("...d,md->...m", queries, rows)
        return logsumexp(scores, -1) - (targets * scores).sum(-1)

    return stateless(each)


def parametric(temperature: float) -> Loss:
    """The paper's baseline: `softmax` with a learned vector for each image in place of its row."""

    def init(key: Key, bank: Bank) -> State:
        weights = jax.random.uniform(key, (bank.rows, bank.dim), minval=-1) * bank.dim**-0.5
        return {"params": {"classifier": weights}}

    def apply(state: State, _: Key, features: Features, index: Index, bank: Bank) -> Result:
        queries, weights = features / temperature, state["params"]["classifier"]
        every = logsumexp(dot("...d,nd->...n", queries, weights), -1)
        return batch_mean(every - (queries * weights[index]).sum(-1), index, bank.axis_name), state

    return Loss(init, apply)


def proximal() -> Loss:
    """The squared distance of an embedding from its row."""
    return stateless(lambda _, f, index, bank: jnp.square(f - bank.read(index)).sum(-1))


def fresh_keys(temperature: float, negatives: int = 0, relatives: int = 0) -> Loss:
    """InfoNCE of each of two views against the other view of the global batch.

    It leaves out images as near as the `relatives` among so many shared `negatives`.
    """

    def each(key: Key, features: Features, index: Index, bank: Bank) -> Float[Array, "2 b"]:
        queries, keys, name = features / temperature, features[::-1], bank.axis_name
        others = axis.gather(index, name)
        skip = (index[:, None] == others) | (others < 0)
        if relatives:
            own, cutoff = bank.read(index), _relatives(key, index, bank, negatives, relatives)[1]
            skip |= dot("bd,cd->bc", own, axis.gather(own, name)) >= cutoff
        positive = (queries * keys).sum(-1)
        negative = dot("vbd,vcd->vbc", queries, axis.gather(keys, name, 1))
        return _log_total(positive, jnp.where(skip, NEVER, negative)) - positive

    return stateless(each)
