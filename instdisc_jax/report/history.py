"""How a run was trained: its curves, some augmented views, and its settings."""

from typing import Any

import numpy as np
from jaxtyping import UInt8

from instdisc_jax.gallery import thumbnails
from instdisc_jax.runs import metrics
from instdisc_jax.runs.snapshot import Snapshot

Curves = dict[str, list[tuple[float, float]]]  # Epochs and values, by the metric's key.

_MOST_POINTS = 500
_VIEW_BYTES = 8000
_TITLES = {
    "loss": "Loss",
    "bank_knn_top1": "kNN accuracy against the bank, %",
    "bank_similarity": "Similarity of a bank row to its fresh embedding",
    "bank_dimensions": "Dimensions that the bank's rows spread over",
    "nearest_same_class": "Nearest negatives in the same class, %",
    "learning_rate": "Learning rate",
    "images_per_second": "Images per second",
}


def curves(run: Snapshot) -> Curves:
    """Returns the metrics up to the run's step, rounded as the page and the verdict quote them."""
    records, found = [x for x in metrics.read(run.path) if x["step"] <= run.step], {}
    for key in _TITLES:
        points = [(x["epoch"], float(f"{x[key]:.3g}")) for x in records if x.get(key) is not None]
        if points:
            chosen = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round()
            found[key] = [points[int(n)] for n in chosen]
    return found


def of(
    run: Snapshot, found: Curves, views: dict[int, UInt8[np.ndarray, "V S S 3"]]
) -> dict[str, Any] | None:
    """Returns what the Training view shows, or None for a run that took no training step."""
    if not run.settings.data.source or not run.step:
        return None
    return {
        "curves": [{"title": _TITLES[key], "points": points} for key, points in found.items()],
        "views": [
            [row, [thumbnails.data_url(view, _VIEW_BYTES) for view in some]]
            for row, some in views.items()
        ],
        "config": [[key, str(value)] for key, value in run.settings.flat().items()],
    }
