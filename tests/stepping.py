"""The real train step around an encoder whose weights are its features."""

import functools

import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from instdisc_jax import devices
from instdisc_jax.method.objective import Objective
from instdisc_jax.method.step import train_step

PLAIN = {
    "name": "nce",
    "temperature": 0.1,
    "num_negatives": 20,
    "shared_negatives": False,
    "z_momentum": 1.0,
    "proximal": 0.0,
    "bank_weight": 1.0,
    "batch_weight": 0.0,
    "num_relatives": 0,
}


def step_once(bank, features, index, *, valid=None, log_z=-np.inf, momentum=0.5, more=None, **loss):
    """`features` is [V, B, D]. The gradient is read off one step of SGD at rate 1."""
    views = len(features)

    def encode(params, stats, pixels):
        size = len(pixels) // views
        own = lax.dynamic_slice_in_dim(params["features"], devices.position() * size, size, axis=1)
        return {"embedding": own.reshape(len(pixels), -1)}, stats

    step = functools.partial(
        train_step,
        augment=lambda _, batch: jnp.zeros((views, len(batch["index"]), 1)),
        encode=encode,
        objective=Objective(num_instances=len(bank), **PLAIN | loss),
        optimizer=optax.sgd(1.0),
        schedule=lambda _: 1.0,
        bank_momentum=momentum,
    )
    params = {"features": np.float32(features), **(more or {})}
    state = dict.fromkeys(("step", "seed", "skipped", "skipped_in_a_row"), np.int32(0))
    state |= {"params": params, "stats": {}, "log_z": np.float32(log_z)}
    state = devices.replicate(state | {"optimizer": optax.sgd(1.0).init(params)})
    state["bank"] = devices.split(devices.take_share(np.float32(bank)))
    valid = np.ones(len(index), bool) if valid is None else valid
    state, metrics = devices.pmap(step)(state, devices.split({"index": index, "valid": valid}))
    padded = devices.joined(state.pop("bank"))
    assert not padded[len(bank) :].any()
    result = devices.first(state | metrics) | {"bank": padded[: len(bank)]}
    return result | {"gradient": params["features"] - result["params"]["features"]}
