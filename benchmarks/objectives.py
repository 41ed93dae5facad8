"""Trains with each objective for about equal time, on one core each, with three seeds.

It takes a student's run, for its pictures and its teacher's rows, and holds out a quarter of those.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import instdisc_jax
from benchmarks.distilling import accuracy
from benchmarks.measuring import mean_and_deviation, one_core_each, parser
from instdisc_jax.config import updated
from instdisc_jax.data import loading
from instdisc_jax.data.crops import Framing
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.workers import Workers
from instdisc_jax.training.teaching import STUDENT

SEEDS = 0, 1, 2
TAUGHT = {"init": STUDENT, "data.fraction": 1.0, "train.batch_size": 64}
TAUGHT |= {"optim.learning_rate": 0.002, "loss.soft_temperature": 0.1, "model.frozen_stages": 1}
RANDOM = {"init": "", "model.name": "resnet18", "model.stem": "imagenet", "model.frozen_stages": 0}
UNTAUGHT = {"init": STUDENT, "model.stages": 3, "data.image_size": 64, "train.batch_size": 64}
UNTAUGHT |= {"data.eval_fit": "whole", "model.frozen_stages": 1}
# Each arm's preset, changes, and the images that it trains on.
ARMS: dict[str, tuple[str, dict[str, Any], int]] = {
    "regression": ("distill", TAUGHT, 7000),
    "InfoNCE": ("distill", TAUGHT | {"loss.name": "infonce"}, 7000),
    "soft targets": (
        "distill",
        TAUGHT | {"loss.bank_weight": 0.0, "loss.soft_weight": 1.0},
        7000,
    ),
    "regression and soft targets": ("distill", TAUGHT | {"loss.soft_weight": 0.2}, 7000),
    "regression, random start": ("distill", TAUGHT | RANDOM | {"optim.learning_rate": 0.01}, 4600),
    "no teacher": ("auto", UNTAUGHT, 3500),
    "auto with soft targets": ("auto", {"loss.soft_weight": 5.0, "loss.ramp": 1.0}, 75_000),
    "auto without": ("auto", {"loss.soft_weight": 0.0, "loss.ramp": 1.0}, 75_000),
}


def trial(arm: str, seed: int, pictures: Any, labels: Any, rows: Any) -> list[float]:
    """Returns the kNN accuracy, that against the teacher's rows, and the seconds of the steps."""
    name, changes, images = ARMS[arm]
    held = len(pictures) // 4
    if name == "distill":
        pictures = np.stack([Framing(64)(Photo(x)) for x in pictures])
    changes = changes | {"seed": seed, "train.epochs": images / (len(pictures) - held)}
    changes |= {"eval.every_epochs": 0, "log.every_steps": 10}
    changes |= {"model.dim": rows.shape[1]} if name == "distill" else {}
    config, bank = updated(instdisc_jax.preset(name), changes), rows[held:]
    with tempfile.TemporaryDirectory() as scratch:
        given = bank if name == "distill" else None
        run = instdisc_jax.train(config, Path(scratch, "run"), pictures[held:], bank=given)
        ours, rate = run.embed(pictures), np.median([x["images_per_second"] for x in run.metrics])
    galleries = ours[held:], ours[held:] if given is None else bank
    scores = [accuracy(x, labels[held:], ours[:held], labels[:held]) for x in galleries]
    result = [*scores, run.step * run.settings.train.batch_size / rate]
    print(arm, seed, np.round(result, 1), flush=True)
    return result


def main() -> None:
    options = parser(__doc__)
    options.add_argument("run")
    options.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    given = options.parse_args()
    run = instdisc_jax.load(given.run)
    order = np.random.default_rng(0).permutation(len(run.ids))
    split = run.store.open(run.settings.data.source).train.select(run.ids).subset(order)
    side = min(loading.survey(split).short_side, 96)
    shape = len(split), side, side, 3
    (loaded,) = loading.each(split, range(len(split)), shape, Workers(), Framing(side))
    labels, rows, held = split.labels(), run.bank[order], len(split) // 4
    print(f"Teacher: {accuracy(rows[held:], labels[held:], rows[:held], labels[:held]):.1f}")
    with one_core_each() as pool:
        data = loaded.pixels, labels, rows
        jobs = {(x, n): pool.submit(trial, x, n, *data) for n in SEEDS for x in given.arms}
        for arm in given.arms:
            columns = np.transpose([jobs[arm, seed].result() for seed in SEEDS])
            print(f"| {arm} |", " | ".join(mean_and_deviation(x.tolist()) for x in columns), "|")


if __name__ == "__main__":
    main()
