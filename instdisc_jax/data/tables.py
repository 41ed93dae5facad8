"""Reads tables that name picture files, in CSV, JSON Lines or Parquet."""

import csv
import dataclasses
import functools
import io
import itertools
import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from instdisc_jax.errors import InputError

# Each in order of preference.
PATH_COLUMNS = ("path", "file_name", "filename", "file_path", "filepath", "image_path", "image")
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "class_id", "category", "cls", "target")

_MAX_TITLE_LINES = 20
_UNDECODED = re.compile("[\udc80-\udcff]")  # What Python makes of bytes that are not UTF-8.


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[str]
    rows: dict[int, Sequence[Any]]  # By line or row number.

    def column(self, *wanted: str) -> list[Any] | None:
        """Returns the first `wanted` column that exists and holds single texts or whole numbers."""
        for name in wanted:
            if (index := column_index(self.path, self.columns, name)) is not None:
                values = [row[index] for row in self.rows.values()]
                if all(map(is_category, values)):
                    return values
        return None

    def file_names(self) -> list[str] | None:
        """Returns each row's path as the disk spells it: absolute, or from the table's folder."""
        if (cells := self.column(*PATH_COLUMNS)) is None:
            return None
        listdir, found = functools.cache(_entries_by_key), []
        for number, cell in zip(self.rows, cells, strict=True):
            if not isinstance(cell, str) or not cell.strip():
                raise InputError(f"{self.path} has no path in row {number}.")
            found.append(_spelling_on_disk(str(self.path.parent), cell, listdir))
            if _UNDECODED.search(cell) and not os.path.lexists(self.path.parent / found[-1]):
                raise _not_utf8(self.path)
        return found

    def labels(self) -> list[Any] | None:
        """Returns each row's label, without the apostrophe that guards a formula."""
        if (cells := self.column(*LABEL_COLUMNS)) is None:
            return None
        paths = self.column(*PATH_COLUMNS) or [""] * len(cells)
        for label, path in zip(cells, paths, strict=True):  # It may be a folder's name.
            if isinstance(label, str) and _UNDECODED.search(label) and label not in str(path):
                raise _not_utf8(self.path)
        return [unguarded(cell) if isinstance(cell, str) else cell for cell in cells]


def is_category(value: Any) -> bool:
    """Returns whether a value can name a class: it is text, a whole number, or missing."""
    if isinstance(value, float):
        return value != value or value.is_integer()
    return value is None or isinstance(value, str | int)


def column_index(source: object, columns: Sequence[str], wanted: str) -> int | None:
    """Returns the index of the column of that name, in any letter case."""
    found = [index for index, name in enumerate(columns) if _column_key(name) == wanted]
    if len(found) > 1:
        raise InputError(f"{source} has {len(found)} columns named {wanted}; keep one.")
    return found[0] if found else None


def _column_key(name: str) -> str:
    return name.strip(' "\xa0').lower().replace(" ", "_")


def looks_like_formula(text: str) -> bool:
    """Returns whether a spreadsheet would run the text, once any apostrophes before it are gone."""
    text = text.lstrip("'")
    return text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith(("\t", "\r"))


def unguarded(cell: str) -> str:
    """Undoes `gallery.spreadsheet.guarded`."""
    return cell.removeprefix("'") if looks_like_formula(cell) else cell


def read(path: Path) -> Table:
    """Returns the table in the format that the suffix names, without its empty rows."""
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path)
    # A path may hold bytes that are not UTF-8. `Table` refuses any others.
    text = path.read_bytes().decode("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise _not_utf8(path)
    return _read_jsonl(path, text) if path.suffix.lower() == ".jsonl" else _read_csv(path, text)


def _not_utf8(path: Path) -> InputError:
    return InputError(f'{path} is not in UTF-8; save it as "CSV UTF-8".')


def _read_csv(path: Path, text: str) -> Table:
    """The header is the first line that some separator splits into a column of paths or ids."""
    lines = io.StringIO(text, newline="").readlines()
    headers = (
        (skipped, separator)
        for skipped, separator in itertools.product(range(len(lines[:_MAX_TITLE_LINES])), ",;\t")
        if {*PATH_COLUMNS, "id"} & set(map(_column_key, lines[skipped].strip().split(separator)))
    )
    skipped, separator = next(headers, (0, ","))
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = {skipped + reader.line_num: row for row in reader if "".join(row).strip()}  # noqa: B035
    except csv.Error as error:
        line = skipped + reader.line_num
        raise InputError(f"{path} cannot be read at line {line}: {error}.") from error
    columns = rows.pop(min(rows)) if rows else []
    for number, row in rows.items():
        if any(cell.strip() for cell in row[len(columns) :]):
            raise InputError(f"{path} has more cells in line {number} than columns; add quotes.")
        row += [""] * (len(columns) - len(row))
    return Table(path, columns, {n: row for n, row in rows.items() if row != columns})


def _read_jsonl(path: Path, text: str) -> Table:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records[number] = {**json.loads(line)}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} has no JSON object in line {number}.") from error
    columns = list(dict.fromkeys(name for record in records.values() for name in record))
    return Table(path, columns, {n: [x.get(c) for c in columns] for n, x in records.items()})


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error
    rows = enumerate(zip(*table.to_pydict().values(), strict=True), 1)
    return Table(path, table.column_names, {n: x for n, x in rows if x.count(None) < len(x)})


def _spelling_on_disk(folder: str, cell: str, listdir: Callable[[str], dict[str, str]]) -> str:
    """Returns the name of the file that a cell means, after what editors do to text.

    They pad it, turn its slashes, change the Unicode form of its accents, and replace bytes that
    are not UTF-8. A file of exactly the cell's name comes first.
    """
    exact = posixpath.normpath(cell)
    tidy = posixpath.normpath(unguarded(cell).strip().replace("\\", "/"))
    if exact == tidy and exact.isascii():
        return exact
    for name in exact, posixpath.normpath(unguarded(cell)), tidy:
        if os.path.lexists(os.path.join(folder, name)):
            return name
    found = "/" if tidy.startswith("/") else ""
    for part in tidy.lstrip("/").split("/"):
        if not part.isascii() and not os.path.lexists(os.path.join(folder, found, part)):
            part = listdir(os.path.join(folder, found)).get(_name_key(part)) or part
        found = posixpath.join(found, part)
    return found


def _name_key(name: str) -> str:
    return re.sub("[\udc80-\udcff\ufffd]+", "\ufffd", unicodedata.normalize("NFKC", name))


def _entries_by_key(folder: str) -> dict[str, str]:
    """Returns a folder's names by `_name_key`. A key that two names share gives an empty one."""
    entries: dict[str, str] = {}
    for name in os.listdir(folder) if os.path.isdir(folder) else ():
        key = _name_key(name)
        entries[key] = "" if key in entries else name
    return entries
