"""Says in plain words what the evidence shows of a run, and what to try next."""

import hashlib
import os
import shlex
from typing import Any

from instdisc_jax.report.evidence import OURS, UNTRAINED, Evidence
from instdisc_jax.runs.run import Run
from instdisc_jax.training import recipe
from instdisc_jax.training.train import SUGGESTED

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
    """By two standard errors."""
    ours, rival = scores[OURS], max(x for name, x in scores.items() if name != OURS)
    return ours > rival + 2 * (ours * (100 - ours) / count) ** 0.5


def _kind(run: Run, e: Evidence, viewed: int) -> str:
    accurate = bool(e.accuracy) and _beats(e.accuracy, e.labelled)
    alike = e.similarity > _MOST_SIMILAR or e.dimensions < _LEAST_DIMENSIONS
    early = e.moved is not None and run.step < _SETTLED_STEPS
    if e.moved is not None and e.moved < _LEAST_MOVED:
        return "untrained"
    if e.pictures < _LEAST_PICTURES:
        return "unknown"
    if accurate:
        return "good"
    if alike:
        return "untrained" if early else "collapsed"
    if e.accuracy.get(OURS, 0) >= _PERFECT:
        return "good"
    if not e.accuracy:
        if UNTRAINED not in e.agreement:
            return "unknown"
        agrees = e.agreement[OURS] >= _PERFECT or _beats(e.agreement, viewed)
        if agrees and not (e.losses and e.losses[1] > e.losses[0]):
            return "good"
    return "untrained" if early else "weak"


def _facts(e: Evidence) -> list[str]:
    def beside(scores: dict[str, float]) -> str:
        return "; ".join(f"{value:.1f}% with {name}" for name, value in scores.items()) + "."

    facts = []
    if e.accuracy:
        facts += [
            f"Of {e.labelled:,} pictures, the ten nearest vote for the right label in "
            + beside(e.accuracy)
        ]
    if e.agreement:
        facts += [
            f"An altered view finds its own picture among {e.pictures:,} in {beside(e.agreement)}"
        ]
    facts += [
        f"Two pictures' similarity is {e.similarity:.2f} on average, where 1 is collapse, and they "
        f"spread over {e.dimensions:.0f} dimensions."
    ]
    if e.losses:
        facts += ["The loss went from {:.3g} to {:.3g}.".format(*e.losses)]
    return facts


def _advice(run: Run, kind: str, source: str) -> list[tuple[str, str]]:
    """Words and a command each. A new run gets a directory of its own."""

    def train(name: str, *flags: str) -> str:
        tag = hashlib.sha256(ascii((str(run.path), source)).encode()).hexdigest()[:4]
        workdir = f"--workdir={run.path}-{name}-{tag}"
        return shlex.join(["instdisc", "train", source, workdir, *flags])

    if kind == "good" or not (source == "demo" or ":" in source or os.path.exists(source)):
        return []
    if kind == "unknown":
        return [("To measure accuracy, put some pictures in a subfolder for each class.", "")]
    advice = [("Start from a pretrained encoder:", train("pretrained", f"--init={SUGGESTED}"))]
    if not run.settings.data.source:
        return [("Adapt it to these pictures:", train("adapted", f"--init={run.path}"))]
    if kind == "collapsed":
        words = "Check that the pictures differ, and train again with the default settings:"
        return [(words, train("again")), *advice]
    if run.step < recipe.total_steps(run.settings, run.num_instances):
        return [("It has not finished: run its train command again to go on.", ""), *advice]
    return [("Train for longer:", train("longer", "--minutes=30")), *advice]


def of(run: Run, evidence: Evidence, viewed: int, source: str) -> dict[str, Any]:
    kind = _kind(run, evidence, viewed)
    headline = _HEADLINES[kind]
    if kind == "good" and not run.settings.data.source:
        headline = "This pretrained encoder suits these pictures."
    advice = _advice(run, kind, source)
    return {"kind": kind, "headline": headline, "facts": _facts(evidence), "advice": advice}
