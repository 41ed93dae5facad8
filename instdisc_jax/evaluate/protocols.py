"""Evaluates a run by one of the protocols, and keeps the result in the run."""

import dataclasses
import logging
import math
import os
from typing import Any

import numpy as np

from instdisc_jax import devices
from instdisc_jax.data import loose, paths
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import (
    cached,
    features,
    finetune,
    knn,
    labelled,
    linear,
    results,
    whitening,
)
from instdisc_jax.gallery import once, voting
from instdisc_jax.gallery.rows import chosen
from instdisc_jax.runs import hosts, layout
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.runs.snapshot import Snapshot

log = logging.getLogger(__name__)

PROTOCOLS = "knn", "svm", "linear", "finetune"
_VARIANTS = {"whole": "whole pictures", "mirror": "mirror images averaged", "whiten": "whitened"}

Outcome = tuple[np.ndarray, np.ndarray, dict[str, Any], str]  # Ranking, labels, details, method.


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `instdisc eval`. What is None takes the protocol's default."""

    protocol: str = "knn"
    data: Any = None  # A source, or images from Python.
    layer: str | None = None
    k: int | None = None
    bank: bool | None = None
    augment: bool | None = None
    label_fraction: float | None = None
    epochs: int | None = None
    seed: int | None = None
    mirror: bool | None = None
    whiten: bool | None = None
    whole: bool | None = None
    learning_rate: float | None = None
    skip_control: bool | None = None
    out: str | os.PathLike[str] | None = None


def _source(data: Any) -> str | None:
    if data is None:
        return None
    return os.fspath(data) if loose.is_source(data) else loose.SOURCE


def _dataset(run: Snapshot, data: Any) -> Dataset:
    if data is None:
        return run.store.open(run.store.successor(run.settings.data.source), strict=True)
    if loose.is_source(data):
        return run.store.open(os.fspath(data), strict=True)
    return loose.open_pictures(data).with_white(run.settings.data.white_level)


def settings_of(run: Snapshot, request: Request) -> dict[str, Any]:
    """Returns all that the result depends on. Refuses flags that the protocol would ignore."""
    protocol, settings = request.protocol, run.settings.eval
    if protocol not in PROTOCOLS:
        raise InputError(f"--protocol={protocol} must be one of {', '.join(PROTOCOLS)}.")
    defaults: dict[str, Any] = {"data": run.settings.data.source, "layer": "pooled", "seed": 0}
    if protocol == "knn":
        defaults = {"data": defaults["data"], "layer": "embedding", "bank": False}
        if request.bank or request.k is not None:  # Else it depends on the number of labels.
            defaults["k"] = settings.k
    elif protocol == "linear":
        defaults |= {"augment": False} | ({"epochs": linear.EPOCHS} if request.augment else {})
    elif protocol == "finetune":
        defaults |= {"label_fraction": 0.1, "epochs": finetune.EPOCHS}
    flags = vars(request) | {"data": _source(request.data)}
    given = {name: x for name, x in flags.items() if x is not None and x is not False}
    allowed = {"protocol", *defaults}
    if protocol != "finetune" and not request.augment and not request.bank:
        allowed |= {"mirror", "whiten", "whole"}
    if protocol == "finetune":
        allowed |= {"learning_rate", "skip_control", "out"}
    if unused := given.keys() - allowed:
        raise InputError(
            f"--{min(unused).replace('_', '-')} does not apply to this --protocol={protocol}."
        )
    asked: dict[str, Any] = defaults | given | {"step": run.step}

    for name, least in ("k", 1), ("epochs", 1), ("seed", 0):
        if not least <= asked.get(name, 1) < 2**31:
            raise InputError(f"--{name}={asked[name]} must be {least} or more.")
    if not 0 < asked.get("label_fraction", 1) <= 1:
        raise InputError(f"--label-fraction={asked['label_fraction']} must be above 0, at most 1.")
    if not 0 < asked.get("learning_rate", 1) < math.inf:
        raise InputError(f"--learning-rate={asked['learning_rate']} must be above 0.")
    if "out" in asked:
        asked["out"] = str(out := paths.locate(asked["out"]))
        if out.exists() and (not out.is_dir() or paths.children(out)):
            raise InputError(f"--out={out} exists; choose a new folder for the run.")
    if (asked.get("bank") or protocol == "finetune") and asked["layer"] != defaults["layer"]:
        raise InputError(f"--layer={asked['layer']} does not apply; this uses {defaults['layer']}.")
    if not asked["data"]:
        raise InputError(f"{run.path} holds imported weights and no images; give --data=SOURCE.")
    return asked | ({"temperature": settings.temperature} if protocol == "knn" else {})


def evaluate(run: Snapshot, request: Request) -> results.Result:
    with hosts.together():
        asked = settings_of(run, request)
        dataset = _dataset(run, request.data)
        opens_pictures = asked["protocol"] == "finetune" or request.augment or request.bank
        if dataset.away and (opens_pictures or not dataset.classes):
            raise InputError(f"The pictures of {dataset.source} are gone; name them with --data.")
        one_split = dataset.classes and dataset.test is None
        leaves_one_out = one_split and asked["protocol"] == "knn" and not asked["bank"]
        if not leaves_one_out:
            labelled.test_split(dataset)
    hosts.require_same({f"--{name}": x for name, x in asked.items() if name != "data"})
    hosts.require_same_setup(run.settings, dataset)
    asked["data"] = dataset.source
    if asked["protocol"] == "finetune":
        options = asked["label_fraction"], asked["seed"], asked["epochs"]
        rate, out = asked.get("learning_rate", finetune.RATE), asked.get("out")
        more = rate, "skip_control" not in asked, paths.locate(out) if out else None
        ranked, labels, details = finetune.classify(run, dataset, *options, *more)
        splits = [dataset.train, labelled.test_split(dataset)]
        details |= _leaks(features.embedded(run, dataset, splits, run.embedder(), "embedding"))
        method = f"Fine-tuned on {details['labels_used']} labels for {asked['epochs']} epochs"
        method += f" at rate {rate:g}" if "learning_rate" in asked else ""
    elif leaves_one_out:
        ranked, labels, details, method = _leave_one_out(run, dataset, asked)
    else:
        ranked, labels, details, method = _frozen(run, dataset, asked)
    for flag, words in _VARIANTS.items():
        if flag in asked:
            method += f", {words}"
    result = asked | {"method": method} | details | results.score(ranked, labels, dataset.classes)
    try:
        if devices.is_first_host():
            results.store(run.path, asked, result)
    except Exception as error:  # A read-only run, or a bucket that fails, must not lose it.
        log.warning("Cannot keep the result in %s: %s.", run.path, error)
    return result


def _embedder(run: Snapshot, asked: dict[str, Any], whole: bool) -> Embedder:
    return dataclasses.replace(run.embedder(whole), mirror="mirror" in asked)


def _leaks(embedded: labelled.Embedded) -> dict[str, int]:
    """Returns how many of the evaluation images that count have a copy in training, if known."""
    if embedded.leaked is None:
        return {}
    return {"copies_in_training": int(embedded.leaked[embedded.examples[1].labels >= 0].sum())}


def _voters(run: Snapshot, asked: dict[str, Any], labels: np.ndarray) -> int:
    return asked.get("k") or voting.default_k(int((labels >= 0).sum()), run.settings.eval.k)


def _leave_one_out(run: Snapshot, dataset: Dataset, asked: dict[str, Any]) -> Outcome:
    """Classifies each whole picture of the only split by the others, as `classify` does."""
    (examples,), originals, _ = features.embedded(
        run, dataset, [dataset.train], _embedder(run, asked, True), asked["layer"]
    )
    originals = np.arange(len(examples.labels)) if originals is None else originals
    notes = labelled.review_alone(dataset, examples.labels, originals)
    examples = examples._replace(labels=once.labels(originals, examples.labels))
    if "whiten" in asked:
        examples, _ = whitening.whitened(examples, examples)
    rows = np.flatnonzero(examples.labels >= 0)
    points, labels = chosen(devices.from_all_hosts(examples.values), rows), examples.labels[rows]
    k = min(_voters(run, asked, labels), len(rows) - 1)
    ranked = voting.leave_one_out(points, labels, k, asked["temperature"])
    return ranked, labels, {"k": k, "notes": notes}, f"kNN, leaving each picture out, k = {k}"


def _frozen(run: Snapshot, dataset: Dataset, asked: dict[str, Any]) -> Outcome:
    embedder, split, leaks = _embedder(run, asked, "whole" in asked), dataset.train, {}
    if asked.get("bank"):
        split, train = _bank(run, dataset)
        test = labelled.examples(embedder, labelled.test_split(dataset), "head")  # It wrote them.
    else:
        embedded = features.embedded(
            run, dataset, [split, labelled.test_split(dataset)], embedder, asked["layer"]
        )
        (train, test), leaks = embedded.examples, _leaks(embedded)
        del embedded  # Whitening replaces the features, which may be large.
    notes = labelled.review(dataset, train.labels, test.labels, split)
    if "whiten" in asked:
        train, test = whitening.whitened(train, test)
    if asked["protocol"] == "knn":
        shards, queries = train.mapped(), devices.from_all_hosts(test.values)
        k, words = labelled.usable_k(_voters(run, asked, train.labels), train.labels)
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
    return ranked, test.labels, details | leaks | {"notes": notes}, method


def _bank(run: Snapshot, dataset: Dataset) -> tuple[Split, labelled.Examples]:
    """Returns the images that the run trained on, and their rows of the bank with their labels."""
    split = dataset.with_ids(layout.read_ids(run.path), layout.read_manifest(run.path).fingerprint)
    if split:
        split.unreadable.update(layout.read_unreadable(run.path))
    if not split or (labels := labelled.all_labels(split)).max() < 0:
        raise InputError(f"--bank needs the images that the run trained on, not {dataset.source}.")
    return split, labelled.Examples(devices.take_share(run.bank), labels)
