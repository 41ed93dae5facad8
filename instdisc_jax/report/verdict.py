"""Says in plain words what the evidence shows of a run."""

from typing import Any

import numpy as np

from instdisc_jax.report.advice import advice
from instdisc_jax.report.evidence import GUESS, OURS, UNTRAINED, Evidence
from instdisc_jax.report.history import Curves
from instdisc_jax.runs.snapshot import Snapshot

_LEAST_PICTURES = 20
_SETTLED_STEPS = 40  # Before them, BatchNorm's statistics alone can make all embeddings alike.
_LEAST_MOVED = 0.01
_MOST_SIMILAR, _LEAST_DIMENSIONS = 0.95, 1.3
_PERFECT = 95  # Percent. Where a baseline has that too, there is nothing left to beat it by.

_HEADLINES = {
    "good": "Training worked: similar pictures lie near each other.",
    "untrained": "This encoder has hardly been trained: its neighbours mean little.",
    "collapsed": "The embeddings have collapsed: nearly all pictures get the same one.",
    "weak": "These embeddings are not clearly better than a baseline.",
    "unknown": "There is too little evidence here to judge these embeddings.",
}


def _beats(scores: dict[str, float], count: int) -> bool:
    """Returns whether our score exceeds every other by two standard errors."""
    ours, rival = scores[OURS], max(x for name, x in scores.items() if name != OURS)
    return ours > rival + 2 * (ours * (100 - ours) / count) ** 0.5


def _has_risen(losses: list[float]) -> bool:
    """Returns whether the last fifth of the losses lies above the first."""
    part = -(-len(losses) // 5)
    return len(losses) > 1 and bool(np.mean(losses[-part:]) > np.mean(losses[:part]))


def _kind(run: Snapshot, evidence: Evidence, losses: list[float]) -> str:
    accuracy, agreement, moved = evidence.accuracy, evidence.agreement, evidence.moved
    early = moved is not None and run.step < _SETTLED_STEPS
    if moved is not None and moved < _LEAST_MOVED:
        return "untrained"
    if evidence.pictures < _LEAST_PICTURES:
        return "unknown"
    if accuracy and _beats(accuracy, evidence.labelled):
        return "good"
    if evidence.similarity > _MOST_SIMILAR or evidence.dimensions < _LEAST_DIMENSIONS:
        return "untrained" if early else "collapsed"
    if accuracy and accuracy[OURS] >= _PERFECT > accuracy[GUESS]:
        return "good"
    if not accuracy:
        if UNTRAINED not in agreement:
            return "unknown"
        agrees = agreement[OURS] >= _PERFECT or _beats(agreement, evidence.viewed)
        if agrees and not _has_risen(losses):
            return "good"
    return "untrained" if early else "weak"


def _facts(evidence: Evidence, losses: list[float]) -> list[str]:
    def listed(scores: dict[str, float]) -> str:
        return "; ".join(f"{value:.1f}% with {name}" for name, value in scores.items())

    facts = []
    if evidence.accuracy:
        facts.append(
            f"Of {evidence.labelled:,} pictures, the nearest vote for the right label in "
            f"{listed(evidence.accuracy)}."
        )
    if evidence.agreement:
        facts.append(
            f"An altered view finds its own picture among {evidence.pictures:,} in "
            f"{listed(evidence.agreement)}."
        )
    facts.append(
        f"Two pictures' similarity is {evidence.similarity:.2f} on average, where 1 is collapse, "
        f"and they spread over {evidence.dimensions:.0f} dimensions."
    )
    if len(losses) > 1:
        facts.append(f"The loss went from {losses[0]:g} to {losses[-1]:g}.")
    return facts


def of(run: Snapshot, evidence: Evidence, curves: Curves, source: str) -> dict[str, Any]:
    """Returns the verdict's kind, headline, facts and advice."""
    # With a ramp, runs of format 2 logged a loss that rose although all was well.
    losses = [] if run.settings.loss.ramp else [loss for _, loss in curves.get("loss", [])]
    kind = _kind(run, evidence, losses)
    headline = _HEADLINES[kind]
    if kind == "good" and not (run.settings.data.source and run.step):
        headline = "This pretrained encoder suits these pictures."
    return {
        "kind": kind,
        "headline": headline,
        "facts": _facts(evidence, losses),
        "advice": advice(run, kind, source),
    }
