"""Losses and an order of images that the benchmarks try, and the package does not offer."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from instdisc_jax.method import Bank, Loss, losses
from instdisc_jax.method import negatives as draws
from instdisc_jax.method.arithmetic import NEVER, normalize
from instdisc_jax.method.losses.paper import log_total

_CLUSTERS, _ITERATIONS = 32, 3
_WINDOW, _VISITS = 1024, 3


def decoupled(temperature: float) -> Loss:
    """Returns in-batch contrast of two views, with the positive out of the denominator (DCL)."""

    def each(key: Array, features: Array, index: Array, bank: Bank) -> Float[Array, "2 b"]:
        scores = jnp.einsum("vbd,vcd->vbc", features / temperature, features[::-1])
        own = jnp.eye(len(index), dtype=bool)
        return jax.nn.logsumexp(jnp.where(own, NEVER, scores), -1) - (own * scores).sum(-1)

    return losses.stateless(each)


def clusters(temperature: float, negatives: int) -> Loss:
    """Returns the cross-entropy of the own row's cluster, among k-means of drawn rows (as CLD)."""

    def each(key: Array, features: Array, index: Array, bank: Bank) -> Float[Array, "V b"]:
        rows = bank.sample(key, negatives)
        centres = rows[:: max(negatives // _CLUSTERS, 1)]

        def assigned(x: Float[Array, "n D"]) -> Float[Array, "n K"]:
            return jax.nn.one_hot((x @ centres.T).argmax(-1), len(centres))

        for _ in range(_ITERATIONS):
            centres = normalize(assigned(rows).T @ rows)
        target = assigned(bank.read(index) + features.mean(0))
        return -(target * jax.nn.log_softmax(features @ centres.T / temperature)).sum(-1)

    return losses.stateless(each)


def without_relatives(temperature: float, negatives: int, relatives: int) -> tuple[Loss, Loss]:
    """Returns fresh keys and InfoNCE, without negatives as near as the `relatives` nearest rows."""

    def term(on_bank: bool, key: Array, features: Array, index: Array, bank: Bank) -> Array:
        own, rows, queries = bank.read(index), bank.sample(key, negatives), features / temperature
        drawn_own = draws.shared(key, negatives, bank.rows) == index[:, None]
        cutoff = jax.lax.top_k(jnp.where(drawn_own, NEVER, own @ rows.T), relatives)[0][:, -1:]
        if on_bank:
            keys, scores, skip = own, queries @ rows.T, own @ rows.T >= cutoff
        else:
            keys = features[::-1]
            scores, skip = queries @ keys.mT, (own @ own.T >= cutoff) | (index[:, None] == index)
        positive = (queries * keys).sum(-1)
        return log_total(positive, jnp.where(skip, NEVER, scores)) - positive

    return losses.stateless(partial(term, False)), losses.stateless(partial(term, True))


def visits(count: int, batch: int, steps: int, seed: int, window: bool) -> Int[np.ndarray, "T B"]:
    """Returns each step's images: whole epochs, or a sliding `window` over them (as PIC)."""
    rng, order = np.random.default_rng(seed), list[np.ndarray]()
    ring, size = rng.permutation(count), min(_WINDOW, count) if window else count
    while len(order) < steps:
        order += list(rng.permutation(ring[:size])[: size - size % batch].reshape(-1, batch))
        ring = np.roll(ring, -size // _VISITS)
    return np.array(order[:steps], np.int32)
