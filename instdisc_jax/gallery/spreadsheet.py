"""CSV files in which names stay text."""

from collections.abc import Iterable, Sequence


def readable(name: str) -> str:
    """A file's name may hold bytes that are no text."""
    return name.encode(errors="backslashreplace").decode()


def cell(value: str | float) -> str:
    """An apostrophe comes before what a spreadsheet would take for a formula."""
    if not isinstance(value, str):
        return str(value)
    risky = value.lstrip().startswith(tuple("=+-@＝＋－＠")) or value.startswith(("\t", "\r"))
    return '"' + "'" * risky + readable(value).replace('"', '""') + '"'


def csv(columns: Sequence[str], rows: Iterable[Sequence[str | float]]) -> bytes:
    """With the byte-order mark by which Excel knows UTF-8."""
    return "".join(",".join(map(cell, row)) + "\r\n" for row in (columns, *rows)).encode(
        "utf-8-sig"
    )
