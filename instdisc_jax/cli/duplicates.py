"""The `duplicates` command."""

import argparse
import json
import logging
from typing import Any

from instdisc_jax.cli.arguments import add_command, open_for_pictures, shown

log = logging.getLogger(__name__)


def add_comparison_flags(flag: Any) -> None:
    flag("--threshold", type=float, help="the least likeness of copies, up to 1; default 0.9")
    flag("--against", metavar="SOURCE", help="find only its copies of the gallery's pictures")


def add_commands(commands: Any) -> None:
    flag = add_command(commands, "duplicates", "list groups of copies; never deletes", _duplicates)
    add_comparison_flags(flag)
    flag("--out", metavar="FILE.csv", help="says keep, remove or review of each, and why")
    flag("--json", action="store_true")


def _duplicates(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import csv_writer
    from instdisc_jax.duplicates import groups as duplicates

    write, gallery = (
        csv_writer(options),
        open_for_pictures(options).gallery(options.gallery, lazy=True),
    )
    table = gallery.duplicates(options.threshold, options.against)
    groups = table[-1]["group"] if table else 0
    log.info("Groups of copies among %d pictures: %d.", len(gallery.ids), groups)
    write(duplicates.COLUMNS, [list(row.values()) for row in table])
    if options.json:
        print(json.dumps(table))
        return
    for line, row in enumerate(table):
        if line and row["group"] != table[line - 1]["group"]:
            print()
        facts = [f"{row['width']} × {row['height']}", f"{row['bytes']:,} bytes", row["kind"]]
        text = f"{row['action']:<6}  {shown(row['id'])}  ({', '.join(filter(None, facts))})"
        print(f"{text}: {shown(row['reason'])}" if row["reason"] else text)
