"""Writes CSV files in which names stay text, and paths open their files."""

import io
from collections.abc import Iterable, Sequence
from csv import QUOTE_NONNUMERIC, writer

from instdisc_jax.data.tables import looks_like_formula


def readable(name: str) -> str:
    """Returns a file's name for display, with escapes for any bytes that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def guarded(text: str) -> str:
    """Returns the text with an apostrophe before it, if a spreadsheet would run it as a formula."""
    return "'" + text if looks_like_formula(text) else text


def csv(columns: Sequence[str], rows: Iterable[Sequence[str | float]]) -> bytes:
    """Returns a CSV file in UTF-8, with the byte-order mark that Excel needs.

    A file's name that is not UTF-8 keeps its bytes, since no other spelling would open it.
    """
    text = io.StringIO()
    # All text is quoted, or a spreadsheet set to semicolons would start a cell inside a name.
    writer(text, quoting=QUOTE_NONNUMERIC).writerows(
        [guarded(x) if isinstance(x, str) else x for x in row] for row in (columns, *rows)
    )
    return text.getvalue().encode("utf-8-sig", errors="surrogateescape")
