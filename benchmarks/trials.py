"""Remedies that the ablation tries and the package does not offer. Each wraps the real step."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import optax
from jaxtyping import Array

from instdisc_jax import devices
from instdisc_jax.method import Bank, losses
from instdisc_jax.method.losses import additions
from instdisc_jax.method.step import Batch, State, images_of
from instdisc_jax.models import encoder
from instdisc_jax.runs.embedding import architecture
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe

Step = Callable[[State, Batch], tuple[State, dict[str, Array]]]


def plain(config: Settings, count: int) -> Step:
    return recipe.build_step(config, count)


def _writer(config: Settings) -> Callable[..., Bank]:
    """Overwrites a batch's rows with what some weights make of new views of it."""
    augment = recipe.augmentations(config)[0]
    apply = encoder.build(architecture(config), training=True).apply

    def write(state: State, params: encoder.Weights, batch: Batch) -> Bank:
        key = jax.random.fold_in(jax.random.key(~state["seed"]), state["step"])
        views = augment(key, images_of(batch), devices.AXIS)
        outputs, _ = apply(params, state["stats"], views.reshape(-1, *views.shape[2:]))
        features = outputs["embedding"].reshape(*views.shape[:2], -1)
        return state["bank"].update(batch["index"], features, momentum=0)

    return devices.pmap(write)


def momentum_encoder(config: Settings, count: int) -> Step:
    """A running mean of the weights, over about an epoch, writes the rows."""
    step, write, average = plain(config, count), _writer(config), None
    follow = devices.pmap(lambda new, old: optax.incremental_update(new, old, 0.05))

    def wrapped(state: State, batch: Batch) -> tuple[State, dict[str, Array]]:
        nonlocal average
        state, metrics = step(state, batch)
        average = follow(state["params"], average or state["params"])
        state["bank"] = write(state, average, batch)
        return state, metrics

    return wrapped


def refresh(config: Settings, count: int) -> Step:
    """Each step also rewrites as many rows outside its batch."""
    step, write = plain(config, count), _writer(config)
    others = devices.pmap(lambda index: (index + count // 2) % count)

    def wrapped(state: State, batch: Batch) -> tuple[State, dict[str, Array]]:
        state, metrics = step(state, batch)
        state["bank"] = write(state, state["params"], {**batch, "index": others(batch["index"])})
        return state, metrics

    return wrapped


def attract(config: Settings, count: int) -> Step:
    """Half the pull goes to the image's own row, and half to its relatives' rows."""
    c = config.loss

    def pull(key: Any, features: Array, index: Array, bank: Bank) -> Array:
        related = additions._relatives(key, index, bank, c.negatives, c.relatives)[0]
        centres = related @ bank.sample(key, c.negatives) / related.sum(1, keepdims=True)
        return (features * (centres - bank.read(index))).sum(-1) / c.temperature

    loss = losses.weighted_sum(
        (1, recipe.loss(config)), (-c.bank_weight / 2, losses.stateless(pull))
    )
    with mock.patch.object(recipe, "loss", lambda *_: loss):
        return plain(config, count)
