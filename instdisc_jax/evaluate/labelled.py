"""Labelled splits for evaluation: their checks, their features, and seeded parts of them."""

import logging
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import once, voting
from instdisc_jax.runs.embedding import Embedder

log = logging.getLogger(__name__)

FLOAT32_BYTES = 2**30  # Features that would take more are kept in bfloat16.
_LEAST_HELD_OUT, _MOST_HELD_OUT = 1000, 10_000
_FOLDS = 5


class Examples(NamedTuple):
    values: Float[np.ndarray, "n F"]  # This host's share.
    labels: Int[np.ndarray, " N"]  # Every host's. -1 for padding, unreadable or unlabelled.

    def mapped(self) -> Shaped[Array, "P R F"]:
        """Returns the values on the devices. bfloat16 is held as its bits: `unpack` it."""
        half = self.values.dtype == jnp.bfloat16
        return devices.split(self.values.view(np.uint16) if half else self.values)


class Embedded(NamedTuple):
    """The examples of one split or of two, with their copies if those were looked for."""

    examples: list[Examples]
    originals: once.Originals | None = None  # Of one split.
    leaked: Bool[np.ndarray, " Q"] | None = None  # Of two: which have a copy in training.


def test_split(dataset: Dataset) -> Split:
    """Returns the evaluation split, or raises the reason why the data cannot be evaluated."""
    if not dataset.classes:
        raise InputError(
            f"{dataset.source} has no labels to evaluate with; give --data=FOLDER with "
            "train/CLASS/ and val/CLASS/ subfolders."
        )
    if dataset.test is None:
        raise InputError(
            f"{dataset.source} has no evaluation split; it needs train/ beside val/, valid/, "
            "validation/ or test/. Without one, plain `eval` leaves each picture out in turn."
        )
    for name, split in ("training", dataset.train), ("evaluation", dataset.test):
        if all(split.label(row) < 0 for row in range(len(split))):
            raise InputError(
                f"The {name} split of {dataset.source} has no labels; put each image in a "
                "subfolder named for its class."
            )
    return dataset.test


def review(
    dataset: Dataset, train: Int[np.ndarray, " N"], test: Int[np.ndarray, " Q"], trained_on: Split
) -> list[str]:
    """Refuses labels that can give no meaningful accuracy. Logs and returns any caveats."""
    known, asked = (set(np.unique(labels).tolist()) - {-1} for labels in (train, test))

    def names(labels: set[int]) -> str:
        return _abridged([dataset.classes[label] for label in sorted(labels)])

    if not known & asked:
        raise InputError(
            f"The splits have no class in common: training has {names(known) or 'none'}, and "
            f"evaluation {names(asked) or 'none'}. Name their subfolders alike."
        )
    if len(known) == 1:
        raise InputError(
            f"The training split has the one class {names(known)}, so every guess would be that. "
            "Put each image in a subfolder named for its class, directly below the split's."
        )
    notes = []
    if only := asked - known:
        count = np.isin(test, list(only)).sum()
        notes.append(f"Only the evaluation split has {names(only)}: {count} images count as wrong.")
    if only := known - asked:
        notes.append(f"Only the training split has {names(only)}: the accuracy does not cover it.")
    notes += _left_out("training images", trained_on, train)
    notes += _left_out("evaluation images", test_split(dataset), test)
    return _logged(notes)


def review_alone(
    dataset: Dataset, given: Int[np.ndarray, " N"], originals: once.Originals
) -> list[str]:
    """Does what `review` does, for one split whose images are classified by each other."""
    labels = once.labels(originals, given)
    counts = np.bincount(labels[labels >= 0])
    if np.count_nonzero(counts) < 2:
        raise InputError(f"{dataset.source} has no two labels to choose from.")
    notes = _left_out("images", dataset.train, given)
    if copies := np.count_nonzero(given >= 0) - counts.sum():
        notes.append(f"Each picture counts once. Copies left out: {copies}.")
    if outvoted := np.flatnonzero((given >= 0) & (given != labels[originals])).tolist():
        names = _abridged([dataset.train.ids[row] for row in outvoted])
        notes.append(f"Their copies have another label, which is used instead: {names}.")
    if single := [dataset.classes[label] for label in np.flatnonzero(counts == 1)]:
        notes.append(f"A class's only image counts as wrong: {_abridged(single)}.")
    return _logged(notes)


def _left_out(what: str, split: Split, labels: Int[np.ndarray, " N"]) -> list[str]:
    lost = np.flatnonzero(labels[: len(split)] < 0).tolist()
    reasons = {
        "have no class folder or label": [row for row in lost if split.label(row) < 0],
        "cannot be read": [row for row in lost if split.label(row) >= 0],
    }
    return [
        f"Left out {len(rows)} {what} that {reason}: {_abridged([split.ids[x] for x in rows])}."
        for reason, rows in reasons.items()
        if rows
    ]


def _logged(notes: list[str]) -> list[str]:
    for note in notes if devices.is_first_host() else []:
        log.warning("%s", note)
    return notes


def _abridged(names: list[str], most: int = 10) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def usable_k(k: int, labels: Int[np.ndarray, " N"]) -> tuple[int, str]:
    """Returns how many neighbours can vote, and that number in words."""
    count = int((labels >= 0).sum())
    return min(k, count), f"k = {k}" if k <= count else f"k = {count} (all; {k} was asked)"


def all_labels(split: Split) -> Int[np.ndarray, " N"]:
    """Returns the labels of all rows. Each host looks up its share."""
    return devices.from_all_hosts(split.labels(devices.host_share(len(split))))


def examples(embedder: Embedder, split: Split, layer: str = "embedding") -> Examples:
    values, valid = embedder.features(split, layer, FLOAT32_BYTES)
    valid = devices.from_all_hosts(valid)
    loading.require_most(split, valid)
    return Examples(values, np.where(valid, all_labels(split), -1))


def held_out(labels: Int[np.ndarray, " N"], seed: int) -> Bool[np.ndarray, " N"]:
    """Marks a tenth of each class, about 10,000 images at most; never a class's only image."""
    counts = np.bincount(labels[labels >= 0])
    share = min(0.1, _MOST_HELD_OUT / counts.sum())
    wanted = np.minimum(np.ceil(share * counts), counts - 1)
    return voting.place_in_class(labels, seed) < wanted[labels]


def folds(labels: Int[np.ndarray, " N"], seed: int) -> list[Bool[np.ndarray, " N"]]:
    """Returns parts to hold out in turn: a tenth of a large set, or fifths of a small one until
    they have 1,000 images or all.

    Each class is spread evenly over them, and a class's only image is in none.
    """
    counts = np.bincount(labels[labels >= 0])
    if counts.sum() >= 10 * _LEAST_HELD_OUT:
        parts = [held_out(labels, seed)]
    else:
        turns = (counts.cumsum()[labels] + voting.place_in_class(labels, seed)) % _FOLDS
        usable = (labels >= 0) & (counts[labels] > 1)
        needed = min(math.ceil(_FOLDS * _LEAST_HELD_OUT / counts.sum()), _FOLDS)
        parts = [usable & (turns == turn) for turn in range(needed)]
    return [part for part in parts if part.any()]


def balanced(labels: Int[np.ndarray, " N"], fraction: float, seed: int) -> Bool[np.ndarray, " N"]:
    """Marks that share of the labelled images, evenly over the classes; one each at least."""
    places, known = voting.place_in_class(labels, seed), labels[labels >= 0]
    return places <= np.sort(places)[max(round(fraction * len(known)), 1) - 1]
