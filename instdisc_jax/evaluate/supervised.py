"""Trains classifiers on labelled images with fresh crops and flips, by SGD."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from instdisc_jax import devices
from instdisc_jax.data import loading, order
from instdisc_jax.data.batches import Batches
from instdisc_jax.data.feed import Feed
from instdisc_jax.data.split import Split
from instdisc_jax.method import Augmentation, losses, optim
from instdisc_jax.method.step import Batch, State, descend, images_of, init_descent, step_keys
from instdisc_jax.models.encoder import Pixels, Weights
from instdisc_jax.progress import Progress
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.settings.resolve import stored_size

# From params, stats, pixels and a key: S classifiers' logits, and any new parts of the state.
Forward = Callable[[Weights, Weights, Pixels, PRNGKeyArray], tuple[Float[Array, "S b K"], State]]

_BATCH_SIZE = 256


def fit(
    run: Snapshot,
    split: Split,
    labels: Int[np.ndarray, " N"],
    forward: Forward,
    weights: tuple[Weights, Weights],
    *,
    seed: int,
    epochs: int,
    rates: Sequence[float],
    milestones: Sequence[float],
    weight_decay: float,
) -> tuple[Weights, Weights]:
    """Trains on the images whose label is not -1, and gives the params and stats.

    With several `rates`, each array of params has a leading axis with a classifier for each.
    """
    rows, framing = np.flatnonzero(labels >= 0), run.embedder().framing
    side, survey = framing.size, loading.survey(split, framing.channels)
    stored = stored_size(side, round(survey.short_side / min(framing.aspect, 1)))
    # ImageNet's usual crops from 8% leave too little of a small image.
    least = 0.08 if side > 96 else 0.5
    augment = Augmentation(side, bool(stored), min_area=least, flip=True, aspect=framing.aspect)
    size = devices.round_up(min(_BATCH_SIZE, run.settings.train.batch_size, len(rows)))
    workers, steps = run.embedder().workers, epochs * order.steps_per_epoch(len(rows), size)
    chosen = split.subset(rows)
    squares = dataclasses.replace(framing, size=stored, crop=1.0, filter="area")
    batches = Batches(chosen, augment, squares, survey.channels, size, seed, workers)
    each_rate = optax.stateless_with_tree_map(lambda u, _: (jnp.array(rates) * u.T).T)
    optimizer = optax.chain(optim.optimizer("sgd", weight_decay, sgd_momentum=0.9), each_rate)
    schedule = optim.schedule("step", size / _BATCH_SIZE, steps, 0, milestones)

    def step(state: State, batch: Batch) -> Any:
        augment_key, _, dropout_key = step_keys(state, devices.AXIS)
        (pixels,) = augment(augment_key, images_of(batch), devices.AXIS)
        index = jnp.where(batch["valid"], batch["index"], -1)

        def loss_of(params: Weights) -> Any:
            logits, new = forward(params, state["stats"], pixels, dropout_key)
            hot = jax.nn.one_hot(state["labels"][index], logits.shape[-1])
            each = optax.softmax_cross_entropy(logits, hot).sum(0)
            return losses.batch_mean(each, index, devices.AXIS), (new, None)

        return descend(state, loss_of, optimizer, schedule, devices.AXIS)[:2]

    first = devices.pmap(lambda *given: init_descent(seed, given[0], given[1], optimizer))
    state = first(*devices.replicate(weights)) | {"labels": devices.replicate(labels[rows])}
    take_step = devices.pmap(step, donate=(0,))
    with Progress(size, range(steps)) as progress, Feed(batches.between(0, steps)) as feed:
        for taken in range(1, steps + 1):
            state, metrics = take_step(state, feed.next())
            feed.started(metrics["loss"])
            progress.advance(taken, metrics["loss"], feed.idle_seconds)
            if taken % 50 == 0 or taken == steps:
                progress.measure(taken, state, metrics, feed.idle_seconds)
    return devices.first((state["params"], state["stats"]))
