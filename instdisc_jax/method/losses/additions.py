"""Our additions to the paper's losses, against a stale bank and against false negatives.

A row is written once an epoch, so it comes from an older encoder. Neither a momentum encoder nor
refreshing rows outside the batch was a clearly better cure for that than `fresh_keys`.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from instdisc_jax.method import axis
from instdisc_jax.method.arithmetic import NEVER, dot, normalize
from instdisc_jax.method.bank import Bank
from instdisc_jax.method.losses.base import Features, Index, Key, Loss, stateless
from instdisc_jax.method.losses.paper import log_total


def _other_views(features: Features) -> Features:
    """Returns, for each view, the mean of its image's other views; zeros if it has none."""
    views = features.reshape(-1, *features.shape[-2:])
    return (views.sum(0) - features) / max(len(views) - 1, 1)


def fresh_keys(temperature: float) -> Loss:
    """Returns InfoNCE of each view against the other views' mean, across the global batch."""

    def each(key: Key, features: Features, index: Index, bank: Bank) -> Float[Array, "V b"]:
        queries, keys, name = features / temperature, _other_views(features), bank.axis_name
        others = axis.gather(index, name)
        skip = (index[:, None] == others) | (others < 0)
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
