"""Measures how good a run's embeddings are, on a sample of the gallery, beside baselines."""

import dataclasses
import enum
import re
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, Num

from instdisc_jax import devices
from instdisc_jax.data import bands
from instdisc_jax.data.split import Dataset, Numbered, Split
from instdisc_jax.evaluate import baselines, readout
from instdisc_jax.evaluate.monitor import dimensions
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.rows import sample
from instdisc_jax.report.history import Views
from instdisc_jax.report.views import augmented_views
from instdisc_jax.runs.embedding import Embedder, untrained
from instdisc_jax.runs.snapshot import Snapshot

_SAMPLED_PIXELS, _MOST_SAMPLED, _LEAST_SAMPLED = 2**23, 2000, 200
_VIEWED_PIXELS, _MOST_VIEWED = 2**21, 256
_EXAMPLES, _VIEWS = 5, 7  # Pictures whose views the page shows, and views of each.
_LEAST_LABELLED = 20
_LEAST_EXPLAINED = 0.25  # The share of a guess's errors that the neighbours must put right.
_MOST_GUESSED = 80  # Percent. Where one folder holds more, even true classes seldom beat a guess.
_YEAR = re.compile(r"(?<![^\W_])(19[5-9]\d|20[0-4]\d)([01]\d([0-3]\d)?)?(?![^\W_])")


class Rival(enum.Enum):
    OURS = enum.auto()
    UNTRAINED = enum.auto()
    PIXELS = enum.auto()
    GUESS = enum.auto()  # Of the commonest label.


class NotClasses(enum.Enum):
    """Why a folder's subfolders are taken for an album's years or events."""

    DATED = enum.auto()
    NOT_TOLD_APART = enum.auto()


Percentages = dict[Rival, float]


class Evidence(NamedTuple):
    pictures: int  # In the sample.
    similarity: float  # The mean over pairs.
    dimensions: float  # That the embeddings spread over.
    moved: float | None  # How far the weights are from their random start, relative to it.
    accuracy: Percentages  # Empty without labels, and for dated folders.
    labelled: int
    agreement: Percentages  # Of views whose nearest picture is the one they show.
    viewed: int
    not_classes: NotClasses | None = None


def why_not_classes(dataset: Dataset, accuracy: Percentages) -> NotClasses | None:
    if dataset.label_origin != "folders":
        return None
    if 2 * sum(bool(_YEAR.search(name)) for name in dataset.classes) > len(dataset.classes):
        return NotClasses.DATED
    if not accuracy or (guess := accuracy[Rival.GUESS]) > _MOST_GUESSED:
        return None
    best = max(score for rival, score in accuracy.items() if rival is not Rival.GUESS)
    # Among many classes, twice the guess is already far from chance.
    enough = min(guess + _LEAST_EXPLAINED * (100 - guess), 2 * guess)
    return None if best >= enough else NotClasses.NOT_TOLD_APART


def _agreement(
    embedder: Embedder, views: Num[np.ndarray, "m H W C"], points: Float[np.ndarray, "n D"]
) -> float:
    """Returns the percentage of views i whose nearest of the points is point i."""
    split = Split(Numbered("", len(views)), views.__getitem__)
    found = embedder.features(split).values[: len(views)]
    return float(100 * ((found @ points.T).argmax(1) == np.arange(len(views))).mean())


def _accuracies(run: Snapshot, pictures: Split, points: dict[Rival, np.ndarray]) -> Percentages:
    """Returns the kNN accuracy of each encoder's points and of the baselines."""
    labels, settings = pictures.labels(), run.settings
    known = labels[labels >= 0]
    if len(known) < _LEAST_LABELLED or not np.ptp(known):
        return {}
    data = settings.data
    pixels = baselines.pixels(pictures, data.image_size, data).values[: len(pictures)]
    return {
        name: baselines.left_out_accuracy(x, labels, settings.eval.k, settings.eval.temperature)
        for name, x in (points | {Rival.PIXELS: pixels}).items()
    } | {Rival.GUESS: float(100 * np.bincount(known).max() / len(known))}


def gather(
    run: Snapshot, gallery: Collection, rows: Int[np.ndarray, " n"]
) -> tuple[Evidence, Views]:
    """Returns the evidence from a sample of `rows`, and augmented views of a few of them."""
    settings, area = run.settings, run.settings.data.image_size**2
    most = np.clip(_SAMPLED_PIXELS // area, _LEAST_SAMPLED, _MOST_SAMPLED)
    # In a random order, so that the first few stand for all.
    rows = np.random.default_rng(0).permutation(rows[sample(len(rows), most)])
    pictures = gallery.pictures.subset(rows) if gallery.pictures else None

    points, embedders = {Rival.OURS: gallery.embeddings[rows]}, {Rival.OURS: run.encoder}
    moved = None
    if settings.data.source and not settings.init:
        start = untrained(settings)
        old, new = (
            np.concatenate(list(map(np.ravel, jax.tree.leaves(x)))) for x in (start[0], run.params)
        )
        moved = float(np.linalg.norm(new - old) / np.linalg.norm(old))
        if pictures:
            # A read-out helps an untrained encoder too, so it gets one if the run has one.
            alike = settings.replace({"model.readout": "readout" in run.stats})
            control = readout.embedder(alike, devices.replicate(start), pictures)
            embedders[Rival.UNTRAINED] = dataclasses.replace(
                control, framing=embedders[Rival.OURS].framing
            )
            points[Rival.UNTRAINED] = (
                embedders[Rival.UNTRAINED].features(pictures).values[: len(rows)]
            )

    viewed, agreement, examples = 0, {}, {}
    if pictures and settings.data.source and run.step:
        viewed = min(int(np.clip(_VIEWED_PIXELS // area, _EXAMPLES, _MOST_VIEWED)), len(rows))
        views = augmented_views(settings, pictures.subset(range(viewed)), _VIEWS)
        agreement = {
            name: _agreement(x, views[:, 0], points[name]) for name, x in embedders.items()
        }
        if shown := run.encoder.framing.shown:
            views = bands.as_rgb(views[:_EXAMPLES], shown)
        examples = dict(zip(rows[:_EXAMPLES].tolist(), views, strict=False))

    accuracy = _accuracies(run, pictures, points) if pictures else {}
    not_classes = why_not_classes(gallery.dataset, accuracy)
    ours = points[Rival.OURS].astype(np.float64)
    similarity = (np.square(ours.sum(0)).sum() - len(ours)) / max(len(ours) * (len(ours) - 1), 1)
    return Evidence(
        pictures=len(rows),
        similarity=float(similarity),
        dimensions=dimensions(ours),
        moved=moved,
        accuracy={} if not_classes is NotClasses.DATED else accuracy,
        labelled=int((pictures.labels() >= 0).sum()) if pictures else 0,
        agreement=agreement,
        viewed=viewed,
        not_classes=not_classes,
    ), examples
