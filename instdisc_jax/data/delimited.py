"""Splits the text of a CSV file, or of a list with spaces between its columns, into cells."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from instdisc_jax.data import columns, decode, names
from instdisc_jax.errors import InputError

_MAX_TITLE_LINES = 20
_SEPARATORS = ",;\t"
# A path, which may hold spaces, ends with its suffix.
_PATH_AND_REST = re.compile(rf'"?(.+?\.(?:{"|".join(decode.READABLE)}))"?(?:\s+(.*))?', re.I)

Rows = dict[int, list[str]]  # By line number.


def parse(path: Path, text: str) -> tuple[list[str], Rows]:
    """Returns the columns' names and the rows that are not empty.

    The table begins at the first line that names a column of paths, or that holds a picture's path.
    """
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(lines[:_MAX_TITLE_LINES]):
        cells = {x: [cell.strip(' "\r\n') for cell in line.split(x)] for x in _SEPARATORS}
        for separator in _SEPARATORS:
            if separator in line and any(map(columns.is_picture, cells[separator])):
                return _from_first_row(path, lines, start, separator)
        if _PATH_AND_REST.fullmatch(line.strip()):
            return _spaced(path, lines, start)
        for separator in _SEPARATORS:
            if {*columns.PATHS, "id"} & set(map(columns.key, cells[separator])):
                return _with_header(path, lines, start, separator)
    return _with_header(path, lines, 0, ",")


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])


def _from_first_row(
    path: Path, lines: list[str], start: int, separator: str
) -> tuple[list[str], Rows]:
    """Reads a table whose header, if it has one, has none of the usual names."""
    above = [n for n in range(start) if lines[n].strip(f" \r\n{separator}")]
    if above and separator in lines[above[-1]]:
        return _with_header(path, lines, above[-1], separator)
    first = _cells(lines[start], separator)
    if any(cell.strip() for cell in first[2:]):
        raise _needs_header(path, start + 1)
    header = ["path", "label"] if columns.is_picture(first[0]) else ["label", "path"]
    return header, dict(_rows(path, lines, start, separator, header))


def _needs_header(path: Path, line: int) -> InputError:
    return InputError(
        f"{path} has more than a path and a label in line {line}; add a first line that names the "
        "columns, such as path, label and split."
    )


def _spaced(path: Path, lines: list[str], start: int) -> tuple[list[str], Rows]:
    """Reads lines of a path and, after spaces, a label or the columns that a header names."""
    above = " ".join(lines[:start][-1:]).split()
    named = len(above) > 1 and columns.key(above[0]) in columns.PATHS
    header, rows = above if named else ["path", "label"], {}
    for number, line in enumerate(lines[start:], start + 1):
        if not line.strip():
            continue
        match = _PATH_AND_REST.fullmatch(line.strip())
        first, rest = match.groups("") if match else [*line.split(None, 1), ""][:2]
        words = rest.split()
        several = len(words) > 1 and (words[0].isdecimal() or words[-1] in names.SPLITS)
        if not named and (several or columns.is_picture(rest)):
            raise _needs_header(path, number)
        cells = [first, *(x.strip().strip('"') for x in rest.split(None, len(header) - 2))]
        rows[number] = cells + [""] * (len(header) - len(cells))
    return header, rows


def _with_header(
    path: Path, lines: list[str], start: int, separator: str
) -> tuple[list[str], Rows]:
    header = _cells(lines[start], separator) if lines else []
    rows = _rows(path, lines, start + 1, separator, header)
    return header, {number: row for number, row in rows if row != header}


def _rows(
    path: Path, lines: list[str], start: int, separator: str, header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yields each row, as wide as the header, with the number of its last line."""
    width = len(header)
    for number, row in _records(path, lines, start, separator, width):
        if any(cell.strip() for cell in row[width:]):
            if not header or not columns.is_prose(header[-1]):
                raise InputError(
                    f"{path} has more cells in line {number} than columns; add quotes."
                )
            row = [*row[: width - 1], separator.join(row[width - 1 :])]
        if "".join(row).strip():
            yield number, (row + [""] * width)[:width]


def _records(
    path: Path, lines: list[str], start: int, separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Yields the CSV records. A stray quote is text, and never swallows the rows below it."""
    while start < len(lines):
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        begun = start
        try:
            for row in reader:
                end = begun + reader.line_num
                if any(_is_row(line, separator) for line in lines[start + 1 : end]):
                    raise csv.Error("a quote is not closed")
                yield (start := end), row
        except csv.Error as error:
            mended = _with_stray_quote(lines[start], separator, width)
            if mended is None:
                raise InputError(f"{path} cannot be read at line {start + 1}: {error}.") from error
            yield (start := start + 1), mended


def _is_row(line: str, separator: str) -> bool:
    cells = line.split(separator)
    return len(cells) > 1 and any(columns.is_picture(re.sub('^"(.*)"$', r"\1", x)) for x in cells)


def _with_stray_quote(line: str, separator: str, width: int) -> list[str] | None:
    """Returns the cells of one line that breaks CSV's rules, or None if they are unclear."""
    plain = [re.sub('^"([^"]*)"$', r"\1", x.strip()) for x in line.split(separator)]
    for row in plain, _cells(line[: csv.field_size_limit()], separator):
        if len(row) == width and any(columns.is_picture(x) and '"' not in x for x in row):
            return row
    return None
