"""Trains the whole backbone on a share of the labels: from the run's weights, and from scratch."""

import dataclasses
import logging
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Array, Float, Int

from instdisc_jax import devices
from instdisc_jax.data.split import Dataset
from instdisc_jax.evaluate import labelled, results, supervised
from instdisc_jax.gallery import voting
from instdisc_jax.method.arithmetic import dot
from instdisc_jax.models import encoder
from instdisc_jax.models.encoder import Weights
from instdisc_jax.runs.snapshot import Snapshot, write_weights
from instdisc_jax.settings.keys import Settings

log = logging.getLogger(__name__)

EPOCHS = 70
RATE, _SCRATCH_RATE = 0.01, 0.1  # The paper's; and the usual one, so that the rival is fair.


def classify(
    run: Snapshot,
    dataset: Dataset,
    fraction: float,
    seed: int,
    epochs: int,
    rate: float = RATE,
    control: bool = True,
    out: epath.Path | None = None,
) -> tuple[Int[np.ndarray, "Q 5"], Int[np.ndarray, " Q"], dict[str, Any]]:
    """Returns the ranked classes of the evaluation images, their labels, and details.

    The tuned weights are kept as a run in any `out`.
    """
    test, labels = labelled.test_split(dataset), labelled.all_labels(dataset.train)
    notes = labelled.review(dataset, labels, labelled.all_labels(test), dataset.train)
    chosen = labelled.balanced(labels, fraction, seed)
    classes, labels = voting.renumbered(np.where(chosen, labels, -1))
    bare = dataclasses.replace(run.architecture, head="none", frozen=False, seed=seed)
    untrained = encoder.build(bare, training=True)

    def forward(
        params: Weights, stats: Weights, pixels: encoder.Pixels, key: Array
    ) -> tuple[Float[Array, "1 b K"], Weights]:
        outputs, stats = untrained.apply(params, stats, pixels, key)
        logits = dot("bf,fk->bk", outputs["pooled"], params["kernel"]) + params["bias"]
        return logits[None], {"stats": stats}

    def fit(start: Snapshot | encoder.Model, rate: float) -> tuple[Weights, Weights]:
        kernel = np.zeros((untrained.width, len(classes)), np.float32)
        trees = start.params, start.stats
        params, stats = ({k: x[k] for k in x if k == "backbone"} for x in trees)
        return supervised.fit(
            run,
            dataset.train,
            labels,
            forward,
            (params | {"kernel": kernel, "bias": kernel[0]}, stats),
            seed=seed,
            epochs=epochs,
            rates=[rate],
            milestones=(30 / EPOCHS, 60 / EPOCHS),
            weight_decay=1e-4,
        )

    def rank(params: Weights, stats: Weights) -> tuple[np.ndarray, np.ndarray]:
        changes: Any = {"architecture": bare, "weights": devices.replicate((params, stats))}
        examples = labelled.examples(dataclasses.replace(run.embedder(), **changes), test, "pooled")
        logits = examples.values.astype(np.float32) @ params["kernel"] + params["bias"]
        return classes[devices.from_all_hosts(np.argsort(-logits)[:, :5])], examples.labels

    tuned, details = fit(run, rate), dict[str, Any](labels_used=int(chosen.sum()), notes=notes)
    if out:
        _keep(run.settings, *tuned, out)
        details["classes"] = [dataset.classes[label] for label in classes]
    if control:
        details["scratch"] = results.accuracy(*rank(*fit(untrained, _SCRATCH_RATE)))
    return *rank(*tuned), details


def _keep(s: Settings, params: Weights, stats: Weights, out: epath.Path) -> None:
    """Writes a run that embeds by the tuned pooled features, as an imported one does."""
    model = {"head": "none", "dim": len(params["kernel"]), "readout": False, "frozen": False}
    changes = {f"model.{name}": x for name, x in model.items()}
    changes |= dict.fromkeys(("data.source", "init", "teacher"), "")
    classifier = {name: params[name] for name in ("kernel", "bias")}
    backbone = {name: x for name, x in params.items() if name not in classifier}
    content = {"params": backbone, "stats": stats, "classifier": classifier}
    write_weights(out, s.replace(changes), content)
    log.info("Kept the fine-tuned weights as the run %s.", out)
