"""From the settings to what the method takes: the step, its batches and its state."""

import dataclasses
import functools
import inspect
import math
from typing import Any

import jax
import numpy as np
import optax

from instdisc_jax import devices
from instdisc_jax.data import cache, order
from instdisc_jax.data.batches import Batches
from instdisc_jax.data.crops import Framing
from instdisc_jax.data.split import Split
from instdisc_jax.data.workers import Workers, cores
from instdisc_jax.errors import InputError
from instdisc_jax.method import (
    Augmentation,
    Bank,
    Loss,
    hardware,
    init_state,
    losses,
    multi_crop,
    optim,
    train_step,
)
from instdisc_jax.method.step import State, Weights
from instdisc_jax.models import encoder
from instdisc_jax.runs import code
from instdisc_jax.runs.embedding import architecture, untrained
from instdisc_jax.settings.keys import Settings, names_code
from instdisc_jax.settings.resolve import Machine
from instdisc_jax.training.memory import host_bytes

_MOST_LEARNED = 2**28  # Numbers that a loss learns, which every device holds whole.


def total_steps(s: Settings, num_instances: int) -> int:
    return round(s.train.epochs * order.steps_per_epoch(num_instances, s.train.batch_size))


def this_machine() -> Machine:
    is_cpu, memory = hardware.current().is_cpu, host_bytes()
    if is_cpu:
        memory //= jax.local_device_count()
    else:
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**63)
    return Machine(is_cpu, jax.device_count(), cores(), memory)


def augmentations(s: Settings) -> list[Augmentation]:
    """Returns one for each size of view. Small views are always cropped on the device."""
    a = s.augment
    side, on_device = a.size or s.data.image_size, bool(s.data.stored_size)
    main = Augmentation.of(vars(a) | {"image_size": side, "crop": on_device})
    small = dataclasses.replace(main, image_size=a.small_size, crop=True, views=a.small_views)
    small = dataclasses.replace(small, min_area=a.small_area[0], max_area=a.small_area[1])
    return [main, small] if a.small_views else [main]


def batches(s: Settings, split: Split, channels: int) -> Batches:
    data, workers = s.data, Workers(s.data.workers, s.data.processes)
    if data.cache_dir:  # The smallest crop still has as many pixels as the encoder takes.
        side = math.ceil(data.image_size / math.sqrt(s.augment.min_area))
        split = cache.cached(split, data.source, data.cache_dir, side)
    squares = Framing(data.stored_size, fit="whole" if data.stored_fit == "whole" else "floor")
    return Batches(
        split, augmentations(s)[0], squares, channels, s.train.batch_size, s.seed, workers
    )


def loss(s: Settings, steps: int = 1) -> Loss:
    """Returns the loss of a run of `steps` steps: the bank term, and any additions to it."""
    c = s.loss
    factory = code.factory("loss.name", c.name) if names_code(c.name) else getattr(losses, c.name)
    total = factory(
        **{k: x for k, x in vars(c).items() if k in inspect.signature(factory).parameters}
    )
    if not isinstance(total, Loss):
        raise InputError(f"loss.name={c.name} must give a method.Loss, not {type(total)}.")
    soft = losses.soft_targets(c.temperature, c.negatives, c.soft_temperature)
    others = (c.proximal, losses.proximal()), (c.soft_weight, soft)
    total = losses.weighted_sum((c.bank_weight, total), *(term for term in others if term[0]))
    total = losses.ramped(total, c.ramp * steps) if c.ramp else total
    fresh = c.batch_weight, losses.fresh_keys(c.temperature)
    return losses.weighted_sum((1, total), fresh) if c.batch_weight else total


def _optimizer(s: Settings) -> optax.GradientTransformation:
    plain = optim.optimizer(s.optim.name, s.optim.weight_decay, s.optim.sgd_momentum)
    if not s.model.frozen:
        return plain
    parts = {"learned": plain, "frozen": optax.set_to_zero()}
    return optax.partition(
        parts, lambda x: {k: "frozen" if k == "backbone" else "learned" for k in x}
    )


def build_step(s: Settings, num_instances: int) -> devices.Pmapped:
    """Returns the pmapped step, for `state, metrics = step(state, batch)`."""
    o, steps = s.optim, total_steps(s, num_instances)
    apply = encoder.build(architecture(s), training=True).apply

    def encode(*arguments: Any) -> tuple[jax.Array, Weights]:
        outputs, stats = apply(*arguments)
        return outputs["embedding"], stats

    step = functools.partial(
        train_step,
        augment=multi_crop(*augmentations(s)),
        encode=encode,
        loss=loss(s, steps),
        optimizer=_optimizer(s),
        schedule=optim.schedule(o.schedule, o.learning_rate, steps, o.warmup, o.milestones),
        bank_momentum=s.bank.momentum,
    )
    return devices.pmap(step, donate=(0,))


def _first_state(s: Settings, rows: int, name: str | None, seed: Any, weights: Any) -> State:
    key = jax.random.fold_in(jax.random.key(seed), 2**32 - 1)  # No step's key.
    bank = Bank.create(key, rows, s.model.dim, name, s.bank.dtype)
    return init_state(seed, weights[0], weights[1], bank, loss(s), _optimizer(s))


def initial_state(s: Settings, num_instances: int, weights: Any = None) -> State:
    """Returns the mapped state at step 0. `weights` are params and stats to start from."""
    first = functools.partial(_first_state, s, num_instances, devices.AXIS)
    given = np.int32(s.seed), weights or untrained(s)
    return devices.pmap(first, donate=(1,))(*devices.replicate(given))


def state_shapes(s: Settings, num_instances: int) -> State:
    """Returns the shapes of the state's global arrays."""
    first = functools.partial(_first_state, s, num_instances, None)
    state = jax.eval_shape(first, s.seed, untrained(s))
    if (learned := sum(x.size for x in jax.tree.leaves(state["params"]["loss"]))) > _MOST_LEARNED:
        raise InputError(
            f"loss.name={s.loss.name} would learn {learned} numbers for these images, above the "
            f"limit of {_MOST_LEARNED}; use softmax or nce."
        )
    rows = state["bank"].shard.update(shape=(devices.round_up(num_instances), s.model.dim))
    return state | {"bank": dataclasses.replace(state["bank"], shard=rows, axis_name=devices.AXIS)}
