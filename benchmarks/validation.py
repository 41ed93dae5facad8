"""Trains in memory and scores on validation images, which come from the training split."""

import time
from typing import NamedTuple

import jax

from benchmarks import cut_demo
from benchmarks.measuring import FASHION_MNIST, sized
from instdisc_jax.config import preset
from instdisc_jax.data import loading
from instdisc_jax.data.sources import from_arrays
from instdisc_jax.data.split import Split
from instdisc_jax.evaluate import baselines, labelled, readout
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe


class Trained(NamedTuple):
    embedder: Embedder
    seconds: float  # Compiling aside.


def splits() -> tuple[Split, Split]:
    """Returns the demo's training images, and the last 10,000 of Fashion-MNIST's to validate on."""
    whole = from_arrays("demo", cut_demo.read(FASHION_MNIST)).train
    train, held_out = sized((range(5000), range(50_000, 60_000)), (range(400), range(400, 600)))
    return whole.subset(train), whole.subset(held_out)


def train(config: Settings, split: Split) -> Trained:
    survey = loading.survey(split)
    state, step = recipe.initial_state(config, len(split)), recipe.build_step(config, len(split))
    batches = recipe.batches(config, split, survey.channels)
    clock = []
    for batch in batches.between(0, recipe.total_steps(config, len(split))):
        state, _ = jax.block_until_ready(step(state, batch))
        clock.append(time.perf_counter())
    seconds = (clock[-1] - clock[1]) * len(clock) / (len(clock) - 2) if clock else 0.0
    weights = state["params"], state["stats"]
    return Trained(readout.embedder(config, weights, split), seconds)


def accuracies(
    embedder: Embedder, train: Split, test: Split, ks: tuple[int, ...] = baselines.KS
) -> dict[int, float]:
    examples = labelled.examples(embedder, train), labelled.examples(embedder, test)
    return baselines.accuracies(*examples, ks, preset("demo").eval.temperature)
