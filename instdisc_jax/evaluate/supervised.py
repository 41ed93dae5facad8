"""Trains classifiers on labelled images with fresh crops and flips, by SGD."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict
from tqdm import tqdm

from instdisc_jax import devices, optim, recipe
from instdisc_jax.config import defaults, updated
from instdisc_jax.data import crops, loading
from instdisc_jax.data.batches import Batches
from instdisc_jax.data.feed import Feed
from instdisc_jax.data.split import Split
from instdisc_jax.method.objective import batch_mean
from instdisc_jax.models.encoder import Pixels, Weights

# From (params, stats, pixels): S classifiers' logits, and new stats that all devices share.
Forward = Callable[[Weights, Weights, Pixels], tuple[Float[Array, "S b K"], Weights]]

_BATCH_SIZE = 256


def _plain_crops(config: ConfigDict, count: int, short_side: int) -> ConfigDict:
    size = config.data.image_size
    changes = {
        "augment": defaults().augment,
        "data.stored_size": crops.stored_size(size, short_side),
        "train.batch_size": devices.round_up(min(_BATCH_SIZE, config.train.batch_size, count)),
    }
    # ImageNet's usual crops from 8% leave too little of a small image.
    plain = {"min_area": 0.08 if size > 96 else 0.5, "color_strength": 0, "grey_probability": 0}
    return updated(updated(config, changes), {"augment": plain})


def fit(
    config: ConfigDict,
    split: Split,
    labels: Int[np.ndarray, "N"],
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
    rows = np.flatnonzero(labels >= 0)
    split, survey = split.subset(rows), loading.survey(split)
    config = _plain_crops(config, len(rows), survey.short_side)
    config = updated(config, {"seed": seed, "train.epochs": epochs})
    batches, steps = Batches(split, config, survey.channels), recipe.total_steps(config, len(rows))
    augment = recipe.augmenter(config, batches.resident)
    optimizer = optim.optimizer("sgd", weight_decay, sgd_momentum=0.9)
    schedule = optim.schedule("step", config.train.batch_size / _BATCH_SIZE, steps, 0, milestones)

    def step(state: Any, batch: Any, labels: Int[Array, "N"]) -> Any:
        number, params, stats, momentum = state
        (pixels,) = augment(jax.random.fold_in(jax.random.key(config.seed), number), batch)

        def loss_of(params: Weights) -> tuple[Array, Weights]:
            logits, new_stats = forward(params, stats, pixels)
            hot = jax.nn.one_hot(labels[batch["index"]], logits.shape[-1])
            loss = optax.softmax_cross_entropy(logits, hot).sum(0, keepdims=True)
            return batch_mean(loss, batch["valid"]), new_stats

        grads, new_stats = jax.grad(loss_of, has_aux=True)(params)
        updates, momentum = optimizer.update(devices.mean(grads), momentum, params)
        rate = schedule(number) * jnp.array(rates)
        params = jax.tree.map(lambda p, u: p + (rate * u.T).T, params, updates)
        return (number + 1, params, new_stats, momentum), number

    mapped_step, table = devices.pmap(step, donate=(0,)), devices.replicate(labels[rows])
    params, stats = devices.replicate(weights)
    state = devices.replicate(np.int32(0)), params, stats, devices.pmap(optimizer.init)(params)
    quiet = None if devices.is_first_host() else True
    with Feed(batches.between(0, steps)) as feed:
        for _ in tqdm(range(steps), desc="Fitting", leave=False, disable=quiet):
            state, done = mapped_step(state, feed.next(), table)
            feed.started(done)
    return devices.first(state[1:3])
