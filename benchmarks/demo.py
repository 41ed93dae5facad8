"""The demo for three seeds, beside one-view NCE given the same encoder and time, and raw pixels.

Each is scored on the demo's test images at the k that is best on validation images.
"""

import statistics
import tempfile

from benchmarks import validation
from benchmarks.measuring import instdisc, parser, seconds
from instdisc_jax import load
from instdisc_jax.config import preset, updated
from instdisc_jax.data.sources import open_source
from instdisc_jax.embedding import Embedder
from instdisc_jax.evaluate import baselines, labelled

# The paper's method with a running Z. It keeps the demo's augmentation, and gets shared negatives
# and a schedule that suit a short run; its rate was chosen on validation images.
ONE_VIEW: dict[str, object] = {
    "augment.views": 1,
    "loss.batch_weight": 0.0,
    "loss.bank_weight": 1.0,
}
ONE_VIEW |= {"loss.name": "nce", "model.head": "linear"}
ONE_VIEW |= validation.SGD


def main() -> None:
    parser(__doc__).parse_args()
    (train, held_out), test = validation.splits(), labelled.test_split(open_source("demo"))

    def score(embedder: Embedder) -> str:
        by_k = validation.accuracies(embedder, train, held_out)
        k = max(by_k, key=by_k.__getitem__)
        top1 = validation.accuracies(embedder, train, test, (k,))[k]
        return f"{top1:.2f}% at k = {k} ({by_k[k]:.2f}% on validation images)"

    demo = preset("demo")
    rival = updated(demo, ONE_VIEW)
    pixels = [baselines.pixels(split, 28) for split in (train, held_out, test)]
    by_k = baselines.accuracies(pixels[0], pixels[1], baselines.KS, demo.eval.temperature)
    k = max(by_k, key=by_k.__getitem__)
    top1 = baselines.accuracies(pixels[0], pixels[2], (k,), demo.eval.temperature)[k]
    print(f"Raw pixels: {top1:.2f}% at k = {k}")

    short = [updated(config, {"train.epochs": 2}) for config in (demo, rival)]
    ratio = statistics.median(
        validation.train(short[0], train).seconds / validation.train(short[1], train).seconds
        for _ in range(3)
    )
    epochs = round(ratio * demo.train.epochs)
    for seed in range(3):
        with tempfile.TemporaryDirectory() as run:
            command = "train", "demo", f"--workdir={run}", f"--config.seed={seed}"
            took = seconds(lambda command=command: print(instdisc(*command), end=""))  # type: ignore[misc]
            print(f"Seed {seed}, the demo, {took:.0f} s in all: {score(load(run).embedder())}")
        trained = validation.train(updated(rival, {"seed": seed, "train.epochs": epochs}), train)
        print(
            f"Seed {seed}, one-view NCE, {epochs} epochs in {trained.seconds:.0f} s: "
            f"{score(trained.embedder)}"
        )


if __name__ == "__main__":
    main()
