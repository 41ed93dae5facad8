"""Builds a Dataset from images that each come with a label and a split."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from instdisc_jax.data import labels as labelling
from instdisc_jax.data import names
from instdisc_jax.data.split import Dataset, LabelOrigin, Numbered, Split
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)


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
    texts = [""] * len(images) if labels is None else labelling.texts(labels)
    members, ambiguity = _members(source, images.ids, splits)
    for row in members.get(names.UNLABELLED, ()):
        texts[row] = ""
    if unlabelled := members.pop(names.UNLABELLED, None):
        members["train"] = members.get("train", []) + unlabelled
    order = sorted(members, key=names.SPLITS.index)

    if "train" not in members and len(set(order) - {names.OTHER}) > 1:
        ambiguity = f"{source} has the splits {' and '.join(order)}, but no train."
    labels_by_split = [{texts[row] for row in members[name]} - {""} for name in order]
    if classes:
        try:
            numbers = labelling.among(classes, labels_by_split)
        except KeyError as error:
            raise InputError(
                f"{source} has the label {error.args[0]}, but {len(classes)} classes."
            ) from error
    elif origin == "table":
        classes, numbers = labelling.number(labels_by_split)
        if slip := labelling.slip(classes):
            ambiguity = f"{source} {slip}"
    else:
        classes, numbers = names.match_classes(labels_by_split)

    indices = [numbers.get(text, -1) for text in texts]
    images, result = dataclasses.replace(images, label=indices.__getitem__), {}
    for name in order:
        rows = members[name]
        if isinstance(images.ids, Numbered):
            split = images.view(Numbered(f"{name}/", len(rows)), rows)
        else:
            split = images.subset(sorted(rows, key=images.ids.__getitem__))
        result["train" if name == order[0] else name] = split
    origin = origin if classes else "none"
    return Dataset(source, result, classes, label_origin=origin, ambiguity=ambiguity)


def split_of(value: Any) -> str | None:
    """Returns the split that a table's value names."""
    spelling = labelling.text(value).lower()
    return spelling if spelling == names.OTHER else names.split_named(spelling)


def _members(
    source: str, ids: Sequence[str], splits: Sequence[Any] | None
) -> tuple[dict[str, list[int]], str]:
    """Returns the rows of each split, and any doubt about them.

    Rows that name no split that we know are in `other`, unless no rows would be left to train on.
    """
    by_spelling: dict[str, list[int]] = collections.defaultdict(list)
    for row, spelling in enumerate(labelling.texts(splits) if splits is not None else ()):
        by_spelling[spelling].append(row)
    known = {x: split for x in by_spelling if (split := split_of(x))}
    if not known:
        return {"train": list(range(len(ids)))}, ""
    if "train" not in known.values():
        known[""] = "train"
    members: dict[str, list[int]] = collections.defaultdict(list)
    for spelling, rows in by_spelling.items():
        members[known.get(spelling, names.OTHER)] += rows
    doubt = ""
    if unknown := [x for x in by_spelling if x not in known]:
        given = f"{source} gives {ids[by_spelling[unknown[0]][0]]} the split {unknown[0]!r}"
        if "train" in members:
            count = sum(len(by_spelling[x]) for x in unknown)
            log.warning("%s. %d such pictures are in no split.", given, count)
        else:
            doubt = f"{given}, and has no train; use one of {', '.join(names.SPLITS)}."
    return {split: sorted(rows) for split, rows in members.items()}, doubt
