"""Each addition on and off in the demo's recipe: three seeds, scored on validation images.

Runs go side by side, each on a core of its own.
"""

import statistics
from typing import Any

from benchmarks import trials, validation
from benchmarks.measuring import one_core_each, parser, settings_of, sized

SEEDS = range(sized(3, 2))
RELATIVES = {"loss.relatives": 5}
# Its rate was chosen on validation images.
SGD = {"optim.name": "sgd", "optim.learning_rate": 0.01, "optim.weight_decay": 5e-4}
BANK_ONLY = {"loss.batch_weight": 0.0, "loss.bank_weight": 1.0}
# A row's changes to the config, and the trial that wraps its step.
VARIANTS: dict[str, tuple[dict[str, Any], str]] = {
    "The recipe": ({}, "plain"),
    "No fresh keys": (BANK_ONLY, "plain"),
    "No fresh keys, one view": (BANK_ONLY | {"augment.views": 1}, "plain"),
    "No fresh keys, a momentum encoder writes rows": (BANK_ONLY, "momentum_encoder"),
    "No fresh keys, rows outside the batch refreshed": (BANK_ONLY, "refresh"),
    "No bank": ({"loss.bank_weight": 0.0}, "plain"),
    "Five relatives dropped": (RELATIVES, "plain"),
    "Five relatives dropped and attracted": (RELATIVES, "attract"),
    "A linear head": ({"model.head": "linear"}, "plain"),
    "SGD for Muon": (SGD, "plain"),
    "A cosine schedule": ({"optim.schedule": "cosine"}, "plain"),
    "A step schedule": ({"optim.schedule": "step"}, "plain"),
    "No warm-up": ({"optim.warmup": 0.0}, "plain"),
    "No gamma": ({"augment.gamma": 0.0}, "plain"),
    "No solarisation": ({"augment.solarize_probability": 0.0}, "plain"),
    "Blur": ({"augment.blur_probability": 0.2}, "plain"),
    "A bfloat16 bank": ({"bank.dtype": "bfloat16"}, "plain"),
}


def _run(name: str, seed: int, epochs: int) -> tuple[float, float, float]:
    changes, trial = VARIANTS[name]
    config = settings_of("demo", changes | {"seed": seed, "train.epochs": epochs}, 5000, 28)
    train, held_out = validation.splits()
    trained, k = validation.train(config, train, getattr(trials, trial)), config.eval.k
    top1 = validation.accuracies(trained.embedder, train, held_out, (k,))[k]
    return top1, trained.bank_similarity, trained.seconds


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=sized(10, 1))
    epochs = options.parse_args().epochs
    print("| | kNN, mean ± deviation | Row's similarity to fresh | Seconds |\n|---|---|---|---|")
    rows = sized(list(VARIANTS), [name for name, x in VARIANTS.items() if x[1] != "plain"])
    with one_core_each() as pool:
        runs = {name: [pool.submit(_run, name, s, epochs) for s in SEEDS] for name in rows}
        for name, futures in runs.items():
            top1, similarity, seconds = zip(*(x.result() for x in futures), strict=True)
            print(
                f"| {name} | {statistics.mean(top1):.1f} ± {statistics.stdev(top1):.1f} "
                f"| {statistics.mean(similarity):.2f} | {statistics.median(seconds):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
