"""Labels pictures by a fitted model or the paper's vote, and checks that against their labels."""

import collections
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from instdisc_jax.data.labels import number
from instdisc_jax.data.names import match_classes
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import copies, once, voting
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.rows import chosen
from instdisc_jax.jobs import fitted
from instdisc_jax.jobs.classifier import Model

log = logging.getLogger(__name__)

_NO_VALUE = "none", "nan", "nat", "<na>"  # How Python, NumPy and pandas print one.


class Examples(NamedTuple):
    gallery: Collection
    labels: Int[np.ndarray, " N"]  # -1 for none.
    classes: list[Any]


def _text(label: Any) -> str:
    """Returns a label from Python as a table would hold it, which is empty for none."""
    if isinstance(label, str):
        return label.strip()
    if isinstance(label, float | np.floating) and label.is_integer():
        return str(int(label))  # pandas turns whole numbers with gaps into floats.
    return "" if str(label).lower() in _NO_VALUE else str(label)


def labelled(gallery: Collection, given: Mapping[str, Any] | None = None) -> Examples:
    """Returns the gallery with its labels, or with those `given` by id."""
    if given is None:
        return Examples(gallery, gallery.labels(), gallery.dataset.classes)
    texts = {name: _text(label) for name, label in given.items()}
    _, numbers = number([set(texts.values()) - {""}])
    values = dict[int, Any]()  # Each class as it was first given, so that a number stays one.
    for name, text in texts.items():
        values.setdefault(numbers.get(text, -1), given[name])
    labels = np.array([numbers.get(texts.get(name, ""), -1) for name in gallery.ids])
    return Examples(gallery, labels, [values[n] for n in range(labels.max() + 1)])


def examples(gallery: Collection, given: Mapping[str, Any] | None = None) -> Examples:
    """Returns what `labelled` does, and requires two classes."""
    _, labels, classes = labelled(gallery, given)
    if given is not None and len(classes) < 2:
        raise InputError("with_labels was given no two labels to choose from.")
    require_two(gallery, labels)
    return Examples(gallery, labels, classes)


def require_two(gallery: Collection, labels: Int[np.ndarray, " N"]) -> None:
    if len(np.unique(labels[labels >= 0])) < 2:
        raise InputError(
            f"{gallery.dataset.source} has no two labels to choose from; give --gallery a folder "
            "with a subfolder for each class, or a CSV of path and label."
        )


def _actual(asked: Examples, classes: list[Any]) -> list[Any]:
    """Returns each picture's label or None, spelt as in `classes`. Empty if none is among them."""
    _, places = match_classes([set(map(_text, classes)), set(map(_text, asked.classes))])
    spelling = {places[_text(name)]: name for name in classes}
    own = [places[_text(name)] for name in asked.classes]
    if not any(place in spelling for place in own):  # Subfolders such as 2023/ and 2024/.
        return []
    names = [*map(spelling.get, own, asked.classes), None]
    return [names[label] for label in asked.labels.tolist()]


def by_vote(asked: Examples, known: Examples, k: int, temperature: float) -> list[dict[str, Any]]:
    """Returns rows of id, label, confidence and, if the pictures have labels, the `actual` one.

    A picture with a label is being tested, so neither it nor a copy votes for it.
    """
    found = copies.compared(asked.gallery, known.gallery)
    labels, actual = once.labels(found.known, known.labels), _actual(asked, known.classes)
    count = int((labels >= 0).sum())
    if count < 2:
        raise InputError("The labelled pictures are all copies of one; label others too.")
    log.info("The %d nearest of %d labelled pictures vote.", min(k, count), count)
    rows, places = once.distinct(found.asked)
    tested = bool(actual) & (once.labels(found.asked, asked.labels)[rows] >= 0)
    points, queries = known.gallery.embeddings, chosen(asked.gallery.embeddings, rows)
    left_out = np.where(tested, found.twins[rows], -1)
    vote = voting.elect(points, labels, queries, k, temperature, left_out)
    winners, shares = vote.ranked[places, 0].tolist(), vote.shares[places, 0].tolist()
    result = [
        {"id": name, "label": known.classes[label], "confidence": round(min(share, 1), 4)}
        for name, label, share in zip(asked.gallery.ids, winners, shares, strict=True)
    ]
    for row, label in zip(result, actual, strict=False):
        row["actual"] = label
    return result


def by_model(asked: Examples, model: Model, known: Collection | None) -> list[dict[str, Any]]:
    """Returns what `by_vote` does, with `familiar`. `known` has the model's examples, if at hand.

    A picture with a label is being tested, so if it is an example it gets its held-out prediction.
    """
    gallery, actual = asked.gallery, _actual(asked, model.classes)
    digests = gallery.digests
    if actual and known is not None:
        originals, _, twins = copies.compared(gallery, known)
        digests = np.where(twins >= 0, known.digests[known.originals[twins]], digests)
    else:
        originals = gallery.originals
    rows, places = once.distinct(originals)
    found = model.predict(gallery, rows)
    if actual:
        example = fitted.places(digests[rows], model.digests)
        tested = (example >= 0) & (once.labels(originals, asked.labels)[rows] >= 0)
        for column, held_out in zip(found, model.held_out, strict=True):
            column[tested] = held_out[example[tested]]
    result = [
        {"id": name, "label": model.classes[label], "confidence": round(x, 4), "familiar": familiar}
        for name, label, x, familiar in zip(
            gallery.ids, *(x[places].tolist() for x in found), strict=True
        )
    ]
    for row, label in zip(result, actual, strict=False):
        row["actual"] = label
    return result


def describe_accuracy(rows: Sequence[dict[str, Any]], originals: once.Originals) -> str:
    """Returns the accuracy, and each class's recall and confusions. Empty without actual labels."""
    classes = sorted({row.get("actual") for row in rows} - {None}, key=str)
    numbers = {name: index for index, name in enumerate(classes)}
    actual = once.labels(originals, np.array([numbers.get(row.get("actual"), -1) for row in rows]))
    given: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for row in np.flatnonzero(actual >= 0).tolist():
        given[str(classes[actual[row]])][rows[row]["label"]] += 1
    if not given:
        return ""
    count = sum(labels.total() for labels in given.values())
    right = sum(labels[name] for name, labels in given.items())
    width = max(len("Class"), *map(len, given))
    lines = [
        f"Accuracy {right / count:.2%} on {count} labelled pictures.",
        f"{'Class':<{width}}  Pictures  Recall  Taken for",
    ]
    for name, labels in sorted(given.items()):
        wrong = ", ".join(f"{x} ({n})" for x, n in labels.most_common() if x != name)
        recall = labels[name] / labels.total()
        lines.append(f"{name:<{width}}  {labels.total():8}  {recall:6.1%}  {wrong}".rstrip())
    return "\n".join(lines)
