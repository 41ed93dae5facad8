"""What a step minimises: a term against the bank, plus one against the batch's fresh keys."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from instdisc_jax import devices
from instdisc_jax.method import bank, losses

Features = Float[Array, "V b D"]  # V views of each image.


@dataclasses.dataclass(frozen=True)
class Objective:
    name: str
    temperature: float
    num_instances: int
    num_negatives: int
    shared_negatives: bool
    z_momentum: float
    proximal: float
    bank_weight: float
    batch_weight: float
    num_relatives: int


@dataclasses.dataclass(frozen=True)
class Memory:
    """What this device's images are compared with."""

    shard: bank.Shard
    index: Int[Array, "b"]
    valid: Bool[Array, "b"]
    own: Float[Array, "b D"]  # Their rows.
    log_z: Scalar  # -inf until it has been estimated.
    classifier: Float[Array, "N D"] | None  # The parametric baseline's weights.


class Term(NamedTuple):
    loss: Float[Array, "V b"]
    log_z: Scalar
    relatives: Int[Array, "b K"] | None = None
    cutoff: Float[Array, "b 1"] | None = None  # A row this similar to an image's own is a relative.


def batch_mean(x: Float[Array, "V b"], valid: Bool[Array, "b"]) -> Scalar:
    """This device's part of the mean over valid images: the mean over devices completes it."""
    count = devices.mean(valid.sum(dtype=jnp.float32))
    return jnp.where(valid, x.mean(0), 0).sum() / jnp.maximum(count, 1e-9)


def _sampled_term(o: Objective, key: PRNGKeyArray, queries: Features, memory: Memory) -> Term:
    """NCE or InfoNCE: an image's own row against M drawn rows."""
    positive = (queries * memory.own).sum(-1)
    if o.shared_negatives:
        rows = bank.draw_shared(key, o.num_negatives, o.num_instances)
        drawn = bank.read_shared(memory.shard, rows)
        negative = bank.dot("vbd,md->vbm", queries, drawn)
    else:
        batch_size = queries.shape[1] * jax.device_count()
        draws = bank.draw_per_image(key, batch_size, o.num_negatives, o.num_instances)
        negative = bank.score_per_image(memory.shard, queries, *draws, o.num_negatives)

    log_z = _next_log_z(o, positive, negative, memory) if o.name == "nce" else memory.log_z
    relatives = cutoff = None
    if o.num_relatives:
        # Only drawn rows are searched, so the cost does not grow with the bank.
        affinity = bank.dot("bd,md->bm", memory.own, drawn)
        others = jnp.where(rows == memory.index[:, None], bank.NEVER, affinity)
        nearest, columns = jax.lax.top_k(others, o.num_relatives)
        relatives, cutoff = rows[columns], nearest.min(-1, keepdims=True)
        negative = jnp.where(affinity >= cutoff, bank.NEVER, negative)
    if o.name == "nce":
        loss = losses.nce_loss(positive, negative, log_z, o.num_instances)
    else:
        loss = losses.infonce_loss(positive, negative)
    return Term(loss, log_z, relatives, cutoff)


def _next_log_z(
    o: Objective, positive: Float[Array, "V b"], negative: Float[Array, "V b M"], memory: Memory
) -> Scalar:
    """Z from the first batch, then a running mean; a momentum of 1 freezes it."""

    def estimate() -> Float[Array, "V b"]:
        return losses.estimate_log_z(*scores, o.num_instances)

    scores = jax.lax.stop_gradient((positive, negative))
    known, frozen = jnp.isfinite(memory.log_z), o.z_momentum == 1
    each = jax.lax.cond(known & frozen, lambda: jnp.zeros_like(scores[0]), estimate)
    valid = devices.gather(memory.valid)
    batch = jax.nn.logsumexp(devices.gather(each, axis=1), where=valid)
    batch -= jnp.log(len(each) * valid.sum())
    running = memory.log_z
    if not frozen:
        shares = jnp.array([o.z_momentum, 1 - o.z_momentum])
        running = jax.nn.logsumexp(jnp.stack([running, batch]) + jnp.log(shares))
    return jnp.where(known, running, batch)


def _softmax_term(o: Objective, _: PRNGKeyArray, queries: Features, memory: Memory) -> Term:
    """An image's own row against all N."""
    every = bank.score_all(memory.shard, queries, o.num_instances)
    return Term(losses.softmax_loss((queries * memory.own).sum(-1), every), memory.log_z)


def _parametric_term(o: Objective, _: PRNGKeyArray, queries: Features, memory: Memory) -> Term:
    """The paper's baseline: a learned vector for each image in place of its row."""
    assert memory.classifier is not None
    positive = (queries * memory.classifier[memory.index]).sum(-1)
    every = bank.dot("vbd,nd->vbn", queries, memory.classifier)
    return Term(losses.softmax_loss(positive, every), memory.log_z)


_BANK_TERMS = {
    "nce": _sampled_term,
    "infonce": _sampled_term,
    "softmax": _softmax_term,
    "parametric": _parametric_term,
}


def _batch_term(
    queries: Features, keys: Features, memory: Memory, cutoff: Float[Array, "b 1"] | None
) -> Float[Array, "V b"]:
    """Each view against the other view of the global batch. Gradients reach both sides."""
    skip = (memory.index[:, None] == devices.gather(memory.index)) | ~devices.gather(memory.valid)
    if cutoff is not None:
        skip |= bank.dot("bd,cd->bc", memory.own, devices.gather(memory.own)) >= cutoff
    negative = bank.dot("vbd,vcd->vbc", queries, devices.gather(keys, axis=1))
    return losses.infonce_loss((queries * keys).sum(-1), jnp.where(skip, bank.NEVER, negative))


def total_loss(
    o: Objective, key: PRNGKeyArray, features: Features, memory: Memory
) -> tuple[Scalar, Term]:
    queries = features / o.temperature
    term = _BANK_TERMS[o.name](o, key, queries, memory)
    loss = o.bank_weight * term.loss + o.proximal * losses.proximal_loss(features, memory.own)
    if o.batch_weight:
        loss += o.batch_weight * _batch_term(queries, features[::-1], memory, term.cutoff)
    return batch_mean(loss, memory.valid), term
