"""The bank against in-batch contrast, and its cures, at equal time on a core each.

Every arm takes the best of the same four pairs of rate and temperature, for each batch size, on
held-out training images of the first source. Then three seeds are scored on each test split.
"""

import dataclasses
import functools
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import folders, trials
from benchmarks.measuring import mean_and_deviation, one_core_each, parser, settings_of, sized
from instdisc_jax import devices, knn_predict
from instdisc_jax.data.sources import arrays, open_source
from instdisc_jax.data.split import Split
from instdisc_jax.evaluate import baselines, labelled, readout
from instdisc_jax.method import Loss, losses, multi_crop, optim, train_step
from instdisc_jax.models import encoder
from instdisc_jax.runs.embedding import architecture
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe

IMAGES, NEGATIVES, BATCHES = sized((5000, 1024, (32, 256)), (16, 16, (8,)))
SEEDS = range(sized(3, 2))
CANDIDATES = list(itertools.product(sized((0.007, 0.025), (0.01,)), (0.1, 0.2)))  # Rate and τ.
RECIPE = {"model.name": "swift", "model.readout": True, "optim.weight_decay": 0.1}
RECIPE |= {"augment.size": 16, "augment.min_area": 0.2, "augment.max_area": 0.6}
RECIPE |= sized({}, {"augment.color_strength": 0.0})


class Arm(NamedTuple):
    views: int
    loss: Callable[[Any, Any], Loss]  # From τ and the run's steps.
    window: bool = False


def _bank(temperature: Any, _: Any = None) -> Loss:
    return losses.infonce(temperature, NEGATIVES, shared_negatives=True)


def _fresh(temperature: Any, steps: Any, *more: tuple[float, Loss]) -> Loss:
    on_bank = losses.ramped(losses.weighted_sum((0.5, _bank(temperature)), *more), steps)
    return losses.weighted_sum((1, losses.fresh_keys(temperature)), (1, on_bank))


def _relatives(temperature: Any, steps: Any) -> Loss:
    fresh, bank = trials.without_relatives(temperature, NEGATIVES, 5)
    return losses.weighted_sum((1, fresh), (0.5, losses.ramped(bank, steps)))


ARMS = {
    "In-batch contrast, decoupled": Arm(2, lambda t, _: trials.decoupled(t)),
    "The paper's bank, one view": Arm(1, _bank),
    "One view and a sliding window": Arm(1, _bank, window=True),
    "The bank and fresh keys": Arm(2, _fresh),
    "Those and soft targets": Arm(
        2, lambda t, steps: _fresh(t, steps, (2, losses.soft_targets(t, NEGATIVES, t / 2)))
    ),
    "Those and clusters": Arm(
        2, lambda t, steps: _fresh(t, steps, (1, trials.clusters(2 * t, NEGATIVES)))
    ),
    "Those without relatives": Arm(2, _relatives),
}
ARMS = sized(ARMS, {name: ARMS[name] for name in (list(ARMS)[0], *list(ARMS)[-2:])})


def _settings(views: int = 2, seed: int = 0) -> Settings:
    terms = {"loss.batch_weight": 0.0, "loss.ramp": 1.0, "augment.views": views, "seed": seed}
    return settings_of("auto", RECIPE | terms, IMAGES)


@functools.cache
def _step(name: str) -> devices.Pmapped:
    """Returns the real step. Rate, τ and length are arguments, so that all runs share it."""
    s = _settings(ARMS[name].views)
    apply = encoder.build(architecture(s), training=True).apply

    def encode(*arguments: Any) -> Any:
        outputs, stats = apply(*arguments)
        return outputs["head"], stats

    def step(state: Any, batch: Any, rate: Any, temperature: Any, steps: Any) -> Any:
        def schedule(n: Any) -> Any:
            return rate * (1 - n / steps) * jnp.minimum(1, (n + 1) / (s.optim.warmup * steps))

        return train_step(
            state,
            batch,
            augment=multi_crop(*recipe.augmentations(s)),
            encode=encode,
            loss=ARMS[name].loss(temperature, steps),
            optimizer=optim.optimizer("muon", s.optim.weight_decay, s.optim.sgd_momentum),
            bank_momentum=s.bank.momentum,
            schedule=schedule,
        )[0]

    return devices.pmap(step, donate=(0,))


@functools.cache
def _first_state(seed: int) -> Any:
    return jax.device_get(recipe.initial_state(_settings(seed=seed), IMAGES))


def _start(seed: int) -> Any:
    return devices.replicate(jax.tree.map(lambda x: x[0], _first_state(seed)))


@functools.cache
def _images(source: str, part: str) -> tuple[np.ndarray, Split, np.ndarray]:
    """Returns the pixels of "train", "held-out" or "test", those as a split, and the labels."""
    dataset = open_source(source)
    split = labelled.test_split(dataset) if part == "test" else dataset.train
    split = folders.drawn(split, IMAGES, int(part == "held-out"))
    pixels = baselines.pixels(split, 32).values[: len(split)].reshape(-1, 32, 32, 3)
    return pixels, arrays.open_arrays(pixels).train, split.labels()


def _step_seconds(batch: int) -> dict[str, float]:
    """Returns each arm's time for a step. The arms take turns."""
    given = devices.split({"index": np.arange(batch), "images": np.ones((batch, 32, 32, 3), "u1")})
    numbers = devices.replicate(tuple(map(np.float32, (0.01, 0.1, 100))))
    states, times = {name: _start(0) for name in ARMS}, {name: list[float]() for name in ARMS}
    for _, name in itertools.product(range(sized(20, 2)), ARMS):
        start = time.process_time()
        states[name] = jax.block_until_ready(_step(name)(states[name], given, *numbers))
        times[name].append(time.process_time() - start)
    return {name: statistics.median(x) for name, x in times.items()}


def _run(
    source: str, part: str, name: str, batch: int, steps: int, pair: tuple[float, float], seed: int
) -> list[float]:
    """Trains an arm, and returns the kNN accuracy on `part` of its read-out and of its head."""
    (pixels, train, known), (_, queries, wanted) = _images(source, "train"), _images(source, part)
    s, state = _settings(seed=seed), _start(seed)
    numbers = devices.replicate(tuple(map(np.float32, (*pair, steps))))
    for index in trials.visits(IMAGES, batch, steps, seed, ARMS[name].window) if steps else ():
        state = _step(name)(
            state, devices.split({"index": index, "images": pixels[index]}), *numbers
        )
    fitted, found = readout.embedder(s, (state["params"], state["stats"]), train), []
    for layer in "embedding", "head":
        embedder = dataclasses.replace(fitted, layer=layer)
        a, b = (embedder(x).values[: len(x)] for x in (train, queries))
        found.append(100 * float((knn_predict(a, known, b, 20, 0.1) == wanted).mean()))
    print(source, part, name, batch, steps, pair, seed, found, file=sys.stderr, flush=True)
    return found


def main() -> None:
    options = parser(__doc__)
    options.add_argument("sources", nargs="+", help="CIFAR-10 and CIFAR-100")
    options.add_argument("--seconds", type=float, default=15, help="of steps, for each run")
    given = options.parse_args()

    def row(name: str, batch: int, steps: int, pair: tuple[float, float]) -> list[Any]:
        arm = name, batch, steps, pair
        return [[pool.submit(_run, x, "test", *arm, seed) for seed in SEEDS] for x in given.sources]

    with one_core_each() as pool:
        rows = {"Untrained | | |": row(next(iter(ARMS)), 0, 0, CANDIDATES[0])}
        for batch in BATCHES:
            # On every core at once, as in the runs: cores may slow one another.
            timed = [pool.submit(_step_seconds, batch) for _ in os.sched_getaffinity(0)]
            for name in ARMS:
                seconds = statistics.mean(x.result()[name] for x in timed)
                arm = name, batch, max(round(given.seconds / seconds), 2)
                tried = {
                    pair: pool.submit(_run, given.sources[0], "held-out", *arm, pair, len(SEEDS))
                    for pair in CANDIDATES
                }
                best = max(tried, key=lambda pair: sum(tried[pair].result()))
                rows[f"{name} | {batch} | {arm[2]} | {best[0]}, {best[1]}"] = row(*arm, best)
        columns = "".join(f" {x}: read-out | head |" for x in given.sources)
        print(f"| | Batch | Steps | Rate, τ |{columns}")
        for title, by_source in rows.items():
            scores = (
                x for runs in by_source for x in zip(*(r.result() for r in runs), strict=True)
            )
            print(f"| {title} | {' | '.join(map(mean_and_deviation, scores))} |")


if __name__ == "__main__":
    main()
