"""Four losses at equal time on all of CIFAR-10: the `swift` encoder, three seeds, a core each.

The recipe was chosen on held-out training images. These are final figures, on the test split.
"""

import dataclasses
import os
import statistics
import sys
import time
from typing import Any
from unittest import mock

import jax

from benchmarks import validation
from benchmarks.measuring import one_core_each, parser, settings_of, sized
from instdisc_jax.data.sources import open_source
from instdisc_jax.evaluate import baselines, labelled, whitening
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe

SMALL = {"model.name": "swift", "optim.learning_rate": 0.02}
SMALL |= sized({}, {"train.batch_size": 8, "augment.color_strength": 0.0})
NO_CURE = {"loss.soft_weight": 0.0}
PAPER = {"augment.views": 1, "loss.name": "nce", "loss.negatives": 4096, "loss.ramp": 0.0}
PAPER |= {"loss.batch_weight": 0.0, "loss.bank_weight": 1.0, "optim.learning_rate": 0.005}
VARIANTS: dict[str, dict[str, Any]] = {
    "The paper's NCE, one view": NO_CURE | PAPER,
    "Fresh keys, no bank": NO_CURE | {"loss.bank_weight": 0.0, "loss.negatives": 1},
    "Fresh keys and the bank": NO_CURE,
    "Those and soft targets": {},
}
VARIANTS = sized(VARIANTS, {"Those and soft targets": {}})


def _config(name: str, seed: int) -> Settings:
    return settings_of("cifar10_cpu", SMALL | VARIANTS[name] | {"seed": seed})


def _step_seconds() -> dict[str, float]:
    """The variants take turns."""
    split, going = open_source("synthetic:50000").train, {}
    for name in VARIANTS:
        config = _config(name, 0)
        batch = next(recipe.batches(config, split.subset(range(256)), 3).between(0, 1))
        going[name] = recipe.build_step(config, 50_000), recipe.initial_state(config, 50_000), batch
    times: dict[str, list[float]] = {name: [] for name in VARIANTS}
    for _ in range(sized(20, 2)):
        for name, (step, state, batch) in going.items():
            start = time.process_time()
            state.update(jax.block_until_ready(step(state, batch))[0])
            times[name].append(time.process_time() - start)
    return {name: statistics.median(x) for name, x in times.items()}


def _run(source: str, name: str, seed: int, steps: int) -> list[float]:
    config, dataset = _config(name, seed), open_source(source)
    with mock.patch.object(recipe, "total_steps", lambda *_: steps):
        embedder, seconds, _ = validation.train(config, dataset.train)
    splits, found = (dataset.train, labelled.test_split(dataset)), []
    for layer in "embedding", "grid":
        train, test = (
            labelled.examples(dataclasses.replace(embedder, layer=layer), x) for x in splits
        )
        if layer == "grid":
            train, test = whitening.whitened(train, test)
        found.append(baselines.accuracies(train, test, (200,), config.eval.temperature)[200])
    print(f"{name}, seed {seed}: {found[0]:.2f}, {found[1]:.2f}; {seconds:.0f} s", file=sys.stderr)
    return [seconds, *found]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("source", help="CIFAR-10")
    options.add_argument("--seconds", type=float, default=600, help="of steps, for each run")
    given = options.parse_args()
    with one_core_each() as pool:
        # On every core at once, as in the runs: cores may slow one another.
        timed = [pool.submit(_step_seconds) for _ in os.sched_getaffinity(0)]
        each = {name: statistics.mean(x.result()[name] for x in timed) for name in VARIANTS}
        steps = {name: max(round(given.seconds / each[name]), 3) for name in VARIANTS}
        runs = {
            name: [
                pool.submit(_run, given.source, name, seed, steps[name])
                for seed in range(sized(3, 2))
            ]
            for name in VARIANTS
        }
        print("| | Steps | Seconds | kNN, embedding | kNN, grid, whitened |\n|---|---|---|---|---|")
        for name, futures in runs.items():
            columns = zip(*(x.result() for x in futures), strict=True)
            cells = (f"{statistics.mean(x):.1f} ± {statistics.stdev(x):.1f}" for x in columns)
            print(f"| {name} | {steps[name]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
