"""Each addition on and off in the demo's recipe: three seeds, scored on validation images.

Runs go side by side, each on a core of its own.
"""

from typing import Any

from benchmarks import validation
from benchmarks.measuring import (
    SHORT_DEMO,
    mean_and_deviation,
    one_core_each,
    parser,
    settings_of,
    sized,
)

SEEDS = range(sized(3, 2))
# Its rate was chosen on validation images.
SGD = {"optim.name": "sgd", "optim.learning_rate": 0.01, "optim.weight_decay": 5e-4}
BANK_ONLY = {"loss.batch_weight": 0.0, "loss.bank_weight": 1.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "The recipe": {},
    "Untrained": {"train.epochs": 0},
    "No read-out": {"model.readout": False},
    "No fresh keys": BANK_ONLY,
    "No fresh keys, one view": BANK_ONLY | {"augment.views": 1},
    "No bank": {"loss.bank_weight": 0.0},
    "A linear head": {"model.head": "linear"},
    "SGD for Muon": SGD,
    "No gamma or solarisation": {"augment.gamma": 0.0, "augment.solarize_probability": 0.0},
}


def _accuracy(name: str, seed: int) -> float:
    config = settings_of("demo", SHORT_DEMO | VARIANTS[name] | {"seed": seed}, 5000, 28)
    (train, held_out), k = validation.splits(), config.eval.k
    embedder = validation.train(config, train).embedder
    return validation.accuracies(embedder, train, held_out, (k,))[k]


def main() -> None:
    parser(__doc__).parse_args()
    rows = sized(list(VARIANTS), ["The recipe", "Untrained"])
    with one_core_each() as pool:
        runs = {name: [pool.submit(_accuracy, name, seed) for seed in SEEDS] for name in rows}
        for name, futures in runs.items():
            print(f"| {name} | {mean_and_deviation([x.result() for x in futures])} |", flush=True)


if __name__ == "__main__":
    main()
