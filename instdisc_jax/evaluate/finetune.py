"""Trains the whole backbone on a share of the labels: from the run's weights, and from scratch."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from instdisc_jax import devices
from instdisc_jax.data.split import Dataset
from instdisc_jax.evaluate import labelled, results, supervised
from instdisc_jax.gallery import voting
from instdisc_jax.method.arithmetic import dot
from instdisc_jax.models import encoder
from instdisc_jax.runs.snapshot import Snapshot

EPOCHS = 70
_RATE, _SCRATCH_RATE = 0.01, 0.1  # The paper's; and the usual one, so that the rival is fair.


def classify(
    run: Snapshot, dataset: Dataset, fraction: float, seed: int, epochs: int
) -> tuple[Int[np.ndarray, "Q 5"], Int[np.ndarray, " Q"], dict[str, Any]]:
    """Returns the ranked classes of the evaluation images, their labels, and details."""
    test, labels = labelled.test_split(dataset), labelled.all_labels(dataset.train)
    notes = labelled.review(dataset, labels, labelled.all_labels(test), dataset.train)
    chosen = labelled.balanced(labels, fraction, seed)
    classes, labels = voting.renumbered(np.where(chosen, labels, -1))
    bare = dataclasses.replace(run.architecture, head="none", frozen=False, seed=seed)
    untrained = encoder.build(bare, training=True)

    def forward(
        params: encoder.Weights, stats: encoder.Weights, pixels: encoder.Pixels, key: Array
    ) -> tuple[Float[Array, "1 b K"], encoder.Weights]:
        outputs, stats = untrained.apply(params, stats, pixels, key)
        logits = dot("bf,fk->bk", outputs["pooled"], params["kernel"]) + params["bias"]
        return logits[None], {"stats": stats}

    def attempt(start: Snapshot | encoder.Model, rate: float) -> tuple[np.ndarray, np.ndarray]:
        kernel = np.zeros((untrained.width, len(classes)), np.float32)
        trees = start.params, start.stats
        params, stats = ({k: x[k] for k in x if k == "backbone"} for x in trees)
        params, stats = supervised.fit(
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
        changes: Any = {"architecture": bare, "weights": devices.replicate((params, stats))}
        examples = labelled.examples(dataclasses.replace(run.embedder(), **changes), test, "pooled")
        logits = examples.values.astype(np.float32) @ params["kernel"] + params["bias"]
        return classes[devices.from_all_hosts(np.argsort(-logits)[:, :5])], examples.labels

    tuned, scratch = attempt(run, _RATE), results.accuracy(*attempt(untrained, _SCRATCH_RATE))
    return *tuned, {"labels_used": int(chosen.sum()), "scratch": scratch, "notes": notes}
