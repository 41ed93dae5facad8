"""From the settings to what the method takes: the step, its batches and its state."""

import dataclasses
import functools
import inspect
import math
from typing import Any

import jax
import jax.numpy as jnp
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
    followed_by,
    hardware,
    init_state,
    losses,
    mixup,
    multi_crop,
    optim,
    train_step,
)
from instdisc_jax.method.step import Augment, Batch, Metrics, State, Weights
from instdisc_jax.models import encoder, resnet
from instdisc_jax.runs import code
from instdisc_jax.runs.embedding import architecture, untrained
from instdisc_jax.settings.keys import Settings, is_outside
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
    main = Augmentation.of(
        vars(a) | {"image_size": side, "crop": on_device, "aspect": s.data.aspect}
    )
    small = dataclasses.replace(main, image_size=a.small_size, crop=True, views=a.small_views)
    small = dataclasses.replace(small, min_area=a.small_area[0], max_area=a.small_area[1])
    return [main, small] if a.small_views else [main]


def augment(s: Settings) -> Augment:
    standard = multi_crop(*augmentations(s))
    views = followed_by(standard, code.bound(s, "augment.name")) if s.augment.name else standard
    return mixup.mixed_views(views, s.augment.mixup) if s.augment.mixup else views


def batches(s: Settings, split: Split, channels: int) -> Batches:
    data, workers = s.data, Workers(s.data.workers, s.data.processes)
    if data.cache_dir:  # The smallest crop still has as many pixels as the encoder takes.
        side = math.ceil(data.image_size / math.sqrt(s.augment.min_area))
        split = cache.cached(split, data.source, data.cache_dir, side)
    fit = "whole" if data.stored_fit == "whole" else "floor"
    squares = Framing(data.stored_size, fit=fit, aspect=data.aspect, channels=data.channels)
    return Batches(
        split, augmentations(s)[0], squares, channels, s.train.batch_size, s.seed, workers
    )


def loss_weights(s: Settings) -> dict[str, float]:
    """Returns the weight of each term of the loss, by the name that it is logged under."""
    c = s.loss
    more = {"proximal": c.proximal, "soft_targets": c.soft_weight, "fresh_keys": c.batch_weight}
    return {"bank": c.bank_weight} | {name: x for name, x in more.items() if x}


def loss(s: Settings, steps: int = 1) -> Loss:
    """Returns the loss of a run of `steps` steps: the bank term, and any additions to it."""
    c, weights = s.loss, loss_weights(s)
    if is_outside(c.name):
        first = code.made(s, "loss.name", Loss, vars(c) | s.given.get("data.extras", {}))
    else:
        factory = getattr(losses, c.name)
        first = factory(**{k: getattr(c, k) for k in inspect.signature(factory).parameters})
    terms = {"bank": first, "proximal": losses.proximal()}
    terms["soft_targets"] = losses.soft_targets(c.temperature, c.negatives, c.soft_temperature)
    terms["fresh_keys"] = losses.fresh_keys(c.temperature)
    if weights != {"bank": 1}:
        terms = {name: losses.logged(f"loss/{name}", x) for name, x in terms.items()}
    total = losses.weighted_sum(*((x, terms[k]) for k, x in weights.items() if k != "fresh_keys"))
    total = mixup.mixed_rows(total, s.augment.mixup) if s.augment.mixup else total
    total = losses.ramped(total, c.ramp * steps) if c.ramp else total
    fresh = c.batch_weight, terms["fresh_keys"]
    return losses.weighted_sum((1, total), fresh) if c.batch_weight else total


def _schedule(s: Settings, steps: int) -> optax.Schedule:
    o = s.optim
    return optim.schedule(o.schedule, o.learning_rate, steps, o.warmup, o.milestones)


def _optimizer(s: Settings, steps: int = 1) -> optax.GradientTransformation:
    if is_outside(s.optim.name):
        offered = vars(s.optim) | {"learning_rate": _schedule(s, steps)}
        plain = optim.storable(code.made(s, "optim.name", optax.GradientTransformation, offered))
    else:
        plain = optim.optimizer(s.optim.name, s.optim.weight_decay, s.optim.sgd_momentum)
    if not (s.model.frozen or s.model.frozen_stages):
        return plain
    parts = {"learned": plain, "frozen": optax.set_to_zero()}
    return optax.partition(parts, functools.partial(_labels, s))


def _labels(s: Settings, params: Weights) -> Weights:
    """Returns "learned" or "frozen" for each part of the params."""
    labels: Weights = {name: "frozen" if name == "backbone" else "learned" for name in params}
    if not s.model.frozen:
        late = {x: resnet.stage_of(x) > s.model.frozen_stages for x in params["backbone"]}
        labels["backbone"] = {x: "learned" if late[x] else "frozen" for x in late}
    return labels


def build_step(s: Settings, num_instances: int) -> devices.Pmapped:
    """Returns the pmapped step, for `state, metrics = step(state, batch)`."""
    steps = total_steps(s, num_instances)
    apply = encoder.build(architecture(s), training=True).apply

    def held(label: str, weights: Weights) -> Weights:
        return jax.lax.stop_gradient(weights) if label == "frozen" else weights

    def encode(params: Weights, *arguments: Any) -> tuple[jax.Array, Weights]:
        if s.model.frozen_stages:  # Their gradient would take a third of the step.
            params = jax.tree.map(held, _labels(s, params), params)
        outputs, stats = apply(params, *arguments)
        return outputs["embedding"], stats

    step = functools.partial(
        train_step,
        augment=augment(s),
        encode=encode,
        loss=loss(s, steps),
        optimizer=_optimizer(s, steps),
        bank_momentum=s.bank.momentum,
        encoder_momentum=s.model.momentum,
    )
    schedule = _schedule(s, steps)
    if not is_outside(s.optim.name):
        return devices.pmap(functools.partial(step, schedule=schedule), donate=(0,))

    def at_own_rate(state: State, batch: Batch) -> tuple[State, Metrics]:
        """An outside optimiser applies its rate itself. We know it only if we gave it."""
        new, metrics = step(state, batch)
        del metrics["learning_rate"]
        if "learning_rate" in code.parameters(code.part(s, "optim.name")):
            metrics["learning_rate"] = jnp.float32(schedule(state["step"]))
        return new, metrics

    return devices.pmap(at_own_rate, donate=(0,))


def _first_state(s: Settings, rows: int, name: str | None, seed: Any, weights: Any) -> State:
    key = jax.random.fold_in(jax.random.key(seed), 2**32 - 1)  # No step's key.
    bank = Bank.create(key, rows, s.model.dim, name, s.bank.dtype)
    averages = bool(s.model.momentum)
    return init_state(seed, weights[0], weights[1], bank, loss(s), _optimizer(s), averages)


def initial_state(s: Settings, num_instances: int, weights: Any = None) -> State:
    """Returns the mapped state at step 0. `weights` are params and stats to start from."""
    first = functools.partial(_first_state, s, num_instances, devices.AXIS)
    given = np.int32(s.seed), weights or untrained(s)
    return devices.pmap(first, donate=(1,))(*devices.replicate(given))


def _check_parts(s: Settings, state: State) -> None:
    """Refuses an outside augmentation or optimiser that the step could not call."""
    augment(s)
    if is_outside(s.optim.name):
        try:
            jax.eval_shape(
                _optimizer(s).update, state["params"], state["optimizer"], state["params"]
            )
        except TypeError as error:
            raise InputError(
                f"optim.name={s.optim.name} fails, or needs more than gradients: {error}"
            ) from error


def state_shapes(s: Settings, num_instances: int) -> State:
    """Returns the shapes of the state's global arrays."""
    first = functools.partial(_first_state, s, num_instances, None)
    state = jax.eval_shape(first, s.seed, untrained(s))
    if (learned := sum(x.size for x in jax.tree.leaves(state["params"]["loss"]))) > _MOST_LEARNED:
        raise InputError(
            f"loss.name={s.loss.name} would learn {learned} numbers for these images, above the "
            f"limit of {_MOST_LEARNED}; use softmax or nce."
        )
    _check_parts(s, state)
    rows = state["bank"].shard.update(shape=(devices.round_up(num_instances), s.model.dim))
    return state | {"bank": dataclasses.replace(state["bank"], shard=rows, axis_name=devices.AXIS)}
