"""Turns the labels of a table into classes. A label is text, even where it looks like a number."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from instdisc_jax.data import names

_NUMBER = re.compile(r"-?[0-9]{1,100}(\.0)?")  # Whole numbers with gaps are saved as floats.
MISSING = ("na", "n/a", "#n/a", "nan", "null", "none")  # Among numbers. Among names, a class.
_MINUS_ONE = {"-1", "-1.0"}


def text(value: Any) -> str:
    """Returns a value as text. A missing one, which is None, NaN or NA, is empty."""
    if value is None or type(value).__name__ == "NAType" or value != value:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)  # Whole numbers with gaps are stored as floats.
    value = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", value).strip()  # macOS stores accents decomposed.


def texts(values: Sequence[Any]) -> list[str]:
    return list(map(functools.lru_cache(maxsize=None, typed=True)(text), values))


def number(splits: list[set[str]]) -> tuple[list[str], dict[str, int]]:
    """Returns the classes of these splits' labels, and each label's index. Some may mean none.

    Whole numbers are in the order of their values, so that 0 to N - 1 are their own indices.
    """
    labels = set[str]().union(*splits)
    present = {x for x in labels if x.lower() not in MISSING}
    numeric = all(map(_NUMBER.fullmatch, present))
    labels = present if numeric else labels
    others = labels - _MINUS_ONE
    signed = numeric and any(x.startswith("-") for x in others)
    if len({x.removesuffix(".0") for x in others}) != 1 and not signed:
        labels = others
    if not numeric:
        return names.match_classes(split & labels for split in splits)

    def class_of(label: str) -> str:
        whole = label.removesuffix(".0")  # Another split's table may have had no gaps.
        apart = any(label in split and whole in split for split in splits)
        return whole if whole in labels and not apart else label

    classes = sorted(set(map(class_of, labels)), key=lambda x: (int(x.removesuffix(".0")), x))
    indices = {name: index for index, name in enumerate(classes)}
    return classes, {label: indices[class_of(label)] for label in labels}


def slip(classes: list[str]) -> str:
    """Returns a message if two classes are probably one that was typed in two ways."""
    spellings = dict[str, str]()
    for name in classes:
        key = name.removesuffix(".0") if _NUMBER.fullmatch(name) else names.folded(name).rstrip(".")
        if (other := spellings.setdefault(key, name)) != name:
            return f"has the labels {other} and {name}; spell them alike."
    return ""


def _spelling_key(label: str) -> str:
    """Returns what the label has in common with the forms that a typist or spreadsheet gives it."""
    if _NUMBER.fullmatch(label):
        return str(int(label.removesuffix(".0")))
    return names.folded(label).rstrip(".")


def respelt(labels: Sequence[str], earlier: Sequence[str]) -> list[str]:
    """Returns the labels of an edited list, spelt as they were before: `7` is `007` again.

    `earlier` holds each row's label before the editing. A new label keeps its first spelling.
    """
    known, by_key = set(earlier), dict[str, str]()
    for label in dict.fromkeys([*earlier, *labels]):
        by_key.setdefault(_spelling_key(label), label)

    @functools.cache
    def spelt(label: str, own: str) -> str:
        if _spelling_key(label) == _spelling_key(own):
            return own
        return label if label in known else by_key[_spelling_key(label)]

    return list(map(spelt, labels, earlier))


def among(classes: list[str], splits: list[set[str]]) -> dict[str, int]:
    """Returns each label's index in `classes`, which it gives by number or by name.

    Raises KeyError for a label that is neither, nor -1.
    """
    indices = {name: index for index, name in enumerate(classes)}
    indices |= {str(index): index for index in range(-1, len(classes))}
    return {label: indices[label] for split in splits for label in sorted(split)}
