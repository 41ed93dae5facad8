"""From a config to the plain values that the method takes: the step, and its first state."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from instdisc_jax import devices, optim
from instdisc_jax.data import order
from instdisc_jax.method import bank
from instdisc_jax.method.augment import Augmentation, augment_batch
from instdisc_jax.method.objective import Objective
from instdisc_jax.method.step import State, train_step
from instdisc_jax.models import encoder


def total_steps(config: ConfigDict, num_instances: int) -> int:
    return config.train.epochs * order.steps_per_epoch(num_instances, config.train.batch_size)


def augmenter(config: ConfigDict, resident: bool) -> Callable[..., jax.Array]:
    settings = Augmentation(config.data.image_size, bool(config.data.stored_size), **config.augment)
    return functools.partial(augment_batch, settings, resident)


def objective(config: ConfigDict, num_instances: int) -> Objective:
    loss = config.loss.to_dict()
    counts = {"num_negatives": loss.pop("negatives"), "num_relatives": loss.pop("relatives")}
    return Objective(num_instances=num_instances, **counts, **loss)


def _optimizer(config: ConfigDict) -> optax.GradientTransformation:
    return optim.optimizer(config.optim.name, config.optim.weight_decay, config.optim.sgd_momentum)


def build_step(config: ConfigDict, num_instances: int, resident: bool) -> Any:
    """The pmapped `state, metrics = step(state, batch)`."""
    o, steps = config.optim, total_steps(config, num_instances)
    step = functools.partial(
        train_step,
        augment=augmenter(config, resident),
        encode=encoder.build(config, training=True).apply,
        objective=objective(config, num_instances),
        optimizer=_optimizer(config),
        schedule=optim.schedule(o.schedule, o.learning_rate, steps, o.warmup, o.milestones),
        bank_momentum=config.bank.momentum,
    )
    return devices.pmap(step, donate=(0,))


def _on_host(config: ConfigDict, num_instances: int) -> dict[str, Any]:
    """The first state, but for the bank and the optimiser's, which are made on the devices."""
    _, params, stats, _ = encoder.build(config, training=True)
    if config.loss.name == "parametric":
        shape, bound = (num_instances, config.model.dim), config.model.dim**-0.5
        weights = np.random.default_rng((config.seed, 1)).uniform(-bound, bound, shape)
        params["classifier"] = weights.astype(np.float32)
    counters = dict.fromkeys(("step", "skipped", "skipped_in_a_row"), np.int32(0))
    scalars = counters | {"seed": np.int32(config.seed), "log_z": np.float32(-np.inf)}
    return scalars | {"params": params, "stats": stats}


def initial_state(
    config: ConfigDict,
    num_instances: int,
    weights: tuple[encoder.Weights, encoder.Weights] | None = None,
) -> State:
    """Mapped. `weights` are params and stats to start from, for the parts that they cover."""
    state = _on_host(config, num_instances)
    if weights:
        state["params"], state["stats"] = state["params"] | weights[0], state["stats"] | weights[1]

    def complete(state: dict[str, Any]) -> dict[str, Any]:
        key = jax.random.fold_in(jax.random.key(state["seed"]), 2**32 - 1)  # No step's key.
        shard = bank.initial(key, num_instances, config.model.dim, config.bank.dtype)
        return {"bank": shard, "optimizer": _optimizer(config).init(state["params"])}

    mapped = devices.replicate(state)
    return mapped | devices.pmap(complete)(mapped)


def outline(config: ConfigDict, num_instances: int) -> dict[str, Any]:
    """The shapes of the state's global arrays."""
    shape = (devices.round_up(num_instances), config.model.dim)

    def complete(state: dict[str, Any]) -> dict[str, Any]:
        optimizer = _optimizer(config).init(state["params"])
        rows = jnp.zeros(shape, bank.stored_type(config.bank.dtype))
        return state | {"bank": rows, "optimizer": optimizer}

    return jax.eval_shape(complete, _on_host(config, num_instances))
