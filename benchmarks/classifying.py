"""The fitted classifier beside the paper's vote and scikit-learn's logistic regression.

accuracy  with 100 labels (five draws) and with all: accuracy, its promise, and calibration
time      fitting, beside embedding the labelled pictures once
"""

import resource
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegressionCV

import instdisc_jax
from benchmarks import labelled_sets
from benchmarks.measuring import parser, seconds, sized
from instdisc_jax.gallery import voting

FEW, DRAWS = sized((100, 5), (24, 1))
SETS = "clothes", "steel", "cifar100"


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(10 * confidence, 9).astype(int)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def one_draw(run: Any, gallery: Any, rows: np.ndarray, test: Any, strangers: Any) -> dict[str, Any]:
    names = np.array(gallery.dataset.classes)[gallery.labels()[rows]]
    truth = np.array(test.dataset.classes)[test.labels()]
    labelled = gallery.with_labels(dict(zip(np.take(gallery.ids, rows), names, strict=True)))
    vote = test.classify(labelled, k=voting.default_k(len(rows), run.settings.eval.k))
    with warnings.catch_warnings(action="ignore"):
        logistic = LogisticRegressionCV(max_iter=300).fit(gallery.embeddings[rows], names)
    classifier = labelled.classifier()
    ours = classifier(test)
    right, (promised, low, high) = [x["label"] for x in ours] == truth, classifier.model.accuracy
    return {
        "vote": 100 * np.mean([x["label"] for x in vote] == truth),
        "logistic": 100 * logistic.score(test.embeddings, truth),
        "ours": 100 * right.mean(),
        "promised": promised,
        "within": low <= 100 * right.mean() <= high,
        "unfamiliar": 100 * np.mean([not x["familiar"] for x in ours]),
        "strangers": 100 * np.mean([not x["familiar"] for x in classifier(strangers or test)]),
        "right": right,
        "confidence": [x["confidence"] for x in ours],
    }


def accuracy(run: Any, folder: Path, strangers: Any) -> None:
    gallery, test = run.gallery(folder / "train"), run.gallery(folder / "test")
    for count, draws in (FEW, DRAWS), (len(gallery.ids), 1):
        orders = (np.random.default_rng(n).permutation(len(gallery.ids)) for n in range(draws))
        found = [one_draw(run, gallery, order[:count], test, strangers) for order in orders]
        every = {key: np.array([x[key] for x in found]) for key in found[0]}
        error = calibration_error(every["confidence"].ravel(), every["right"].ravel())
        behind = (np.maximum(every["vote"], every["logistic"]) - every["ours"]).max()
        means = (
            f"{key} {every[key].mean():.1f}" for key in ("vote", "logistic", "ours", "promised")
        )
        print(
            f"{folder.name}, {count} labels: {', '.join(means)}; at worst {-behind:+.1f}; "
            f"{every['within'].sum()} of {draws} within the interval; "
            f"calibration error {error:.3f}; unfamiliar {every['unfamiliar'].mean():.1f}%"
            + f", of strangers {every['strangers'].mean():.1f}%"
            * bool(strangers),
            flush=True,
        )


def time(workdir: str, source: str, plain: bool) -> None:
    """Each pass has a copy of the run that has stored nothing."""
    with tempfile.TemporaryDirectory() as root:

        def fresh(name: str) -> Any:
            bare = shutil.ignore_patterns("galleries", "fitted")
            return instdisc_jax.load(shutil.copytree(workdir, Path(root, name), ignore=bare))

        run = fresh("layers")
        embedding = seconds(lambda: run.gallery(source))
        fitting = seconds(lambda: run.gallery(source).classifier())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"The pass with its layers {embedding:.1f} s; fitting {fitting:.1f} s; {peak:.1f} GB")
        if plain:
            gallery = fresh("plain").gallery(source, lazy=True)
            print(f"A pass for the embeddings alone {seconds(lambda: gallery.embeddings):.1f} s")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("stage", choices=("accuracy", "time"))
    options.add_argument("run")
    for name in SETS:
        options.add_argument(f"--{name}", type=Path, metavar="DIR")
    options.add_argument("--strangers", metavar="DIR", help="photos that are not clothes")
    options.add_argument("--source", help="for time: labelled pictures")
    options.add_argument("--plain", action="store_true", help="for time: a pass without layers too")
    given = options.parse_args()
    if given.stage == "time":
        return time(given.run, given.source, given.plain)
    run = instdisc_jax.load(given.run)
    with tempfile.TemporaryDirectory() as root:
        for name in "position", *(name for name in SETS if getattr(given, name)):
            getattr(labelled_sets, name)(getattr(given, name, None), Path(root, name))
            strangers = name == "clothes" and given.strangers and run.gallery(given.strangers)
            accuracy(run, Path(root, name), strangers)


if __name__ == "__main__":
    main()
