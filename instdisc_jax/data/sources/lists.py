"""A CSV or Parquet list of pictures: a column `path` and, if wanted, `label` and `split`."""

import csv
import dataclasses
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from instdisc_jax.data import listing
from instdisc_jax.data.sources.folder import files
from instdisc_jax.data.split import Dataset
from instdisc_jax.errors import InputError


def open_csv(path: Path) -> Dataset:
    """The separator is the one that gives the header a column `path`."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not in UTF-8; save it as "CSV UTF-8".') from error
    header = next((line for line in lines if line.strip(',;"\t ')), "")
    has_path = (x for x in ",;\t" if "path" in (c.strip(' "').lower() for c in header.split(x)))
    reader = csv.reader(lines, delimiter=next(has_path, ","), skipinitialspace=True, strict=True)
    try:
        rows = {reader.line_num: row for row in reader if "".join(row).strip()}  # noqa: B035
    except csv.Error as error:
        raise InputError(f"{path} cannot be read at line {reader.line_num}: {error}.") from error
    names = rows.pop(min(rows)) if rows else []
    for number, row in rows.items():
        if any(cell.strip() for cell in row[len(names) :]):
            raise InputError(f"{path} has more cells in line {number} than columns; add quotes.")
        row += [""] * (len(names) - len(row))
    return open_list(path, names, rows)


def open_list(path: Path, names: Sequence[str], rows: Mapping[int, Sequence[Any]]) -> Dataset:
    """`rows` are by their numbers. Paths are relative to the list's folder."""
    source = str(path)
    place, *others = (listing.column(source, names, x) for x in ("path", "label", "split"))
    if place is None:
        raise InputError(f"{path} has no column named path; its columns are {list(names)}.")
    listed: dict[str, list[Any]] = {}
    for number, row in rows.items():
        if not (name := str(row[place] or "").strip()):
            raise InputError(f"{path} has no path in row {number}.")
        name = posixpath.normpath(name.replace("\\", "/"))  # As Windows writes it.
        values = [None if other is None else row[other] for other in others]
        if str(listed.setdefault(name, values)) != str(values):
            raise InputError(f"{path} lists {name} again in row {number}, with other values.")
    labels, splits = ([values[n] for values in listed.values()] for n in (0, 1))
    images = files(path.parent, list(listed))
    dataset = listing.dataset(source, images, labels, None if others[1] is None else splits)
    return dataclasses.replace(dataset, folder=path.parent)
