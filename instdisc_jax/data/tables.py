"""Reads tables that name picture files, in CSV, plain text, JSON Lines or Parquet."""

import dataclasses
import functools
import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from instdisc_jax.data import columns, delimited, names
from instdisc_jax.errors import InputError

_UNDECODED = re.compile("[\udc80-\udcff]")  # What Python makes of bytes that are not UTF-8.


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[str]
    rows: Mapping[int, Sequence[Any]]  # By line or row number.
    class_labels: Sequence[str] = ()  # The columns that are recorded as such.

    def column(self, *wanted: str) -> list[Any] | None:
        """Returns the first `wanted` column that exists and holds single texts or whole numbers."""
        for name in wanted:
            if (index := columns.index(self.path, self.columns, name)) is not None:
                values = [row[index] for row in self.rows.values()]
                if all(map(columns.is_category, values)):
                    return values
        return None

    @functools.cached_property
    def _path_columns(self) -> list[str]:
        """The column with a usual name, or else those that name pictures other than masks."""
        if usual := next((x for x in columns.PATHS if self.column(x) is not None), None):
            return [usual]
        if self.column("source") and self.column("id"):
            return []
        first = next(iter(self.rows.values()), ())
        found = [
            name
            for name, cell in zip(self.columns, first, strict=False)
            if columns.is_picture(cell) or columns.key(name).endswith("_file_name")
        ]
        found = [x for x in found if not names.is_annotation(x)] or found
        return [x for x in found if names.words(x)[:1] in (["image"], ["img"])] or found

    def _paths(self) -> list[Any] | None:
        if len(found := self._path_columns) > 1:
            raise InputError(
                f"{self.path} has pictures in both {found[0]} and {found[1]}; name one of them "
                "file_name."
            )
        return self.column(*found)

    def _lone_column(self) -> list[Any] | None:
        """Returns the one column beside the paths, if it gives each path a single category."""
        if len(self._path_columns) != 1 or (paths := self._paths()) is None:
            return None
        own = columns.key(self._path_columns[0])
        name = columns.lone(x for x in self.columns if columns.key(x) != own)
        if name is None or (cells := self.column(name)) is None:
            return None
        return cells if len(set(zip(paths, cells, strict=True))) == len(set(paths)) else None

    def file_names(self) -> list[str] | None:
        """Returns each row's path as the disk spells it: absolute, or from the table's folder."""
        if (cells := self._paths()) is None:
            return None
        listdir, found = functools.cache(_entries_by_key), []
        for number, cell in zip(self.rows, cells, strict=True):
            if not isinstance(cell, str) or not cell.strip():
                raise InputError(f"{self.path} has no path in row {number}.")
            found.append(_spelling_on_disk(str(self.path.parent), cell, listdir))
            if _UNDECODED.search(cell) and not os.path.lexists(self.path.parent / found[-1]):
                raise _not_utf8(self.path)
        return found

    def splits(self) -> list[Any] | None:
        """Returns each row's split."""
        if (cells := self.column("split")) is not None:
            return cells
        cells = self._lone_column()
        return cells if cells and columns.holds_splits(cells) else None

    def labels(self, any_name: bool = True) -> list[Any] | None:
        """Returns each row's label, without the apostrophe that guards a formula.

        With `any_name`, the only column beside the paths may hold them, whatever it is called.
        """
        cells = self.column(*columns.LABELS, *self.class_labels)
        if cells is None and any_name:
            lone = self._lone_column()
            cells = lone if lone and columns.holds_labels(lone) else None
        if cells is None:
            return None
        paths = self._paths() or [""] * len(cells)
        for label, path in zip(cells, paths, strict=True):  # It may be a folder's name.
            if isinstance(label, str) and _UNDECODED.search(label) and label not in str(path):
                raise _not_utf8(self.path)
        return [unguarded(cell) if isinstance(cell, str) else cell for cell in cells]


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
    if path.suffix.lower() == ".jsonl":
        return _read_jsonl(path, text)
    return Table(path, *delimited.parse(path, text))


def _not_utf8(path: Path) -> InputError:
    return InputError(f'{path} is not in UTF-8; save it as "CSV UTF-8".')


def _read_jsonl(path: Path, text: str) -> Table:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records[number] = {**json.loads(line)}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} has no JSON object in line {number}.") from error
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    return Table(path, header, {n: [x.get(c) for c in header] for n, x in records.items()})


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error
    cells, named = table.to_pydict(), columns.class_names(table.schema.metadata)
    cells |= {name: columns.by_name(cells[name], named[name]) for name in named.keys() & cells}
    rows = {
        n: x for n, x in enumerate(zip(*cells.values(), strict=True), 1) if x.count(None) < len(x)
    }
    return Table(path, table.column_names, rows, [x for x in named if columns.key(x) != "split"])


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
