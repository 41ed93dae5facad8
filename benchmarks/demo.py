"""The demo for three seeds, beside one-view NCE given the same encoder and time, and raw pixels.

Each is scored on the demo's test images at the k that is best on validation images.
"""

import tempfile
import time

from benchmarks import validation
from benchmarks.measuring import SHORT_DEMO, flags, instdisc, parser, settings_of, sized
from instdisc_jax import load
from instdisc_jax.data.sources import open_source
from instdisc_jax.evaluate import baselines, labelled
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.settings.keys import Settings

# The paper's method with a running Z. It keeps the demo's augmentation, and gets shared negatives
# and a schedule that suit a short run. The rates were chosen on validation images.
ONE_VIEW: dict[str, object] = {"augment.views": 1, "loss.name": "nce", "model.head": "linear"}
ONE_VIEW |= {"loss.batch_weight": 0.0, "loss.bank_weight": 1.0, "optim.learning_rate": 0.003}
RIVALS = {"SGD": ONE_VIEW | {"optim.name": "sgd", "optim.weight_decay": 5e-4}, "Muon": ONE_VIEW}


def main() -> None:
    parser(__doc__).parse_args()
    (train, held_out), test = validation.splits(), labelled.test_split(open_source("demo"))

    def score(embedder: Embedder) -> str:
        by_k = validation.accuracies(embedder, train, held_out)
        k = max(by_k, key=by_k.__getitem__)
        top1 = validation.accuracies(embedder, train, test, (k,))[k]
        return f"{top1:.2f}% at k = {k} ({by_k[k]:.2f}% on validation images)"

    demo = settings_of("demo", SHORT_DEMO, 5000, 28)
    pixels = [baselines.pixels(split, 28) for split in (train, held_out, test)]
    by_k = baselines.accuracies(pixels[0], pixels[1], baselines.KS, demo.eval.temperature)
    k = max(by_k, key=by_k.__getitem__)
    top1 = baselines.accuracies(pixels[0], pixels[2], (k,), demo.eval.temperature)[k]
    print(f"Raw pixels: {top1:.2f}% at k = {k}")

    for seed in range(sized(3, 1)):
        with tempfile.TemporaryDirectory() as run:
            start = time.perf_counter()
            print(
                instdisc("train", "demo", f"--workdir={run}", *flags(SHORT_DEMO | {"seed": seed})),
                end="",
            )
            took = time.perf_counter() - start
            print(f"Seed {seed}, the demo, {took:.0f} s in all: {score(load(run).embedder())}")

    def epoch_seconds(config: Settings, epochs: int = sized(4, 1)) -> float:
        return validation.train(config.replace({"train.epochs": epochs}), train).seconds / epochs

    budget = demo.train.epochs * epoch_seconds(demo)
    print(f"The demo's steps take {budget:.0f} s.")
    for name, changes in RIVALS.items():
        epochs = max(round(budget / epoch_seconds(demo.replace(changes))), 1)
        for seed in range(sized(3, 1)):
            rival = demo.replace(changes | {"seed": seed, "train.epochs": epochs})
            trained = validation.train(rival, train)
            print(
                f"Seed {seed}, one-view NCE with {name}, {epochs} epochs in "
                f"{trained.seconds:.0f} s: {score(trained.embedder)}"
            )


if __name__ == "__main__":
    main()
