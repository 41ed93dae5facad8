"""The commands that use a run on pictures: `embed`, `search`, `duplicates` and `report`."""

import argparse
import io
import json
import logging
from typing import Any

from instdisc_jax.cli.evaluating import LAYERS, add_run, open_run
from instdisc_jax.cli.training import SOURCE

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    def add(name: str, purpose: str, command: Any, gallery: bool = True) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=purpose, description=purpose)
        add_run(parser)
        if gallery:
            parser.add_argument("--gallery", metavar="SOURCE", help="default: the run's pictures")
        parser.set_defaults(command=command)
        return parser

    flag = add("embed", "write pictures' embeddings to a file", _embed, gallery=False).add_argument
    flag("source", metavar="SOURCE", help=SOURCE)
    flag("--out", metavar="FILE.npz", required=True, help="gets ids, embeddings, labels, classes")
    flag("--layer", help=LAYERS, default="embedding")

    flag = add("search", "find the pictures most like these", _search).add_argument
    flag("queries", nargs="+", metavar="QUERY", help="an image file, or a gallery picture's id")
    flag("--k", type=int, default=10, help="matches for each query; default 10")
    flag("--json", action="store_true")

    flag = add("duplicates", "list groups of near-copies; never deletes", _duplicates).add_argument
    flag("--threshold", type=float, help="the least likeness, up to 1; default 0.9")
    flag("--json", action="store_true")

    flag = add("report", "write a page with a map of the pictures", _report).add_argument
    flag("--out", metavar="FILE.html", help="default: RUN/report.html")


def _shown(name: str) -> str:
    """Quoted if it holds a line break or a terminal's control codes."""
    return name if name.isprintable() else repr(name)


def _embed(options: argparse.Namespace) -> None:
    import numpy as np

    from instdisc_jax.cli.output import destination
    from instdisc_jax.data import loading
    from instdisc_jax.data.sources import open_source
    from instdisc_jax.runs import layout

    path, run = destination(options.out, ".npz"), open_run(options)
    dataset = open_source(options.source, run.config.data.tfds_dir)
    split, file = dataset.whole(), io.BytesIO()
    values, valid = run.embedder(options.layer)(split)
    loading.require_most(split, valid)
    rows = np.flatnonzero(valid).tolist()
    np.savez(
        file,
        ids=np.array([split.ids[row] for row in rows]),
        embeddings=values[valid],
        labels=split.labels(rows),
        classes=np.array(dataset.classes, str),
    )
    layout.write_whole(path, file.getvalue())
    log.info("Wrote %d embeddings of %d numbers to %s.", len(rows), values.shape[1], path)


def _search(options: argparse.Namespace) -> None:
    from instdisc_jax.explore.search import search

    found = search(open_run(options), options.queries, options.gallery, options.k)
    if options.json:
        print(json.dumps(found))
        return
    for result in found:
        print(_shown(result["query"]))
        for match in result["matches"]:
            print(f"  {match['similarity']:6.3f}  {_shown(match['id'])}")


def _duplicates(options: argparse.Namespace) -> None:
    from instdisc_jax.explore import duplicates, gallery

    threshold = duplicates.THRESHOLD if options.threshold is None else options.threshold
    duplicates.check_threshold(threshold)
    found = gallery.of(open_run(options), options.gallery)
    rows = duplicates.groups(found, threshold)
    groups = [[found.ids[row] for row in group] for group in rows]
    log.info("Groups of near-copies among %d pictures: %d.", len(found.ids), len(groups))
    if caution := duplicates.caution(rows):
        log.warning("%s", caution)
    if options.json:
        print(json.dumps(groups))
    elif groups:
        print("\n\n".join("\n".join(map(_shown, group)) for group in groups))


def _report(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import destination
    from instdisc_jax.explore import report
    from instdisc_jax.runs import layout

    run = open_run(options)
    path = destination(options.out or str(run.path / "report.html"), ".html", ".htm")
    layout.write_whole(path, report.render(run, options.gallery).encode())
    print(path)
