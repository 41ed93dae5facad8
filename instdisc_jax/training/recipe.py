"""From a config to the plain values that the method takes: the step, its batches and its state."""

import dataclasses
import functools
import inspect
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.config import names_code
from instdisc_jax.data import order
from instdisc_jax.data.batches import Batches
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.errors import InputError
from instdisc_jax.method import Augmentation, Bank, Loss, init_state, losses, optim, train_step
from instdisc_jax.method.step import State, Weights
from instdisc_jax.models import encoder
from instdisc_jax.runs import code
from instdisc_jax.runs.embedding import architecture, untrained


def total_steps(config: ConfigDict, num_instances: int) -> int:
    return config.train.epochs * order.steps_per_epoch(num_instances, config.train.batch_size)


def augmentation(config: ConfigDict) -> Augmentation:
    settings = config.augment.to_dict()
    size = settings.pop("size") or config.data.image_size
    return Augmentation(size, bool(config.data.stored_size), **settings)


def batches(config: ConfigDict, split: Split, channels: int) -> Batches:
    data, size = config.data, config.train.batch_size
    workers = Workers(data.workers, data.processes)
    split = split.with_white(data.white_level)
    return Batches(
        split, augmentation(config), data.stored_size, channels, size, config.seed, workers
    )


def loss(config: ConfigDict, steps: int = 1) -> Loss:
    """For a run of so many steps. A factory is given the `loss` keys that it has parameters for."""
    c = config.loss
    factory = code.factory("loss.name", c.name) if names_code(c.name) else getattr(losses, c.name)
    main = factory(**{key: c[key] for key in inspect.signature(factory).parameters if key in c})
    if not isinstance(main, Loss):
        raise InputError(f"loss.name={c.name} must give a method.Loss, not {type(main)}.")
    soft = losses.soft_targets(c.temperature, c.negatives, c.soft_temperature)
    others = (c.proximal, losses.proximal()), (c.soft_weight, soft)
    total = losses.weighted_sum((c.bank_weight, main), *(term for term in others if term[0]))
    total = losses.ramped(total, c.ramp * steps) if c.ramp else total
    fresh = c.batch_weight, losses.fresh_keys(c.temperature, c.negatives, c.relatives)
    return losses.weighted_sum((1, total), fresh) if c.batch_weight else total


def _optimizer(config: ConfigDict) -> optax.GradientTransformation:
    plain = optim.optimizer(config.optim.name, config.optim.weight_decay, config.optim.sgd_momentum)
    if not config.model.frozen:
        return plain
    parts = {"learned": plain, "frozen": optax.set_to_zero()}
    return optax.partition(
        parts, lambda x: {k: "frozen" if k == "backbone" else "learned" for k in x}
    )


def build_step(config: ConfigDict, num_instances: int) -> devices.Pmapped:
    """`state, metrics = step(state, batch)`."""
    o, steps = config.optim, total_steps(config, num_instances)
    apply = encoder.build(architecture(config), training=True).apply

    def encode(*arguments: Any) -> tuple[jax.Array, Weights]:
        outputs, stats = apply(*arguments)
        return outputs["embedding"], stats

    step = functools.partial(
        train_step,
        augment=augmentation(config),
        encode=encode,
        loss=loss(config, steps),
        optimizer=_optimizer(config),
        schedule=optim.schedule(o.schedule, o.learning_rate, steps, o.warmup, o.milestones),
        bank_momentum=config.bank.momentum,
    )
    return devices.pmap(step, donate=(0,))


def _first_state(config: ConfigDict, rows: int, name: str | None, seed: Any, weights: Any) -> State:
    key = jax.random.fold_in(jax.random.key(seed), 2**32 - 1)  # No step's key.
    bank = Bank.create(key, rows, config.model.dim, name, config.bank.dtype)
    return init_state(seed, weights[0], weights[1], bank, loss(config), _optimizer(config))


def initial_state(config: ConfigDict, num_instances: int, weights: Any = None) -> State:
    """Mapped. `weights` are params and stats to start from."""
    first = functools.partial(_first_state, config, num_instances, devices.AXIS)
    given = np.int32(config.seed), weights or untrained(config)
    return devices.pmap(first, donate=(1,))(*devices.replicate(given))


def state_shapes(config: ConfigDict, num_instances: int) -> State:
    """Of the state's global arrays."""
    first = functools.partial(_first_state, config, num_instances, None)
    state = jax.eval_shape(first, config.seed, untrained(config))
    rows = state["bank"].shard.update(shape=(devices.round_up(num_instances), config.model.dim))
    return state | {"bank": dataclasses.replace(state["bank"], shard=rows, axis_name=devices.AXIS)}
