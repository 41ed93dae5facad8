"""Accuracies, and their place in a run."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Int

from instdisc_jax.data import paths
from instdisc_jax.gallery import voting
from instdisc_jax.runs import layout

Result = dict[str, Any]


def accuracy(ranked: Int[np.ndarray, "Q 5"], labels: Int[np.ndarray, " Q"]) -> dict[str, Any]:
    """Returns top-1 and top-5 in percent, over the images whose label is not -1."""
    hits = (ranked == labels[:, None])[labels >= 0]
    top1, top5 = 100 * hits[:, 0].mean(), 100 * hits.any(axis=1).mean()
    return {"top1": float(top1), "top5": float(top5), "count": len(hits)}


def sweep(
    settings: Sequence[float], ranked: Int[np.ndarray, "Q S 5"], labels: Int[np.ndarray, " Q"]
) -> dict[float, float]:
    """Returns top-1 for each setting."""
    return {x: accuracy(ranked[:, i], labels)["top1"] for i, x in enumerate(settings)}


def best(top1: dict[float, float]) -> float:
    """Returns the setting with the highest accuracy; of several, the middle one."""
    tied = [x for x in sorted(top1) if top1[x] == max(top1.values())]
    return tied[len(tied) // 2]


def score(
    ranked: Int[np.ndarray, "Q 5"], labels: Int[np.ndarray, " Q"], classes: Sequence[str]
) -> Result:
    result = accuracy(ranked, labels)
    counts = np.bincount(labels[labels >= 0])
    right = np.bincount(labels[(ranked[:, 0] == labels) & (labels >= 0)], minlength=len(counts))
    per_class = {
        classes[c]: {"top1": float(100 * right[c] / counts[c]), "count": int(counts[c])}
        for c in np.flatnonzero(counts).tolist()
    }
    interval = voting.wilson(result["top1"] / 100, result["count"])
    return result | {"top1_interval": interval, "per_class": per_class}


def path_for(run: epath.Path, settings: dict[str, Any]) -> epath.Path:
    """Returns the result's file, which is the same for the same settings."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
    return run / "evaluations" / "{protocol}-{layer}-{step}-{}.json".format(digest, **settings)


def store(run: epath.Path, settings: dict[str, Any], result: Result) -> None:
    layout.write_json(path_for(run, settings), result)


def read(path: epath.Path) -> Result:
    """Returns a stored result; an empty one if it is missing or damaged."""
    return layout.read_derived(path, "method", "layer", "step", "top1", "top5", "count")


def read_all(run: epath.Path) -> list[Result]:
    found = (read(x) for x in paths.children(run / "evaluations") if x.suffix == ".json")
    return [result for result in found if result]


def describe(result: Result) -> str:
    low, high = result["top1_interval"]
    text = (
        f"{result['method']}; layer {result['layer']}, step {result['step']}: "
        f"top-1 {result['top1']:.2f}% (95% interval {low:.1f} to {high:.1f}), "
        f"top-5 {result['top5']:.2f}%, {result['count']} images"
    )
    if copied := result.get("copies_in_training"):
        text += f", of which {copied} have a copy in training"
    if scratch := result.get("scratch"):
        text += f"\nFrom scratch on the same labels: top-1 {scratch['top1']:.2f}%, "
        text += f"top-5 {scratch['top5']:.2f}%"
    return text
