"""Labels pictures by the vote of labelled ones, and scores that against any labels they have."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from instdisc_jax.data.names import match_classes
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import knn
from instdisc_jax.gallery import store
from instdisc_jax.gallery.store import Gallery


class Examples(NamedTuple):
    gallery: Gallery
    labels: Int[np.ndarray, " N"]  # -1 for none.
    classes: list[Any]


def examples(gallery: Gallery, given: Mapping[str, Any] | None = None) -> Examples:
    """Returns the gallery with its labels, or with those `given` by id. Needs two classes."""
    if given is None:
        labels, classes = gallery.labels(), gallery.dataset.classes if gallery.dataset else []
    else:
        numbers = {label: n for n, label in enumerate(dict.fromkeys(given.values()))}
        labels = np.array([numbers[given[x]] if x in given else -1 for x in gallery.ids])
        classes = list(numbers)
    if len(np.unique(labels[labels >= 0])) < 2:
        raise InputError(
            f"{gallery.dataset.source if gallery.dataset else 'The gallery'} has no two labels to "
            "choose from; give --gallery a folder with a subfolder for each class, or a CSV of "
            "path and label."
        )
    return Examples(gallery, labels, classes)


def _actual(asked: Gallery, classes: list[Any]) -> list[Any]:
    """Returns each picture's label or None, spelt as in `classes`. Empty if none is among them."""
    own = asked.dataset.classes if asked.dataset else []
    _, places = match_classes([set(map(str, classes)), set(own)])
    spelling = {places[str(name)]: name for name in classes}
    if not any(places[name] in spelling for name in own):  # Subfolders such as 2023/ and 2024/.
        return []
    names = [spelling.get(places[name], name) for name in own] + [None]
    return [names[label] for label in asked.labels().tolist()]


def classify(asked: Gallery, known: Examples, k: int, temperature: float) -> list[dict[str, Any]]:
    """Returns rows of id, label, confidence and, if the pictures have labels, the `actual` one.

    A picture with a label is being tested, so it does not vote for itself.
    """
    actual, left_out = _actual(asked, known.classes), None
    if actual and known.gallery.dataset:
        rows = {name: row for row, name in enumerate(store.names(known.gallery).absolute())}
        pairs = zip(store.names(asked).absolute(), actual, strict=True)
        left_out = np.array([-1 if label is None else rows.get(name, -1) for name, label in pairs])
    points = known.gallery.embeddings
    vote = knn.elect(points, known.labels, asked.embeddings, k, temperature, left_out)
    winners, shares = vote.ranked[:, 0].tolist(), vote.shares[:, 0].tolist()
    result = [
        {"id": name, "label": known.classes[label], "confidence": round(min(share, 1), 4)}
        for name, label, share in zip(asked.ids, winners, shares, strict=True)
    ]
    for row, label in zip(result, actual, strict=False):
        row["actual"] = label
    return result


def describe_accuracy(rows: Sequence[dict[str, Any]]) -> str:
    """Returns the accuracy, and each class's recall and confusions. Empty without actual labels."""
    given: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for row in rows:
        if row.get("actual") is not None:
            given[row["actual"]][row["label"]] += 1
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
