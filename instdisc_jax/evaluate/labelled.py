"""Labelled splits for evaluation: their checks, their features, and seeded parts of them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.runs.embedding import Embedder

FLOAT32_BYTES = 2**30  # Features that would take more are kept in bfloat16.
_MOST_HELD_OUT = 10_000


class Examples(NamedTuple):
    values: Float[np.ndarray, "n F"]  # This host's share.
    labels: Int[np.ndarray, "N"]  # Every host's. -1 for padding, unreadable or unlabelled.

    def mapped(self) -> Shaped[Array, "P R F"]:
        """The values on the devices. bfloat16 is held as its bits, as in the bank: `unpack` it."""
        half = self.values.dtype == jnp.bfloat16
        return devices.split(self.values.view(np.uint16) if half else self.values)


def test_split(dataset: Dataset) -> Split:
    """The evaluation split, or the reason why the data cannot be evaluated."""
    if not dataset.classes:
        raise InputError(
            f"{dataset.source} has no labels to evaluate with; give --data=FOLDER with "
            "train/CLASS/ and val/CLASS/ subfolders."
        )
    if dataset.test is None:
        raise InputError(
            f"{dataset.source} has no evaluation split; it needs train/ beside val/, valid/, "
            "validation/ or test/."
        )
    for name, split in ("training", dataset.train), ("evaluation", dataset.test):
        if all(split.label(row) < 0 for row in range(len(split))):
            raise InputError(
                f"The {name} split of {dataset.source} has no labels; put each image in a "
                "subfolder named for its class."
            )
    return dataset.test


def require_shared_class(train: Int[np.ndarray, "N"], test: Int[np.ndarray, "Q"]) -> None:
    if not np.isin(test[test >= 0], train).any():
        raise InputError("The splits have no class in common; name their subfolders alike.")


def all_labels(split: Split) -> Int[np.ndarray, "N"]:
    """Each host looks up its share."""
    return devices.from_all_hosts(split.labels(devices.host_share(len(split))))


def examples(embedder: Embedder, split: Split) -> Examples:
    values, valid = embedder(split, FLOAT32_BYTES)
    valid = devices.from_all_hosts(valid)
    loading.require_most(split, valid)
    return Examples(values, np.where(valid, all_labels(split), -1))


def renumbered(labels: Int[np.ndarray, "N"]) -> tuple[Int[np.ndarray, "K"], Int[np.ndarray, "N"]]:
    """The classes that occur, and each label's place among them, so no other is ever predicted."""
    classes = np.unique(labels[labels >= 0])
    return classes, np.where(labels >= 0, np.searchsorted(classes, labels), -1).astype(np.int32)


def _place_in_class(labels: Int[np.ndarray, "N"], seed: int) -> Int[np.ndarray, "N"]:
    """Each labelled image's place in a seeded order of its class."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    places = np.full(len(labels), len(labels))
    places[rows] = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return places


def held_out(labels: Int[np.ndarray, "N"], seed: int) -> Bool[np.ndarray, "N"]:
    """A tenth of each class, about 10,000 images at most; never a class's only image."""
    counts = np.bincount(labels[labels >= 0])
    share = min(0.1, _MOST_HELD_OUT / counts.sum())
    wanted = np.minimum(np.ceil(share * counts), counts - 1)
    return _place_in_class(labels, seed) < wanted[labels]


def balanced(labels: Int[np.ndarray, "N"], fraction: float, seed: int) -> Bool[np.ndarray, "N"]:
    """That share of the labelled images, as evenly over classes as can be; one each at least."""
    places, known = _place_in_class(labels, seed), labels[labels >= 0]
    return places <= np.sort(places)[max(round(fraction * len(known)), 1) - 1]
