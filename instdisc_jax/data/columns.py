"""What a table's columns hold, by their names, their values or Hugging Face's record of them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from instdisc_jax.data import decode, names
from instdisc_jax.errors import InputError

# Each in order of preference.
PATHS = ("path", "file_name", "filename", "file_path", "filepath", "image_path", "image", "file")
LABELS = ("label", "labels", "class", "class_name", "class_id", "category", "cls", "target")

_PROSE = frozenset(
    "alt caption captions comment comments description note notes prompt sentence text title "
    "transcription".split()
)
_MEASURES = frozenset(
    "bytes checksum date fold hash height md rank score sha size time timestamp url uuid weight "
    "width".split()
)
_BOOKKEEPING = re.compile(r"|split|action|source|id|idx|index|unnamed:_\d+|__index_level_\d+__")
_FEW_LABELS = 20  # Beyond so many, a column whose values hardly repeat holds ids or sentences.
_MOST_DISTINCT = 0.9
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")


def key(name: str) -> str:
    """Returns a column's name without its letter case, padding and spaces."""
    return name.strip(' "\xa0').lower().replace(" ", "_")


def index(source: object, columns: Sequence[str], wanted: str) -> int | None:
    """Returns the index of the column of that name, in any letter case."""
    found = [place for place, name in enumerate(columns) if key(name) == key(wanted)]
    if len(found) > 1:
        raise InputError(f"{source} has {len(found)} columns named {wanted}; keep one.")
    return found[0] if found else None


def is_category(value: Any) -> bool:
    """Returns whether a value can name a class: it is text, a whole number, or missing."""
    if isinstance(value, float):
        return value != value or value.is_integer()
    return value is None or isinstance(value, str | int)


def is_picture(value: Any) -> bool:
    """Returns whether a value is the name of a picture file."""
    stem, _, suffix = value.strip().rpartition(".") if isinstance(value, str) else ("", "", "")
    return bool(stem) and suffix.lower() in decode.READABLE


def is_prose(name: str) -> bool:
    return not _PROSE.isdisjoint(names.words(name))


def informative(columns: Iterable[str]) -> list[str]:
    """Returns the columns other than those of ids, splits and actions."""
    return [name for name in columns if not _BOOKKEEPING.fullmatch(key(name))]


def lone(others: Iterable[str]) -> str | None:
    """Returns the only column beside the pictures', unless its name rules out labels."""
    found = informative(others)
    if len(found) != 1 or key(found[0]) == "cluster" or is_prose(found[0]):
        return None
    return found[0] if _MEASURES.isdisjoint(names.words(found[0])) else None


def holds_splits(values: Iterable[Any]) -> bool:
    """Returns whether the values are train and other splits' names, and nothing else."""
    found = {names.SPLIT_WORDS.get(str(x).strip().lower()) for x in set(values) if x}
    return "train" in found and None not in found


def holds_labels(values: Sequence[Any]) -> bool:
    """Returns whether categories may be labels, and are not ids, splits, paths or measurements."""
    given = [x for x in values if x is not None and x != "" and x == x]
    if len(set(given)) > max(_FEW_LABELS, _MOST_DISTINCT * len(given)):
        return False
    texts = {x for x in values if isinstance(x, str)}
    measured = texts and all(_FRACTION.fullmatch(x) or x.isdecimal() or not x for x in texts)
    if measured and any(map(_FRACTION.fullmatch, texts)):
        return False
    return not holds_splits(values) and not any(map(is_picture, texts))


def features(metadata: Mapping[bytes, bytes] | None) -> dict[str, dict[str, Any]]:
    """Returns what Hugging Face has recorded of each column, given a Parquet file's metadata."""
    record = json.loads((metadata or {}).get(b"huggingface", b"{}"))
    found = (record.get("info") or {}).get("features") or {}
    return {name: x for name, x in found.items() if isinstance(x, dict)}


def class_names(metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """Returns the classes of each `ClassLabel` column. A struct's field `names` is none."""
    found = {name: x.get("names") for name, x in features(metadata).items()}
    return {
        name: x
        for name, x in found.items()
        if isinstance(x, list) and all(isinstance(item, str) for item in x)
    }


def by_name(values: Iterable[Any], classes: list[str]) -> list[Any]:
    """Returns a `ClassLabel` column with names for its numbers, and None for -1."""
    named: dict[Any, str | None] = {-1: None, **dict(enumerate(classes))}
    return [named.get(x, x) for x in values]
