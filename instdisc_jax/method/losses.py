"""The losses. Scores are similarities already divided by the temperature τ."""

import math

import jax.numpy as jnp
from jax.nn import logsumexp, softplus
from jaxtyping import Array, Float, Scalar


def nce_loss(
    positive: Float[Array, "*B"], negative: Float[Array, "*B M"], log_z: Scalar, num_instances: int
) -> Float[Array, "*B"]:
    """Tells each image's own row from M uniform draws, given scores already divided by τ."""
    threshold = log_z + math.log(negative.shape[-1] / num_instances)
    return softplus(threshold - positive) + softplus(negative - threshold).sum(axis=-1)


def infonce_loss(
    positive: Float[Array, "*B"], negative: Float[Array, "*B M"]
) -> Float[Array, "*B"]:
    """Cross-entropy of the positive among itself and the negatives."""
    return jnp.logaddexp(positive, logsumexp(negative, axis=-1)) - positive


def softmax_loss(positive: Float[Array, "*B"], every: Float[Array, "*B K"]) -> Float[Array, "*B"]:
    """Cross-entropy among all rows. `every` holds their scores, or log-sum-exps of groups."""
    return logsumexp(every, axis=-1) - positive


def proximal_loss(features: Float[Array, "*B D"], rows: Float[Array, "*B D"]) -> Float[Array, "*B"]:
    return jnp.square(features - rows).sum(axis=-1)


def estimate_log_z(
    positive: Float[Array, "*B"], negative: Float[Array, "*B M"], num_instances: int
) -> Float[Array, "*B"]:
    """Each image's estimate of log Z: N times the mean of exp(score), its positive included."""
    count = negative.shape[-1] + 1
    return jnp.logaddexp(positive, logsumexp(negative, axis=-1)) + math.log(num_instances / count)
