"""Judges a run by the evidence, and claims no more than that has tested."""

import enum
from typing import NamedTuple

import numpy as np

from instdisc_jax.data import readings
from instdisc_jax.report import advice
from instdisc_jax.report.advice import Advice, Remedy
from instdisc_jax.report.evidence import Evidence, NotClasses, Percentages, Rival
from instdisc_jax.report.history import Curves, Metric
from instdisc_jax.runs.snapshot import Snapshot

LEAST_PICTURES = 20
_SETTLED_STEPS = 40  # Before them, BatchNorm's statistics alone can make all embeddings alike.
_LEAST_MOVED = 0.01
_MOST_SIMILAR, _LEAST_DIMENSIONS = 0.95, 1.3
_PERFECT = 95  # Percent. Where a baseline has that too, there is nothing left to beat it by.


class Kind(enum.Enum):
    GOOD = "good"  # Only labels can show this.
    UNTESTED = "untested"  # It has learned its training task, which is all that could be checked.
    UNKNOWN = "unknown"
    WEAK = "weak"
    UNTRAINED = "untrained"
    COLLAPSED = "collapsed"


class Verdict(NamedTuple):
    kind: Kind
    evidence: Evidence
    trained_here: bool  # Whether the run took its steps on these pictures.
    losses: list[float]  # Empty unless it did.
    advice: list[Advice]


def _exceeds(score: float, other: float, count: int) -> bool:
    """Returns whether one percentage exceeds the other by two standard errors."""
    return score > other + 2 * (score * (100 - score) / count) ** 0.5


def _best_rival(scores: Percentages) -> float:
    return max(score for rival, score in scores.items() if rival is not Rival.OURS)


def _wins(scores: Percentages, count: int) -> bool:
    return _exceeds(scores[Rival.OURS], _best_rival(scores), count)


def _is_perfect(scores: Percentages, count: int) -> bool:
    """Returns whether ours is nearly perfect, clearly no guess, and clearly behind no baseline."""
    ours, guess = scores[Rival.OURS], scores.get(Rival.GUESS, 0)
    behind = _exceeds(_best_rival(scores), ours, count)
    return ours >= _PERFECT and _exceeds(ours, guess, count) and not behind


def _has_risen(losses: list[float]) -> bool:
    """Returns whether the last fifth of the losses lies above the first."""
    part = -(-len(losses) // 5)
    return len(losses) > 1 and bool(np.mean(losses[-part:]) > np.mean(losses[:part]))


def _kind(run: Snapshot, evidence: Evidence, losses: list[float]) -> Kind:
    accuracy, agreement, moved = evidence.accuracy, evidence.agreement, evidence.moved
    early = moved is not None and run.step < _SETTLED_STEPS
    # Folders that are not told apart may be classes all the same, so their accuracy counts as poor.
    has_classes = bool(accuracy) and not evidence.not_classes
    if moved is not None and moved < _LEAST_MOVED:
        return Kind.UNTRAINED
    if evidence.pictures < LEAST_PICTURES:
        return Kind.UNKNOWN
    if has_classes and _wins(accuracy, evidence.labelled):
        return Kind.GOOD
    if evidence.similarity > _MOST_SIMILAR or evidence.dimensions < _LEAST_DIMENSIONS:
        return Kind.UNTRAINED if early else Kind.COLLAPSED
    if has_classes and _is_perfect(accuracy, evidence.labelled):
        return Kind.GOOD
    if not accuracy:
        if Rival.UNTRAINED not in agreement:
            return Kind.UNKNOWN
        agrees = _wins(agreement, evidence.viewed) or _is_perfect(agreement, evidence.viewed)
        if agrees and not _has_risen(losses):
            return Kind.UNTESTED
    return Kind.UNTRAINED if early else Kind.WEAK


def _advice(run: Snapshot, kind: Kind, evidence: Evidence, source: str) -> list[Advice]:
    if kind is Kind.GOOD or not advice.can_be_read(source):
        return []
    if kind in (Kind.UNKNOWN, Kind.UNTESTED):
        return [Advice(Remedy.LABEL)]
    found = advice.training(run, source, collapsed=kind is Kind.COLLAPSED)
    if evidence.not_classes is NotClasses.NOT_TOLD_APART:
        found.insert(0, advice.without_labels(run, source))
    return found


def of(run: Snapshot, evidence: Evidence, curves: Curves, source: str) -> Verdict:
    places = {readings.parse(x)[1] for x in (source, run.settings.data.source)}
    trained_here = bool(run.step) and len(places) == 1
    # With a ramp, runs of format 2 logged a loss that rose although all was well.
    counts = trained_here and not run.settings.loss.ramp
    losses = [loss for _, loss in curves.get(Metric.LOSS, [])] if counts else []
    kind = _kind(run, evidence, losses)
    return Verdict(kind, evidence, trained_here, losses, _advice(run, kind, evidence, source))
