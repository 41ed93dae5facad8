"""Encoders and losses as users write them."""

import jax.numpy as jnp
from flax import nnx

from instdisc_jax.method import Loss, losses

WIDTH = 24


class WithDropout(nnx.Module):
    """No BatchNorm; layers in a list; maps as output."""

    def __init__(self, rngs):
        first = nnx.Conv(3, 8, (4, 4), strides=4, rngs=rngs)
        self.layers = nnx.List(
            [first, nnx.Dropout(0.2, rngs=rngs), nnx.Linear(8, WIDTH, rngs=rngs)]
        )

    def __call__(self, x):
        for layer in self.layers:
            x = nnx.gelu(layer(x))
        return x


def with_batch_norm(rngs):
    layers = nnx.Linear(3, WIDTH, rngs=rngs), nnx.BatchNorm(WIDTH, momentum=0.5, rngs=rngs)
    return nnx.Sequential(lambda x: x.mean((1, 2)), *layers, nnx.relu)


def smooth(rngs):
    """Its gradient has no jumps, so runs that differ only by rounding stay together."""
    conv = nnx.Conv(3, WIDTH, (4, 4), strides=4, use_bias=False, rngs=rngs)
    return nnx.Sequential(conv, nnx.BatchNorm(WIDTH, momentum=0.5, rngs=rngs), jnp.tanh)


class Assorted(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(3, 6, (3, 3), kernel_dilation=2, feature_group_count=3, rngs=rngs)
        self.token = nnx.Param(jnp.arange(6.0))

    def __call__(self, x):
        tokens = nnx.silu(nnx.leaky_relu(self.conv(x))).reshape(len(x), -1, 6)
        # Products with summed, stacked and free axes in any order; a softmax along another axis.
        pairs = nnx.softmax(jnp.einsum("btc,btd->bdc", tokens, tokens[:, ::-1]) / 100, axis=1)
        tokens += jnp.einsum("bdc,cde->be", pairs, jnp.arange(216.0).reshape(6, 6, 6) / 999)[
            :, None
        ]
        return jnp.concatenate([jnp.broadcast_to(self.token[...], (len(x), 1, 6)), tokens], 1)


def sorting(rngs):
    return nnx.Sequential(jnp.sort)


def no_module(rngs):
    return "a network"


def no_batch(rngs):
    return nnx.Sequential(jnp.ravel)


def pull(temperature):
    """It has a counter, a tuple, a value of each device's own, something learned and a metric."""

    def init(key, bank):
        return {"seen": (jnp.int32(0), jnp.float32(0)), "params": {"gain": jnp.float32(1)}}

    def apply(state, key, features, index, bank):
        each = -state["params"]["gain"] * (features * bank.read(index)).sum(-1) / temperature
        seen = state["seen"][0] + 1, state["seen"][1] + index.mean()
        new = {"seen": seen, "metrics": {"gain": state["params"]["gain"]}}
        return losses.batch_mean(each, index, bank.axis_name), new

    return Loss(init, apply)


def no_loss():
    return None
