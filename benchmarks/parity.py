"""The paper's CIFAR-10 recipe from start to end, ours and in plain PyTorch, with a small network.

The two share no code and no random draws, so this checks augmentation, initialisation, the order of
the images and Z together. It prints kNN accuracy as training goes, and plots both curves.
"""

import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import Float

from benchmarks import folders
from benchmarks.measuring import mean_and_deviation, one_core_each, parser, settings_of, sized
from instdisc_jax import knn_predict
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Split
from instdisc_jax.evaluate import baselines, labelled
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.training import recipe

IMAGES, EPOCHS, EVERY = sized((5120, 60, 10), (16, 1, 1))
SEEDS = range(sized(3, 2))
BATCH, NEGATIVES = sized((128, 256), (8, 16))

Embeddings = tuple[Float[np.ndarray, "N D"], Float[np.ndarray, "Q D"]]


def _ours(splits: list[Split], seed: int) -> list[Embeddings]:
    changes = {"model.name": "tiny", "train.batch_size": BATCH, "loss.negatives": NEGATIVES}
    changes |= {"optim.learning_rate": 0.01, "loss.z_momentum": 0.9}  # As in `paper_torch`.
    s = settings_of("cifar10", changes | {"seed": seed, "train.epochs": EPOCHS})
    state, step = recipe.initial_state(s, IMAGES), recipe.build_step(s, IMAGES)

    def embeddings() -> Embeddings:
        embedder = Embedder.of(s, (state["params"], state["stats"]))
        train, test = (embedder.features(split).values[: len(split)] for split in splits)
        return train, test

    found, batches = [embeddings()], recipe.batches(s, splits[0], 3)
    for number, batch in enumerate(batches.between(0, recipe.total_steps(s, IMAGES)), 1):
        state, _ = step(state, batch)
        if number % (EVERY * IMAGES // BATCH) == 0:
            found.append(embeddings())
    return found


def _pytorch(splits: list[Split], seed: int) -> list[Embeddings]:
    from benchmarks import paper_torch

    train, test = (baselines.pixels(x, 32).values[: len(x)].reshape(-1, 32, 32, 3) for x in splits)
    return list(paper_torch.train(train, test, seed, EPOCHS, BATCH, NEGATIVES, EVERY))


def _curve(name: str, source: str, seed: int) -> list[float]:
    dataset = open_source(source)
    splits = [folders.drawn(dataset.train, IMAGES), labelled.test_split(dataset)]
    found = (_ours if name == "Ours" else _pytorch)(splits, seed)
    known, wanted = (split.labels() for split in splits)
    return [100 * (knn_predict(a, known, b, temperature=0.1) == wanted).mean() for a, b in found]


def _plot(curves: dict[str, Float[np.ndarray, "seeds points"]], path: str) -> None:
    figure, axes = plt.subplots(figsize=(6, 3.2), layout="constrained")
    for name, x in curves.items():
        epochs = EVERY * np.arange(x.shape[1])
        axes.plot(epochs, x.mean(0), marker="o", markersize=3, label=name)
        axes.fill_between(epochs, x.min(0), x.max(0), alpha=0.2)
    axes.set(xlabel="Epoch", ylabel="kNN accuracy, %")
    axes.legend(title="Mean and range of the seeds", loc="lower right")
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    options = parser(__doc__)
    options.add_argument("source", help="CIFAR-10")
    options.add_argument("--plot", default="parity.svg")
    given = options.parse_args()
    with one_core_each() as pool:
        runs = {
            name: [pool.submit(_curve, name, given.source, seed) for seed in SEEDS]
            for name in ("PyTorch", "Ours")
        }
        curves = {name: np.array([run.result() for run in x]) for name, x in runs.items()}
    _plot(curves, given.plot)
    print("| Epoch |", " | ".join(curves), "|")
    for number in range(EPOCHS // EVERY + 1):
        cells = (mean_and_deviation(x[:, number].tolist()) for x in curves.values())
        print(f"| {number * EVERY} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
