"""Reads a table of pictures with, if wanted, `label`, `split`, `action` and `cluster` columns.

The report's page reads a list by the same rules, in `report/page/rules.js`.
"""

import collections
import dataclasses
import enum
import logging
from collections.abc import Callable

from instdisc_jax.data import columns, listing, names, tables
from instdisc_jax.data import labels as labelling
from instdisc_jax.data.split import Dataset, Split, files
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)


class Action(enum.StrEnum):
    KEEP = "keep"
    REVIEW = "review"  # Kept until someone decides.
    REMOVE = "remove"  # Left out, as a copy of a picture that stays.
    DROP = "drop"  # Left out, whatever else stays.


ACTION_WORDS = {action.value: action for action in Action} | {"delete": Action.DROP}


def open_list(table: tables.Table, open_other: Callable[[str], Dataset]) -> Dataset:
    """Returns the pictures that `table` names: by `path`, or by `id` in the data set `source`."""
    if (paths := table.file_names()) is not None:
        dataset = _dataset(table, paths, lambda kept: files(table.path.parent, kept))
        return dataclasses.replace(dataset, folder=table.path.parent)
    sources, ids = table.column("source"), table.column("id")
    if not sources or not ids:
        found = list(table.columns)
        raise InputError(f"{table.path} has no column named path; its columns are {found}.")
    if len(set(sources)) > 1:
        raise InputError(f"{table.path} has several values in its column source; keep one.")
    pictures = open_other(str(sources[0])).whole()
    return _dataset(table, [tables.unguarded(str(x)) for x in ids], pictures.select)


def _dataset(table: tables.Table, ids: list[str], select: Callable[[list[str]], Split]) -> Dataset:
    given = table.labels()
    if given is None and len(columns.informative(table.columns)) > 1:
        log.info("%s has no column named label: %s.", table.path, names.abridged(table.columns))
    labels, splits = (labelling.texts(x or [""] * len(ids)) for x in (given, table.splits()))
    # A spreadsheet leaves this column alone, since the report writes it in brackets.
    earlier = [x[1:-1] if x.startswith("[") else "" for x in _texts(table, "spelling")]
    if any(earlier):
        labels = labelling.respelt(labels, earlier)
    labels = _spread_over_clusters(table, labels, _texts(table, "cluster"))
    actions = _with_heirs(table, ids, _actions(table))
    listed: dict[str, tuple[str, str, bool]] = {}
    for number, name, label, split, action in zip(
        table.rows, ids, labels, splits, actions, strict=True
    ):
        values = label, split, _is_left_out(action)
        if listed.setdefault(name, values) != values:
            raise InputError(f"{table.path} lists {name} again in row {number}, with other values.")
    kept = [name for name, (_, _, left_out) in listed.items() if not left_out]
    labels, splits = [listed[x][0] for x in kept], [listed[x][1] for x in kept]
    return listing.dataset(str(table.path), select(kept), labels, splits)


def _texts(table: tables.Table, name: str) -> list[str]:
    return labelling.texts(table.column(name) or [""] * len(table.rows))


def _is_left_out(action: Action) -> bool:
    return action in (Action.REMOVE, Action.DROP)


def _actions(table: tables.Table) -> list[Action]:
    """Returns each row's action. A word that is none keeps its picture."""
    words = dict(zip(table.rows, map(str.lower, _texts(table, "action")), strict=True))
    unknown = [number for number, word in words.items() if word and word not in ACTION_WORDS]
    # Without any of our words, the column is about something else, such as what people are doing.
    if unknown and not ACTION_WORDS.keys().isdisjoint(words.values()):
        log.warning(
            "%s has the action %r in row %d; use keep, review, remove or drop. "
            "%d such pictures are kept.",
            table.path,
            words[unknown[0]],
            unknown[0],
            len(unknown),
        )
    return [ACTION_WORDS.get(word, Action.KEEP) for word in words.values()]


def _originals(table: tables.Table) -> list[int | None]:
    """Returns the place of the row that each row is a copy of."""
    if table.column("copy_of") is not None:  # The report's list.
        places = {name: place for place, name in enumerate(_texts(table, "id")) if name}
        return [places.get(name) for name in _texts(table, "copy_of")]
    # In the list of `duplicates`, a group's original is the one that is no kind of copy.
    rows = list(zip(_texts(table, "group"), _texts(table, "kind"), strict=True))
    places = {group: place for place, (group, kind) in enumerate(rows) if group and not kind}
    return [places.get(group) if kind else None for group, kind in rows]


def _with_heirs(table: tables.Table, ids: list[str], actions: list[Action]) -> list[Action]:
    """Keeps the largest copy marked `remove`, where an original and all its copies are left out."""
    if Action.REMOVE not in actions:
        return actions
    actions = actions.copy()
    copies: dict[int, list[int]] = collections.defaultdict(list)
    for place, original in enumerate(_originals(table)):
        if original is None or original == place:
            continue
        if actions[place] in (Action.KEEP, Action.REMOVE):
            copies[original].append(place)
    sizes = [int(x) if x.isdecimal() else 0 for x in _texts(table, "bytes")]
    for original, places in copies.items():
        if all(_is_left_out(actions[place]) for place in (original, *places)):
            heir = min(places, key=lambda place: (-sizes[place], ids[place]))
            actions[heir] = Action.KEEP
            log.info("%s is kept in the place of %s.", ids[heir], ids[original])
    return actions


def _spread_over_clusters(table: tables.Table, labels: list[str], clusters: list[str]) -> list[str]:
    """Returns the labels, with each empty one replaced by the label in its row's cluster."""
    given: dict[str, set[str]] = collections.defaultdict(set)
    for label, cluster in zip(labels, clusters, strict=True):
        if label and cluster not in ("", "-1"):
            given[cluster].add(label)
    spread = []
    for number, label, cluster in zip(table.rows, labels, clusters, strict=True):
        if not label and len(given[cluster]) > 1:
            raise InputError(
                f"{table.path} gives cluster {cluster} the labels "
                f"{names.abridged(sorted(given[cluster]))}, "
                f"and none in row {number}; give the cluster one label, or label all its rows."
            )
        spread.append(label or next(iter(given[cluster]), ""))
    return spread
