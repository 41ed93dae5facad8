"""A data set from images that each come with a label and a split: what lists and shards share."""

import collections
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from instdisc_jax.data.classes import folded, match
from instdisc_jax.data.split import EVALUATION_SPLITS, Dataset, Numbered, Split
from instdisc_jax.errors import InputError

SPLITS = ("train", *EVALUATION_SPLITS)

_MOST_CLASSES = 10**6  # Larger numbers are taken for names.


def dataset(
    source: str,
    images: Split,
    labels: Sequence[Any] | None,
    splits: Sequence[Any] | None,
    classes: list[str] | None = None,
) -> Dataset:
    """Each split is sorted by id, as a folder's is; or keeps its order, if ids are `Numbered`."""
    if not len(images):
        raise InputError(f"{source} holds no pictures.")
    members = collections.defaultdict(list)
    for row in range(len(images)):
        members["train" if splits is None else _text(splits[row]).lower()].append(row)
    for name in members.keys() - set(SPLITS):
        raise InputError(
            f"{source} gives {images.ids[members[name][0]]} the split {name!r}; use one of "
            f"{', '.join(SPLITS)}."
        )
    if "train" not in members and len(members) > 1:
        raise InputError(f"{source} has the splits {' and '.join(members)}, but no train.")
    order = sorted(members, key=SPLITS.index)
    labels = [None] * len(images) if labels is None else labels
    numbers, found = _numbered(source, labels, [members[name] for name in order])
    if classes and max(numbers) >= len(classes):
        raise InputError(f"{source} has the label {max(numbers)}, but {len(classes)} classes.")
    images, result = Split(images.ids, images.read, numbers.__getitem__, images.stamp), {}
    for name in order:
        rows = members[name]
        if isinstance(images.ids, Numbered):
            split = images.view(Numbered(f"{name}/", len(rows)), rows)
        else:
            split = images.subset(sorted(rows, key=images.ids.__getitem__))
        result[name if len(members) > 1 else "train"] = split
    return Dataset(source, result, classes or found)


def _text(value: Any) -> str:
    """Tables hold a missing value as None or NaN, and then whole numbers as floats."""
    if value is None or value != value:
        return ""
    return unicodedata.normalize(
        "NFC", value.decode() if isinstance(value, bytes) else str(value)
    ).strip()


def _numbered(
    source: str, labels: Sequence[Any], splits: list[list[int]]
) -> tuple[list[int], list[str]]:
    """Each image's label, and the classes. Whole numbers stand for themselves, and -1 for none."""
    texts = [_text(label) for label in labels]
    whole = {text: text.removesuffix(".0") for text in set(texts) - {""}}
    if all(x == "-1" or x.isdecimal() and int(x) < _MOST_CLASSES for x in whole.values()):
        numbers = {text: int(x) for text, x in whole.items()}
        classes = [str(n) for n in range(max(numbers.values(), default=-1) + 1)]
    else:
        classes, numbers = match({texts[row] for row in rows} - {""} for rows in splits)
        spelt = dict[str, str]()
        for name in classes:  # In a typed list, two spellings within a split are likely a slip.
            if (other := spelt.setdefault(folded(name), name)) != name:
                raise InputError(f"{source} has the labels {other} and {name}; spell them alike.")
    return [numbers.get(text, -1) for text in texts], classes


def column(source: str, names: Sequence[str], wanted: str) -> int | None:
    """Its place among the names, in any letter case."""
    places = np.flatnonzero([name.strip().lower() == wanted for name in names]).tolist()
    if len(places) > 1:
        raise InputError(f"{source} has {len(places)} columns named {wanted}; keep one.")
    return places[0] if places else None
