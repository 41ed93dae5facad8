"""Evaluates a run by one of the protocols, and keeps the result in the run."""

import dataclasses
import logging
from typing import Any

import numpy as np

from instdisc_jax import devices
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import cached, finetune, knn, labelled, linear, results, whitening
from instdisc_jax.runs import hosts, layout
from instdisc_jax.runs.run import Run

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `instdisc eval`. What is None takes the protocol's default."""

    protocol: str = "knn"
    data: str | None = None
    layer: str | None = None
    k: int | None = None
    bank: bool | None = None
    augment: bool | None = None
    label_fraction: float | None = None
    epochs: int | None = None
    seed: int | None = None
    mirror: bool | None = None
    whiten: bool | None = None


def settings_of(run: Run, request: Request) -> dict[str, Any]:
    """Everything that the result depends on. Refuses flags that the protocol would ignore."""
    protocol, settings = request.protocol, run.settings.eval
    defaults: dict[str, Any] = {"data": run.settings.data.source, "layer": "pooled", "seed": 0}
    if protocol == "knn":
        defaults = {"data": defaults["data"], "layer": "embedding", "k": settings.k, "bank": False}
    elif protocol == "linear":
        defaults |= {"augment": False} | ({"epochs": linear.EPOCHS} if request.augment else {})
    elif protocol == "finetune":
        defaults |= {"label_fraction": 0.1, "epochs": finetune.EPOCHS}
    given = {name: x for name, x in dataclasses.asdict(request).items() if x is not None}
    fresh = protocol != "finetune" and not request.augment and not request.bank
    for name in given.keys() - defaults.keys() - {"protocol", *("mirror", "whiten") * fresh}:
        raise InputError(
            f"--{name.replace('_', '-')} does not apply to this --protocol={protocol}."
        )
    asked = defaults | given | {"step": run.step}

    for name, least in ("k", 1), ("epochs", 1), ("seed", 0):
        if not least <= asked.get(name, 1) < 2**31:
            raise InputError(f"--{name}={asked[name]} must be {least} or more.")
    if not 0 < asked.get("label_fraction", 1) <= 1:
        raise InputError(f"--label-fraction={asked['label_fraction']} must be above 0, at most 1.")
    if (asked.get("bank") or protocol == "finetune") and asked["layer"] != defaults["layer"]:
        raise InputError(f"--layer={asked['layer']} does not apply; this uses {defaults['layer']}.")
    if not asked["data"]:
        raise InputError(f"{run.path} holds imported weights and no images; give --data=SOURCE.")
    return asked | ({"temperature": settings.temperature} if protocol == "knn" else {})


def evaluate(run: Run, request: Request) -> results.Result:
    with hosts.together():
        asked = settings_of(run, request)
        dataset = open_source(asked["data"], run.settings.data.tfds_dir)
        labelled.test_split(dataset)
    hosts.require_same({f"--{name}": x for name, x in asked.items() if name != "data"})
    hosts.require_same_setup(run.settings, dataset)
    asked["data"] = dataset.source
    if asked["protocol"] == "finetune":
        options = asked["label_fraction"], asked["seed"], asked["epochs"]
        ranked, labels, details = finetune.classify(run, dataset, *options)
        method = f"Fine-tuned on {details['labels_used']} labels for {asked['epochs']} epochs"
    else:
        ranked, labels, details, method = _frozen(run, dataset, asked)
    result = asked | {"method": method} | details | results.score(ranked, labels, dataset.classes)
    try:
        if devices.is_first_host():
            results.store(run.path, asked, result)
    except Exception as error:  # A read-only run, or a bucket that fails, must not lose it.
        log.warning("Cannot keep the result in %s: %s.", run.path, error)
    return result


def _frozen(
    run: Run, dataset: Dataset, asked: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray, dict[str, Any], str]:
    embedder = dataclasses.replace(run.embedder(asked["layer"]), mirror="mirror" in asked)
    split = dataset.train
    if asked.get("bank"):
        split, train = _bank(run, dataset)
    else:
        train = labelled.examples(embedder, split)
    test = labelled.examples(embedder, labelled.test_split(dataset))
    notes = labelled.review(dataset, train.labels, test.labels, split)
    if "whiten" in asked:
        train, test = whitening.whitened(train, test)
    if asked["protocol"] == "knn":
        shards, queries = train.mapped(), devices.from_all_hosts(test.values)
        k, words = labelled.usable_k(asked["k"], train.labels)
        ranked = knn.rank(shards, train.labels, queries, k, asked["temperature"])
        against = "the bank" if asked["bank"] else "fresh embeddings"
        method, details = f"kNN against {against}, {words}", dict[str, Any](k=k)
    elif asked.get("augment"):
        options = asked["seed"], asked["epochs"]
        ranked, details = linear.classify(run, asked["layer"], dataset.train, train, test, *options)
        method = f"Linear, standard protocol: {asked['epochs']} epochs of fresh crops and flips"
        method += f" at rate {details['learning_rate']:g}"
    else:
        ranked, details = cached.classify(asked["protocol"], train, test, asked["seed"])
        name = "Linear SVM" if asked["protocol"] == "svm" else "Linear, quick protocol,"
        method = f"{name} on cached features, C = {details['c']:g}"
    method += ", mirror images averaged" * ("mirror" in asked) + ", whitened" * ("whiten" in asked)
    return ranked, test.labels, details | {"notes": notes}, method


def _bank(run: Run, dataset: Dataset) -> tuple[Split, labelled.Examples]:
    ids = layout.read_ids(run.path)
    split = dataset.train if dataset.train.ids == ids else dataset.train.select(ids)
    split.unreadable.update(layout.read_unreadable(run.path))
    labels = labelled.all_labels(split)
    other_data = dataset.source != run.settings.data.source and not dataset.folder
    if other_data or not len(labels) or labels.max() < 0:
        raise InputError(f"--bank needs the images that the run trained on, not {dataset.source}.")
    return split, labelled.Examples(devices.take_share(run.bank), labels)
