"""Reads a table of pictures with, if wanted, `label`, `split`, `action` and `cluster` columns."""

import collections
import dataclasses
import logging
from collections.abc import Callable

from instdisc_jax.data import columns, listing, names, tables
from instdisc_jax.data import labels as labelling
from instdisc_jax.data.split import Dataset, Split, files
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)

_LEFT_OUT = ("remove", "drop")  # In the column `action`.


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
    labels, splits, actions, clusters = (
        [labelling.text(cell) for cell in column or [""] * len(ids)]
        for column in (given, table.splits(), table.column("action"), table.column("cluster"))
    )
    labels = _spread_over_clusters(table, labels, clusters)
    listed: dict[str, tuple[str, str, bool]] = {}
    for number, name, label, split, action in zip(
        table.rows, ids, labels, splits, actions, strict=True
    ):
        values = label, split, action.lower() in _LEFT_OUT
        if listed.setdefault(name, values) != values:
            raise InputError(f"{table.path} lists {name} again in row {number}, with other values.")
    kept = [name for name, (_, _, left_out) in listed.items() if not left_out]
    labels, splits = [listed[x][0] for x in kept], [listed[x][1] for x in kept]
    return listing.dataset(str(table.path), select(kept), labels, splits)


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
