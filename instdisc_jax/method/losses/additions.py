"""Our additions to the paper's losses, against a stale bank and against false negatives."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from instdisc_jax.method import axis
from instdisc_jax.method import negatives as draws
from instdisc_jax.method.arithmetic import NEVER, dot, normalize
from instdisc_jax.method.bank import Bank
from instdisc_jax.method.losses.base import Features, Index, Key, Loss, Result, State, stateless
from instdisc_jax.method.losses.paper import log_total


def _other_views(features: Features) -> Features:
    """Returns, for each view, the mean of its image's other views; zeros if it has none."""
    views = features.reshape(-1, *features.shape[-2:])
    return (views.sum(0) - features) / max(len(views) - 1, 1)


def fresh_keys(temperature: float, negatives: int = 0, relatives: int = 0) -> Loss:
    """Returns InfoNCE of each view against the other views' mean, across the global batch.

    It leaves out images as near as the `relatives` among `negatives` shared draws.
    """

    def each(key: Key, features: Features, index: Index, bank: Bank) -> Float[Array, "V b"]:
        queries, keys, name = features / temperature, _other_views(features), bank.axis_name
        others = axis.gather(index, name)
        skip = (index[:, None] == others) | (others < 0)
        if relatives:
            own, cutoff = bank.read(index), _relatives(key, index, bank, negatives, relatives)[1]
            skip |= dot("bd,cd->bc", own, axis.gather(own, name)) >= cutoff
        positive = (queries * keys).sum(-1)
        negative = dot("vbd,vcd->vbc", queries, axis.gather(keys, name, 1))
        return log_total(positive, jnp.where(skip, NEVER, negative)) - positive

    return stateless(each)


def soft_targets(temperature: float, negatives: int, target_temperature: float) -> Loss:
    """Returns the cross-entropy over drawn rows, against how near each is to the image's own.

    So look-alikes are drawn closer, and only the rest pushed away. The own row is refreshed with
    the image's other views. `target_temperature` must be below τ, or all rows drift together.
    """

    def each(key: Key, features: Features, index: Index, bank: Bank) -> Float[Array, "*V b"]:
        own = normalize(bank.read(index) + normalize(_other_views(features)))
        affinity = bank.score(key, own / target_temperature, negatives, shared=True)
        targets = jax.nn.softmax(jax.lax.stop_gradient(affinity))
        scores = bank.score(key, features / temperature, negatives, shared=True)
        return jax.nn.logsumexp(scores, -1) - (targets * scores).sum(-1)

    return stateless(each)


def _relatives(
    key: Key, index: Index, bank: Bank, count: int, relatives: int
) -> tuple[Bool[Array, "b M"], Float[Array, "b 1"], Int[Array, "b K"]]:
    """Returns the shared draws nearest to each own row: as a mask, their least similarity, rows."""
    drawn = draws.shared(key, count, bank.rows)
    affinity = bank.score(key, bank.read(index), count, shared=True)
    nearest, columns = jax.lax.top_k(jnp.where(drawn == index[:, None], NEVER, affinity), relatives)
    cutoff = nearest.min(-1, keepdims=True)
    return affinity >= cutoff, cutoff, drawn[columns]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MaskedBank(Bank):
    masked: Bool[Array, "b M"]  # The shared draws that each image must not see.

    def score(self, key: Key, queries: Features, count: int, shared: bool = False) -> Array:
        if not shared:
            raise ValueError("Relatives can be dropped only from shared_negatives.")
        return jnp.where(self.masked, NEVER, super().score(key, queries, count, shared))


def without_relatives(loss: Loss, negatives: int, relatives: int) -> Loss:
    """Returns `loss` without the `relatives` shared negatives nearest to each image's own row."""

    def apply(state: State, key: Key, features: Features, index: Index, bank: Bank) -> Result:
        related, _, rows = _relatives(key, index, bank, negatives, relatives)
        masked = _MaskedBank(bank.shard, bank.rows, bank.axis_name, masked=related)
        value, new = loss.apply(state, key, features, index, masked)
        record = {"relatives": axis.gather(jnp.c_[index, rows], bank.axis_name)}
        return value, new | {"metrics": new.get("metrics", {}) | record}

    return Loss(loss.init, apply)
