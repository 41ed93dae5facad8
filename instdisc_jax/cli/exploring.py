"""The commands that use a run on pictures."""

import argparse
import json
import logging
from typing import Any

from instdisc_jax.cli.evaluating import LAYERS, add_run, open_run
from instdisc_jax.cli.training import SOURCE
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    def add(name: str, purpose: str, command: Any, gallery: str = "the run's pictures") -> Any:
        epilog = "--config.data.white_level=N reads deep files otherwise than the run does."
        parser = commands.add_parser(name, help=purpose, description=purpose, epilog=epilog)
        add_run(parser)
        if gallery:
            parser.add_argument("--gallery", metavar="SOURCE", help=f"default: {gallery}")
        parser.set_defaults(command=command, overrides={})
        return parser.add_argument

    def add_copies(flag: Any) -> None:
        flag("--threshold", type=float, help="the least likeness of copies, up to 1; default 0.9")
        flag("--against", metavar="SOURCE", help="find only its copies of the gallery's pictures")

    flag = add("embed", "write pictures' embeddings to a file", _embed, gallery="")
    flag("source", metavar="SOURCE", help=SOURCE)
    flag("--out", metavar="FILE", required=True, help=".npz, or .parquet with a map and neighbours")
    flag("--layer", help=LAYERS, default="embedding")
    flag("--whole", action="store_true", help="see whole pictures, as search does, not the crop")

    flag = add("search", "find the pictures most like these", _search)
    flag("queries", nargs="+", metavar="QUERY", help="an image file, or a gallery picture's id")
    flag("--k", type=int, default=10, help="matches for each query; default 10")
    flag("--json", action="store_true")

    flag = add("duplicates", "list groups of copies; never deletes", _duplicates)
    add_copies(flag)
    flag("--out", metavar="FILE.csv", help="says keep or remove of each")
    flag("--json", action="store_true")

    flag = add("select", "choose varied pictures to label", _select)
    flag("--count", type=int, required=True, metavar="N")
    flag("--seed", type=int, default=0)
    flag("--out", metavar="FILE.csv", help="to fill in, and give to classify as its --gallery")
    flag("--json", action="store_true")

    labelled = "the run's pictures, which need labels"
    flag = add("classify", "label pictures from a few labelled ones", _classify, labelled)
    flag("source", metavar="SOURCE", help=SOURCE)
    flag("--k", type=int, help="neighbours that vote; by default, fewer with fewer labels")
    flag("--out", metavar="FILE.csv")
    flag("--json", action="store_true")

    flag = add("report", "write a page for exploring the pictures", _report)
    add_copies(flag)
    flag("--out", metavar="FILE.html", help="default: RUN/report.html")


def _open(options: argparse.Namespace) -> Any:
    return open_run(options, "data.white_level")


def _shown(name: str) -> str:
    """Quoted if it holds a line break or a terminal's control codes."""
    return name if name.isprintable() else repr(name)


def _embed(options: argparse.Namespace) -> None:
    import numpy as np

    from instdisc_jax.cli.output import destination
    from instdisc_jax.data import loading
    from instdisc_jax.data.sources import open_source
    from instdisc_jax.explore import export
    from instdisc_jax.explore.gallery import Gallery
    from instdisc_jax.runs import layout

    path = destination(options.out, ".npz", ".parquet", sources=[options.source])
    run = _open(options)
    dataset = open_source(options.source, run.config.data.tfds_dir)
    split = dataset.whole().with_white(run.config.data.white_level)
    values, valid = run.embedder(options.layer, options.whole)(split)
    loading.require_most(split, valid)
    split = split.subset(np.flatnonzero(valid))
    found = Gallery(list(split.ids), values[valid], np.zeros(0), [], split, dataset)
    write = export.npz if path.suffix.lower() == ".npz" else export.parquet
    layout.write_whole(path, write(found, dataset.classes))
    log.info("Wrote %d embeddings of %d numbers to %s.", len(split), values.shape[1], path)


def _search(options: argparse.Namespace) -> None:
    from instdisc_jax.explore.search import search

    found = search(_open(options), options.queries, options.gallery, options.k)
    if options.json:
        print(json.dumps(found))
        return
    for result in found:
        print(_shown(result["query"]))
        for match in result["matches"]:
            print(f"  {match['similarity']:6.3f}  {_shown(match['id'])}")


def _duplicates(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import csv_writer
    from instdisc_jax.explore import duplicates, gallery

    threshold, write = duplicates.checked(options.threshold), csv_writer(options)
    run = _open(options)
    found, other = gallery.of(run, options.gallery), options.against
    groups = duplicates.groups(found, threshold, None if other is None else gallery.of(run, other))
    log.info("Groups of copies among %d pictures: %d.", len(found.ids), len(groups))
    write(duplicates.COLUMNS, table := duplicates.table(groups))
    if options.json:
        print(json.dumps([[member.id for member in group] for group in groups]))
        return
    for line, (number, action, name, kind, width, height, size, _) in enumerate(table):
        facts = f"{width} × {height}, {size:,} bytes" + f", {kind}" * bool(kind)
        gap = "\n" * (line > 0 and number != table[line - 1][0])
        print(f"{gap}{action:<6}  {_shown(name)}  ({facts})")


def _select(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import csv_writer
    from instdisc_jax.explore import gallery, labelling

    if not 1 <= options.count <= labelling.MOST_SELECTED or not 0 <= options.seed < 2**32:
        raise InputError(f"--count must be from 1 to {labelling.MOST_SELECTED}, and --seed from 0.")
    write = csv_writer(options, replace=False)  # It may hold hours of labelling.
    found = gallery.of(_open(options), options.gallery)
    rows = labelling.select(found.embeddings, options.count, options.seed)
    write(("path", "label"), [(found.path(row) or found.ids[row], "") for row in rows])
    ids = [found.ids[row] for row in rows]
    print(json.dumps(ids) if options.json else "\n".join(map(_shown, ids)))


def _classify(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import csv_writer
    from instdisc_jax.explore import labelling

    write = csv_writer(options)
    found = labelling.classify(_open(options), options.source, options.gallery, options.k)
    write(list(found[0]), [list(x.values()) for x in found])
    lines = (f"{x['confidence']:4.0%}  {_shown(x['label'])}  {_shown(x['id'])}" for x in found)
    print(json.dumps(found) if options.json else "\n".join(lines))


def _report(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import destination
    from instdisc_jax.explore import duplicates, report
    from instdisc_jax.runs import layout

    threshold, run = duplicates.checked(options.threshold), _open(options)
    path = destination(options.out or str(run.path / "report.html"), ".html", ".htm")
    request = report.Request(options.gallery, options.against, threshold, _same_run(options))
    layout.write_whole(path, report.render(run, request).encode())
    print(path)


def _same_run(options: argparse.Namespace) -> tuple[str, ...]:
    """The flags that another command needs to open the run as this one has."""
    flags = [f"--config.{key}={text}" for key, text in options.overrides.items()]
    flags += [f"--step={options.step}"] * (options.step is not None)
    return *flags, *["--trust-code"] * options.trust_code
