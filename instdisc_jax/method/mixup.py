"""Mixup (Zhang et al., 2018) for a bank that is never written: images blend, and so do their rows.

Each image takes a share of the one before it in the global batch. The share follows its place
there, which the shuffle has drawn, so the views and the loss agree on it without a common key.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from instdisc_jax.method import axis
from instdisc_jax.method.arithmetic import normalize
from instdisc_jax.method.bank import Bank
from instdisc_jax.method.losses import Loss
from instdisc_jax.method.step import Augment


def _blend(x: Float[Array, "b ..."], most: float, name: axis.Name) -> Float[Array, "b ..."]:
    device, size = axis.device_number(name), len(x)
    before = jnp.concatenate([axis.gather(x[-1:], name)[device - 1][None], x[:-1]])
    shares = most * (device * size + jnp.arange(size)) / (axis.size(name) * size)
    return x + shares.reshape(-1, *[1] * (x.ndim - 1)) * (before - x)


@dataclasses.dataclass(frozen=True)
class _BlendedBank(Bank):
    most: float = 0

    def read(self, index: Int[Array, " b"]) -> Float[Array, "b D"]:
        return normalize(_blend(super().read(index), self.most, self.axis_name))


def mixed_views(augment: Augment, most: float) -> Augment:
    """Returns an augmentation whose views hold from none to `most` of another image."""

    def views(key: PRNGKeyArray, images: Array, name: axis.Name = None) -> Any:
        blend = jax.vmap(lambda x: _blend(x, most, name))
        return jax.tree.map(blend, augment(key, images, name))

    return views


def mixed_rows(loss: Loss, most: float) -> Loss:
    """Returns `loss` for such views: the rows that it reads are blended as they were."""

    def apply(state: Any, key: PRNGKeyArray, features: Array, index: Array, bank: Bank) -> Any:
        blended = _BlendedBank(bank.shard, bank.rows, bank.axis_name, most)
        return loss.apply(state, key, features, index, blended)

    return Loss(loss.init, apply)
