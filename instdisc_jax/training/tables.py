"""Trains and evaluates the rows of the paper's tables, and sets ours beside the published figures.

Those come from the original code's README and from transcriptions of the paper. We have no
confirmed source for its ablations, and quote none.
"""

import logging
import re
from typing import Any, NamedTuple

from etils import epath

from instdisc_jax.config import preset, updated, validate
from instdisc_jax.data import paths
from instdisc_jax.data.sources import open_source
from instdisc_jax.errors import Diverged, InputError
from instdisc_jax.evaluate import labelled, protocols, results
from instdisc_jax.runs import checkpoint, hosts
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.training import recipe
from instdisc_jax.training import train as training

log = logging.getLogger(__name__)


class Row(NamedTuple):
    name: str
    changes: dict[str, Any]
    svm: float | None = None  # Published top-1.
    knn: float | None = None
    layer: str = "pooled"  # The SVM's.


def _sweep(name: str, key: str, values: tuple[float, ...]) -> tuple[str, list[Row]]:
    return "imagenet_resnet18", [Row(name.format(x), {key: x}) for x in values]


# Each table's preset and rows.
TABLES = {
    "cifar10": (
        "cifar10",
        [
            Row("Parametric softmax", {"loss.name": "parametric"}, 60.3, 63.0),
            Row("Non-parametric softmax", {"loss.name": "softmax"}, 75.4, 80.8),
            Row("NCE, m = 1", {"loss.negatives": 1}, 44.3, 42.5),
            Row("NCE, m = 10", {"loss.negatives": 10}, 60.2, 63.4),
            Row("NCE, m = 512", {"loss.negatives": 512}, 64.3, 78.4),
            Row("NCE, m = 4096", {"loss.negatives": 4096}, 70.2, 80.4),
        ],
    ),
    "imagenet": (
        "imagenet",
        [
            Row("AlexNet", {"model.name": "alexnet"}, 35.6, 31.3, "conv5"),
            Row("VGG16", {"model.name": "vgg16"}, None, 33.9, "conv5"),
            Row("ResNet-18", {"model.name": "resnet18"}, None, 41.0, "conv5"),
            Row("ResNet-50", {"model.name": "resnet50"}, 54.0, 46.8, "conv5"),
        ],
    ),
    "dim": _sweep("{} numbers", "model.dim", (32, 64, 128, 256)),
    "fraction": _sweep("{:.1%} of the images", "data.fraction", (0.001, 0.01, 0.1, 0.5, 1.0)),
    "negatives": _sweep("m = {}", "loss.negatives", (1, 10, 512, 4096)),
    "proximal": (  # As in the paper's text, where a row is overwritten.
        "imagenet_resnet18",
        [Row(f"λ = {x}", {"loss.proximal": x, "bank.momentum": 0.0}) for x in (0, 10, 30, 50)],
    ),
}

# Minutes on a CPU. A frozen Z would diverge on so few images.
DEMO_SCALE: dict[str, Any] = {
    "data.source": "demo",
    "data.image_size": 28,
    "data.eval_crop": 1.0,
    "model.name": "tiny",
    "augment.min_area": 0.5,
    "loss.z_momentum": 0.9,
    "train.batch_size": 128,
    "train.epochs": 20,
    "eval.every_epochs": 0,
}


def fill(name: str, changes: dict[str, Any], workdir: str, only: str | None = None) -> str:
    """Returns the table in Markdown. It reuses finished work; `only` names the rows to do."""
    base, rows = TABLES[name]
    rows = [Row("Untrained", {"train.epochs": 0}, layer=rows[0].layer), *rows]
    numbers = [str(n) for n in range(len(rows))]
    wanted = only.split(",") if only else numbers
    if not set(wanted) <= set(numbers):
        raise InputError(f"--rows={only} must be numbers from 0 to {numbers[-1]}, such as 1,2.")
    common = updated(preset(base), changes)
    with hosts.together():
        validate(common)
        dataset = open_source(common.data.source, common.data.tfds_dir)
        labelled.test_split(dataset)

    lines = ["| | SVM | Published | kNN | Published |", "|---|---|---|---|---|"]
    for number, row in zip(numbers, rows, strict=True):
        path = paths.locate(workdir) / re.sub(r"[^a-z0-9.]+", "-", f"{number} {row.name}".lower())
        config, working = updated(common, row.changes), number in wanted
        svm_request = protocols.Request("svm", layer=row.layer)
        requests = svm_request, protocols.Request("knn", k=config.eval.k)
        try:
            if working:
                log.info("Row %s of %s: %s.", number, numbers[-1], row.name)
                with training.session(path):
                    training.train(dataset, config, path)
            svm, knn = (_cell(path, request, working) for request in requests)
        except Diverged as error:
            log.warning("%s", error)
            svm = knn = "diverged"
        lines.append(f"| {row.name} | {svm} | {row.svm or ''} | {knn} | {row.knn or ''} |")
    note = "Top-1, percent. Published figures are for the paper's own data and recipe"
    note += (
        "; ours are with " + ", ".join(f"{k}={v}" for k, v in changes.items()) if changes else ""
    )
    return "\n".join([*lines, "", note + "."])


def _cell(path: epath.Path, request: protocols.Request, working: bool) -> str:
    if not checkpoint.steps(path):
        return "not run"
    # Training has checked that the user named any code.
    run = Snapshot.load(path, trust_code=working)
    stored = results.read(results.path_for(path, protocols.settings_of(run, request)))
    if not stored and not working:
        return "not run"
    result = stored or protocols.evaluate(run, request)
    early = run.step < recipe.total_steps(run.settings, run.num_instances)
    return f"{result['top1']:.1f}" + (f" at step {run.step}" if early else "")
