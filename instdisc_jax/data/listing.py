"""Builds a Dataset from images that each come with a label and a split."""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Sequence
from typing import Any

from instdisc_jax.data import names
from instdisc_jax.data.split import Dataset, LabelOrigin, Numbered, Split
from instdisc_jax.errors import InputError

_MAX_CLASSES = 10**6  # Larger numbers are taken for names.
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none")  # Among numbers. Among names, a class.


def dataset(
    source: str,
    images: Split,
    labels: Sequence[Any] | None,
    splits: Sequence[Any] | None,
    classes: list[str] | None = None,
    origin: LabelOrigin = "table",
) -> Dataset:
    """Returns the images by split. Each split is sorted by id, unless the ids are `Numbered`.

    `classes` names the labels, if they are numbers. A lone split is the training split.
    """
    if not len(images):
        raise InputError(f"{source} holds no pictures.")
    texts = [""] * len(images) if labels is None else _texts(labels)
    members = _members(source, images.ids, splits)
    for row in members.get(names.UNLABELLED, ()):
        texts[row] = ""
    if unlabelled := members.pop(names.UNLABELLED, None):
        members["train"] = members.get("train", []) + unlabelled
    order = sorted(members, key=names.SPLITS.index)

    ambiguity = ""
    if "train" not in members and len(set(order) - {names.OTHER}) > 1:
        ambiguity = f"{source} has the splits {' and '.join(order)}, but no train."
    labels_by_split = [{texts[row] for row in members[name]} - {""} for name in order]
    if origin == "table":
        found, numbers = _number_labels(source, labels_by_split)
    else:
        found, numbers = names.match_classes(labels_by_split)
    if classes and len(found) > len(classes):
        raise InputError(f"{source} has the label {len(found) - 1}, but {len(classes)} classes.")

    indices = [numbers.get(text, -1) for text in texts]
    images, result = dataclasses.replace(images, label=indices.__getitem__), {}
    for name in order:
        rows = members[name]
        if isinstance(images.ids, Numbered):
            split = images.view(Numbered(f"{name}/", len(rows)), rows)
        else:
            split = images.subset(sorted(rows, key=images.ids.__getitem__))
        result["train" if name == order[0] else name] = split
    classes = classes or found
    origin = origin if classes else "none"
    return Dataset(source, result, classes, label_origin=origin, ambiguity=ambiguity)


def text(value: Any) -> str:
    """Returns a table's value as text. A missing one, which is None or NaN, is empty."""
    if value is None or value != value:
        return ""
    value = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", value).strip()  # macOS stores accents decomposed.


def _texts(values: Sequence[Any]) -> list[str]:
    return list(map(functools.lru_cache(maxsize=None, typed=True)(text), values))


def _members(source: str, ids: Sequence[str], splits: Sequence[Any] | None) -> dict[str, list[int]]:
    """Returns the rows of each split."""
    if splits is None:
        return {"train": list(range(len(ids)))}
    by_spelling: dict[Any, list[int]] = collections.defaultdict(list)
    members: dict[str, list[int]] = collections.defaultdict(list)
    for row, spelling in enumerate(_texts(splits)):
        by_spelling[spelling.lower()].append(row)
    for spelling, rows in by_spelling.items():
        split = spelling if spelling == names.OTHER else names.split_named(spelling)
        if split is None:
            raise InputError(
                f"{source} gives {ids[rows[0]]} the split {spelling!r}; use one of "
                f"{', '.join(names.SPLITS)}."
            )
        members[split] = sorted(members[split] + rows)
    return dict(members)


def _number_labels(source: str, splits: list[set[str]]) -> tuple[list[str], dict[str, int]]:
    """Returns the classes and each label's index. Whole numbers keep their value; -1 is none."""
    # A column of whole numbers with gaps is stored as floats.
    whole = {label: label.removesuffix(".0") for split in splits for label in split}
    whole |= {label: "-1" for label in whole if label.lower() in _MISSING}
    if all(x == "-1" or x.isdecimal() and int(x) < _MAX_CLASSES for x in whole.values()):
        numbers = {label: int(x) for label, x in whole.items()}
        return [str(n) for n in range(max(numbers.values(), default=-1) + 1)], numbers
    classes, numbers = names.match_classes(splits)
    spellings = dict[str, str]()
    for name in classes:  # In a typed list, two spellings within a split are likely a slip.
        if (other := spellings.setdefault(names.folded(name).rstrip("."), name)) != name:
            raise InputError(f"{source} has the labels {other} and {name}; spell them alike.")
    return classes, numbers
