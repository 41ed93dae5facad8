"""Fits a `classifier.Model` to the labelled pictures of a gallery."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax.data.names import abridged
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import once, voting
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.gallery.rows import Rows, sample
from instdisc_jax.jobs import choosing, conformal
from instdisc_jax.jobs.classifier import Features, Model, Voters, predictions
from instdisc_jax.jobs.ridge import PENALTIES, Ridge

log = logging.getLogger(__name__)

MOST_WITH_GRIDS = 10_000  # Labelled pictures. With more, only the embedding is used.
MOST_EXAMPLES = 50_000
_MOST_SCORES = 10**8  # Examples times classes.
_TRIED_SCORES, _LEAST_TRIED, _MOST_TRIED = 500_000, 1000, 5000  # Examples that choose.
_UNFAMILIAR = 0.01  # The share of pictures like the examples that may be called unfamiliar.


class Fit(NamedTuple):
    model: Model
    scores: Float[np.ndarray, "n K"]  # Of the examples, held out.


def examples(labels: Int[np.ndarray, " N"], most: int) -> Int[np.ndarray, " n"]:
    """Returns the labelled rows or, of too many, a sample that spares the small classes."""
    in_turns = np.lexsort((labels, voting.place_in_class(labels, seed=0)))
    return np.sort(in_turns[labels[in_turns] >= 0][:most])


def _summary(names: list[str], shares: Sequence[float], accuracy: Sequence[float]) -> str:
    order = [n for n in np.argsort(shares)[::-1] if shares[n] >= 0.005]
    text = "Chose " + "; ".join(f"{names[n]} ({shares[n]:.0%})" for n in order) + ". "
    if not accuracy:
        return text + "There are too few pictures to tell its accuracy."
    top1, low, high = accuracy
    return text + f"Expect {top1:.1f}% accuracy (95% interval {low:.1f} to {high:.1f})."


def fit(
    gallery: Collection,
    given: Int[np.ndarray, " N"],
    classes: list[Any],
    grids: list[str],
    most_k: int,
    temperature: float,
) -> Model:
    """`given` holds each row's place in `classes`, or -1. A picture's copies count as one."""
    counted = once.labels(gallery.originals, given)
    present, labels = voting.renumbered(counted[rows := examples(counted, MOST_EXAMPLES)])
    classes, sizes = [classes[n] for n in present], np.bincount(labels)
    if len(classes) < 2:
        raise InputError("The labelled pictures are all copies of one; label others too.")
    if single := [str(classes[n]) for n in np.flatnonzero(sizes == 1)]:
        log.warning("One picture is too few to learn a class well: %s.", abridged(single))

    gallery.require(grids, rows)
    columns = {grid: gallery.column(grid, rows) for grid in grids}
    alike = (len(rows) / len(sizes) / sizes)[labels]  # So that rare classes are not given up.
    model = to_features(gallery.embeddings[rows], columns, labels, alike, most_k, temperature).model
    return dataclasses.replace(model, classes=classes, digests=gallery.digests[rows])


def to_features(
    embeddings: Float[np.ndarray, "n D"],
    grids: Mapping[str, Rows],
    labels: Int[np.ndarray, " n"],
    weights: Float[np.ndarray, " n"],
    most_k: int,
    temperature: float,
) -> Fit:
    """Every label from 0 to K - 1 occurs, and those are the model's classes."""
    count, sizes = len(labels), np.bincount(labels)
    if count * len(sizes) > _MOST_SCORES:
        raise InputError(f"{len(sizes):,} classes are too many to fit to {count:,} pictures.")
    k = min(voting.default_k(count, most_k), count - 1)
    voters = Voters(embeddings, labels, weights.astype(np.float32), k, temperature)
    every, weights = np.arange(count), voters.weights
    _, *asked = zip(*voters.ask(voters.embeddings, every), strict=True)
    votes, distance = map(np.concatenate, asked)
    ridges = {Features(EMBEDDING): Ridge(voters.embeddings, labels, weights)}
    for grid, column in grids.items():
        values = np.asarray(column)
        for features in Features(grid, averaged=True), Features(grid):
            ridges[features] = Ridge(features.of(values), labels, weights)

    tried = sample(count, int(np.clip(_TRIED_SCORES / len(sizes), _LEAST_TRIED, _MOST_TRIED)))
    scores = [np.stack([x.held_out(p, tried) for p in PENALTIES]) for x in ridges.values()]
    scores.insert(1, votes[None, tried])
    trial = choosing.Trial(scores, labels[tried], weights[tried], cheap=2)
    judged = sizes[labels[tried]] > 1  # Held out, a class's only picture is always wrong.
    (settings, scales), shares = trial.choose(judged)
    right = trial.right(judged)

    layers, held_out = {}, np.float32(scales[1]) * votes
    linear = zip(
        ridges.items(), PENALTIES[np.delete(settings, 1)], np.delete(scales, 1), strict=True
    )
    for (features, ridge), penalty, scale in linear:
        if scale > 0:
            layers[features] = ridge.layer(penalty, float(scale))
            held_out += scale * ridge.held_out(penalty, every)
    names = [f"a linear layer on {features}" for features in ridges]
    names.insert(1, f"the vote of the {k} nearest")
    accuracy = [100 * right.mean(), *voting.wilson(right.mean(), len(right))] if len(right) else []
    reach = max(conformal.threshold(distance, _UNFAMILIAR + 1 / count), 1e-3)
    model = Model(
        classes=list(range(len(sizes))),
        summary=_summary(names, shares.tolist(), accuracy),
        accuracy=accuracy,
        layers=layers,
        voters=voters,
        vote_weight=float(scales[1]),
        reach=reach,
        grids=list(grids),
        digests=np.zeros(count, np.uint64),
        held_out=predictions(held_out, distance, reach),
    )
    return Fit(model, held_out)
