"""Trains in memory and scores on validation images, which come from the training split."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from benchmarks import cut_demo, trials
from benchmarks.measuring import FASHION_MNIST, sized
from instdisc_jax import devices
from instdisc_jax.config import preset
from instdisc_jax.data import loading
from instdisc_jax.data.sources import from_arrays, open_source
from instdisc_jax.data.split import Split
from instdisc_jax.evaluate import baselines, labelled
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe


class Trained(NamedTuple):
    embedder: Embedder
    seconds: float  # Compiling aside.
    bank_similarity: float


def splits(source: str = "demo", count: int = sized(5000, 600)) -> tuple[Split, Split]:
    """Training and validation images. For the demo, those are Fashion-MNIST's last 10,000."""
    if source == "demo":
        whole = from_arrays("demo", cut_demo.read(FASHION_MNIST)).train
        return whole.subset(range(count)), whole.subset(range(50_000, sized(60_000, 50_200)))
    whole = open_source(source).train
    rows = np.random.default_rng(0).permutation(len(whole))
    return whole.subset(rows[:count]), whole.subset(rows[-5000:])


def train(
    config: Settings, split: Split, build: Callable[[Settings, int], trials.Step] = trials.plain
) -> Trained:
    survey = loading.survey(split)
    state, step = recipe.initial_state(config, len(split)), build(config, len(split))
    batches = recipe.batches(config, split, survey.channels)
    clock = []
    for batch in batches.between(0, recipe.total_steps(config, len(split))):
        state, metrics = jax.block_until_ready(step(state, batch))
        clock.append(time.perf_counter())
    seconds = (clock[-1] - clock[1]) * len(clock) / (len(clock) - 2)
    similarity = float(devices.first(metrics["bank_similarity"]))
    return Trained(Embedder.of(config, (state["params"], state["stats"])), seconds, similarity)


def accuracies(
    embedder: Embedder, train: Split, test: Split, ks: tuple[int, ...] = baselines.KS
) -> dict[int, float]:
    examples = labelled.examples(embedder, train), labelled.examples(embedder, test)
    return baselines.accuracies(*examples, ks, preset("demo").eval.temperature)
