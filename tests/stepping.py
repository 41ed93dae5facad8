"""The real train step around an encoder whose weights are its features."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from support import settings

from instdisc_jax import devices
from instdisc_jax.method import Bank, init_state, train_step
from instdisc_jax.training import recipe

PLAIN = vars(settings({"loss": {"temperature": 0.1, "negatives": 20, "z_momentum": 1.0}}).loss)


def step_once(bank, features, index, *, valid=None, log_z=-np.inf, momentum=0.5, more=None, **loss):
    """`features` is [V, B, D]. The gradient is read off one step of SGD at rate 1."""
    views, loss = len(features), recipe.loss(settings({"loss": PLAIN | loss}))

    def encode(params, stats, pixels, key):
        size = len(pixels) // views
        own = lax.dynamic_slice_in_dim(
            params["features"], lax.axis_index("devices") * size, size, 1
        )
        return own.reshape(len(pixels), -1), stats

    step = functools.partial(
        train_step,
        augment=lambda key, images, name: jnp.zeros((views, len(images), 1)),
        encode=encode,
        loss=loss,
        optimizer=optax.sgd(1.0),
        bank_momentum=momentum,
    )
    params = {"features": np.float32(features)}
    state = init_state(0, params, {}, Bank(np.float32(bank), len(bank)), loss, optax.sgd(1.0))
    state["params"]["loss"] |= more or {}
    state["loss"] = jax.tree.map(lambda _: np.float32(log_z), state["loss"])
    shards = devices.split(devices.take_share(state.pop("bank").shard))
    state = devices.replicate(state) | {"bank": Bank(shards, len(bank), devices.AXIS)}
    batch = {"index": index, "images": index} | ({} if valid is None else {"valid": valid})
    state, metrics = devices.pmap(step)(state, devices.split(batch))
    padded = devices.joined(state.pop("bank").shard)
    assert not padded[len(bank) :].any()
    result = {"log_z": log_z} | devices.first(state | state["loss"] | metrics)
    gradient = params["features"] - result["params"]["features"]
    return result | {"bank": padded[: len(bank)], "gradient": gradient}
