"""How a run was trained: its curves, and some augmented views."""

import enum
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from instdisc_jax.runs import metrics
from instdisc_jax.runs.snapshot import Snapshot

_MOST_POINTS = 500


class Metric(enum.Enum):
    """Each value is the key in the run's log."""

    LOSS = "loss"
    BANK_ACCURACY = "bank_knn_top1"
    BANK_SIMILARITY = "bank_similarity"
    BANK_DIMENSIONS = "bank_dimensions"
    SAME_CLASS = "nearest_same_class"
    LEARNING_RATE = "learning_rate"
    SPEED = "images_per_second"


Curves = dict[Metric, list[tuple[float, float]]]  # Epochs and values.
Views = dict[int, UInt8[np.ndarray, "V S S 3"]]  # By the gallery's row.


class History(NamedTuple):
    curves: Curves
    views: Views


def curves(run: Snapshot) -> Curves:
    """Returns the metrics up to the run's step, rounded as the page and the verdict quote them."""
    records, found = [x for x in metrics.read(run.path) if x["step"] <= run.step], {}
    for metric in Metric:
        key = metric.value
        points = [(x["epoch"], float(f"{x[key]:.3g}")) for x in records if x.get(key) is not None]
        if points:
            chosen = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round()
            found[metric] = [points[int(n)] for n in chosen]
    return found
