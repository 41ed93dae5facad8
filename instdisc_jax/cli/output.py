"""The file that a command is asked to write."""

import argparse
import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from etils import epath

from instdisc_jax.data import paths, readings, spreadsheet
from instdisc_jax.data.sources import open_source
from instdisc_jax.errors import InputError

# A whole cell, whatever the separator: a decision, or the title of a column of them.
_DECISION = re.compile(
    r'(^|[,;\t])[" ]*(keep|drop|remove|delete|action|decided|decision)[" ]*([,;\t\r]|$)',
    re.IGNORECASE | re.MULTILINE,
)


def destination(out: str, *suffixes: str, sources: Iterable[str | None] = ()) -> epath.Path:
    """Returns the path, if it can be written. The suffix keeps a slip from replacing a picture."""
    path = paths.locate(out)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out={out} must end in {' or '.join(suffixes)}.")
    if not paths.is_url(path):
        folder = next(parent for parent in path.parents if os.path.exists(parent))
        if os.path.isdir(path) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise InputError(f"--out={out} cannot be written; name a file in a folder of yours.")
    if path.name == "embeddings.npz" and (path.parent / "run.json").exists():
        raise InputError(f"--out={out} is the run's own file; choose another name.")
    if any(
        x and os.path.realpath(os.path.expanduser(x)) == os.path.realpath(path) for x in sources
    ):
        raise InputError(f"--out={out} is also read by this command; choose another name.")
    return path


def folder_apart(out: str, sources: Iterable[str | None]) -> None:
    """Refuses a folder for new pictures that would add them to one of the sources."""
    place = Path(out).expanduser().resolve()
    if place.is_file():
        raise InputError(f"{out} is a file; name a folder.")
    for source in filter(None, sources):
        if place.is_relative_to(Path(readings.parse(source)[1]).expanduser().resolve()):
            raise InputError(f"{out} lies in {source}, which would gain pictures; name another.")


def _holds_labels(path: epath.Path) -> bool:
    """Returns whether the file is a list of pictures that someone may have labelled."""
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        header = file.readline(2**12).lower().replace(b"\0", b"")
    columns = set(re.findall(rb"\w+", header))
    if b"label" not in columns or not columns & {b"path", b"source"}:
        return False
    try:
        return bool(open_source(path).classes)
    except InputError:  # Such as two names for one cluster.
        return True


def _holds_decisions(path: epath.Path) -> bool:
    """Returns whether the file says what to keep or drop, other than as `duplicates` proposed."""
    if not os.path.isfile(path):
        return False
    text = path.read_bytes().replace(b"\0", b"").decode("utf-8-sig", "replace")
    if not _DECISION.search(text):
        return False
    from instdisc_jax.duplicates import groups  # Slow to import, and few commands need it.

    # A spreadsheet that saves the file again takes the quotes away.
    if not text.startswith(",".join(f'"{name}"' for name in groups.COLUMNS) + "\r\n"):
        return True
    return not groups.is_as_proposed(
        list(csv.DictReader(io.StringIO(text, newline=""), restval=""))
    )


def csv_writer(
    options: argparse.Namespace, replace: bool = True
) -> Callable[[Sequence[str], Iterable[Iterable[Any]]], None]:
    """Checks `--out` now, and returns what writes columns and rows to it, if it was given."""
    if options.out is None:
        return lambda *_: None
    sources = [*getattr(options, "source", []), options.gallery, getattr(options, "against", None)]
    path = destination(options.out, ".csv", sources=sources)
    if not replace and path.exists():
        raise InputError(f"--out={options.out} exists already; choose another name.")
    if _holds_labels(path):
        raise InputError(f"--out={options.out} is a list with labels; choose another name.")
    if _holds_decisions(path):
        raise InputError(f"--out={options.out} holds decisions on pictures; choose another name.")
    return lambda *table: paths.write_atomic(path, spreadsheet.csv(*table))
