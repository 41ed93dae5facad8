"""Remedies that the ablation tries and the package does not offer. Each wraps the real step."""

from collections.abc import Callable
from unittest import mock

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from instdisc_jax import devices, recipe
from instdisc_jax.method import bank, objective
from instdisc_jax.method.step import Batch, State
from instdisc_jax.models import encoder

Step = Callable[[State, Batch], tuple[State, dict[str, Array]]]


def plain(config: ConfigDict, count: int) -> Step:
    return recipe.build_step(config, count, resident=True)


def _writer(config: ConfigDict) -> Callable[..., Float[Array, "R D"]]:
    """Overwrites a batch's rows with what some weights make of new views of it."""
    augment = recipe.augmenter(config, resident=True)
    apply = encoder.build(config, training=True).apply

    def write(state: State, params: encoder.Weights, batch: Batch) -> Float[Array, "R D"]:
        views = augment(jax.random.fold_in(jax.random.key(~state["seed"]), state["step"]), batch)
        outputs, _ = apply(params, state["stats"], views.reshape(-1, *views.shape[2:]))
        rows = outputs["embedding"].reshape(*views.shape[:2], -1).mean(0)
        return bank.write(state["bank"], batch["index"], encoder.normalize(rows), batch["valid"])

    return devices.pmap(write)


def momentum_encoder(config: ConfigDict, count: int) -> Step:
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


def refresh(config: ConfigDict, count: int) -> Step:
    """Each step also rewrites as many rows outside its batch."""
    step, write = plain(config, count), _writer(config)
    others = devices.pmap(lambda index: (index + count // 2) % count)

    def wrapped(state: State, batch: Batch) -> tuple[State, dict[str, Array]]:
        state, metrics = step(state, batch)
        state["bank"] = write(state, state["params"], {**batch, "index": others(batch["index"])})
        return state, metrics

    return wrapped


def _attracting(
    o: objective.Objective, key: PRNGKeyArray, queries: objective.Features, memory: objective.Memory
) -> objective.Term:
    """Half the pull goes to the image's own row, and half to its relatives' rows."""
    term = objective._sampled_term(o, key, queries, memory)
    assert term.relatives is not None
    rows = bank.read(memory.shard, term.relatives.ravel()).reshape(*term.relatives.shape, -1)
    pull = (queries * (jnp.mean(rows, axis=1) - memory.own)).sum(-1)
    return term._replace(loss=term.loss - pull / 2)


def attract(config: ConfigDict, count: int) -> Step:
    step = plain(config, count)

    def wrapped(state: State, batch: Batch) -> tuple[State, dict[str, Array]]:
        with mock.patch.dict(objective._BANK_TERMS, infonce=_attracting):
            return step(state, batch)

    return wrapped
