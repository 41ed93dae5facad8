"""The commands that embed a gallery and query it."""

import argparse
import itertools
import json
import logging
import operator
from collections.abc import Callable, Iterable
from typing import Any

from instdisc_jax.cli.arguments import (
    LAYERS,
    SOURCE,
    add_command,
    add_run,
    open_for_pictures,
    open_run,
    shown,
)

log = logging.getLogger(__name__)

_TYPICAL = 3  # Pictures printed for each cluster.
_PRINTED = 50  # Lines of a ranking.


def add_commands(commands: Any) -> None:
    def add_table(*described: Any, out: str = "write every row") -> Any:
        flag = add_command(commands, *described)
        flag("--out", metavar="FILE.csv", help=out)
        flag("--json", action="store_true", help="print every row as JSON")
        return flag

    flag = add_command(commands, "embed", "write embeddings to a file", _embed, gallery="")
    flag("source", metavar="SOURCE", help=SOURCE)
    flag("--out", metavar="FILE", required=True, help=".npz, or .parquet with a map and neighbours")
    flag("--layer", help=LAYERS, default="embedding")
    flag("--whole", action="store_true", help="see whole pictures, as search does, not the crop")

    flag = add_table("search", "find the pictures most like these", _search)
    flag("queries", nargs="+", metavar="QUERY", help="an image file, a folder, or a picture's id")
    flag("--k", type=int, default=10, help="matches for each query; default 10")

    to_fill = "fill in its label column, and give it to classify as --gallery"
    flag = add_table("cluster", "sort pictures into groups", _cluster, out=to_fill)
    flag("--count", type=int, metavar="N", help="default: chosen from the pictures")
    flag("--seed", type=int, default=0)

    flag = add_table("outliers", "rank pictures by how unlike the others they are", _outliers)
    flag("--against", metavar="NORMAL", help="compare with these pictures instead")

    flag = add_table("select", "choose varied pictures to label", _select, out=to_fill)
    flag("--count", type=int, required=True, metavar="N")
    flag("--seed", type=int, default=0)

    labelled = "the run's pictures, which need labels"
    flag = add_table("classify", "label pictures from a few labelled ones", _classify, labelled)
    flag("source", nargs="+", metavar="PICTURES", help=f"image files and folders; or {SOURCE}")
    flag("--k", type=int, help="neighbours that vote; by default, fewer with fewer labels")

    add_table("labels", "find pictures whose label may be wrong", _labels, labelled)

    purpose = "drop what a run has stored of deleted pictures and of earlier weights"
    parser = commands.add_parser("prune", help=purpose, description=purpose)
    add_run(parser, step=False)
    parser.add_argument("--away", action="store_true", help="also of missing folders and drives")
    parser.set_defaults(command=_prune)


def _open(options: argparse.Namespace, replace: bool = True) -> tuple[Any, Any]:
    """Returns the gallery, not yet embedded, and what writes `--out`."""
    from instdisc_jax.cli.output import csv_writer

    write = csv_writer(options, replace)
    return open_for_pictures(options).gallery(options.gallery, lazy=True), write


def _print(options: argparse.Namespace, rows: list[Any], lines: Iterable[str]) -> None:
    for line in [json.dumps(rows)] if options.json else lines:
        print(line)


def _print_ranking(options: argparse.Namespace, rows: list[Any], lines: Iterable[str]) -> None:
    _print(options, rows, itertools.islice(lines, _PRINTED))
    if len(rows) > _PRINTED and not options.json:
        log.info("These are the first %d of %d; --out or --json gives all.", _PRINTED, len(rows))


def _locator(gallery: Any) -> tuple[str, Callable[[str], str]]:
    """Returns the column by which a CSV finds its pictures again, and what fills it from an id."""
    if gallery.dataset.folder:
        return "path", gallery.path_of
    return "source", lambda _: gallery.dataset.source


def _embed(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import destination

    path = destination(options.out, ".npz", ".parquet", sources=[options.source])
    gallery = open_for_pictures(options).features(options.source, options.layer, options.whole)
    gallery.save(path)
    log.info("Wrote %d embeddings of %d numbers to %s.", *gallery.embeddings.shape, path)


def _search(options: argparse.Namespace) -> None:
    gallery, write = _open(options)
    rows = gallery.search(options.queries, options.k)
    write(("query", "id", "similarity"), (row.values() for row in rows))
    size, results, lines = min(options.k, len(gallery.ids)), [], []
    for start in range(0, len(rows), size):
        query, own = rows[start]["query"], rows[start : start + size]
        matches = [{"id": x["id"], "similarity": x["similarity"]} for x in own]
        results.append({"query": query, "matches": matches})
        lines += [shown(query), *(f"  {x['similarity']:6.3f}  {shown(x['id'])}" for x in own)]
    _print(options, results, lines)


def _cluster(options: argparse.Namespace) -> None:
    gallery, write = _open(options)
    rows = gallery.cluster(options.count, options.seed)
    column, place = _locator(gallery)
    table = ((*row.values(), place(row["id"]), "") for row in rows)
    write(("id", "cluster", "similarity", column, "label"), table)
    lines, originals = [], {gallery.ids[row] for row in gallery.originals.tolist()}
    for number, members in itertools.groupby(rows, operator.itemgetter("cluster")):
        ids = [row["id"] for row in members]
        lines.append(f"Cluster {number}: {len(ids)} of {len(rows)} pictures")
        lines += [f"  {shown(name)}" for name in [x for x in ids if x in originals][:_TYPICAL]]
    _print(options, rows, lines)


def _outliers(options: argparse.Namespace) -> None:
    gallery, write = _open(options)
    rows = gallery.outliers(options.against)
    write(("id", "score", "nearest"), (row.values() for row in rows))
    lines = (f"{x['score']:.3f}  {shown(x['id'])}  (nearest: {shown(x['nearest'])})" for x in rows)
    _print_ranking(options, rows, lines)


def _select(options: argparse.Namespace) -> None:
    gallery, write = _open(options, replace=False)  # It may hold hours of labelling.
    rows = gallery.select(options.count, options.seed)
    ids, (column, place) = [row["id"] for row in rows], _locator(gallery)
    if column == "path":
        write(("path", "label"), [(place(name), "") for name in ids])
    else:
        write(("source", "id", "label"), [(place(name), name, "") for name in ids])
    _print(options, ids, map(shown, ids))


def _classify(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import csv_writer
    from instdisc_jax.jobs.classifying import describe_accuracy

    write, run = csv_writer(options), open_for_pictures(options)
    gallery = run.features(options.source[0] if len(options.source) == 1 else options.source)
    rows = gallery.classify(options.gallery, options.k)
    write(list(rows[0]), (["" if x is None else x for x in row.values()] for row in rows))
    lines = (f"{x['confidence']:4.0%}  {shown(x['label'])}  {shown(x['id'])}" for x in rows)
    _print(options, rows, lines)
    if "actual" in rows[0] and (accuracy := describe_accuracy(rows, gallery.originals)):
        for line in accuracy.split("\n"):
            log.info("%s", shown(line))
        if run.embedder().framing != run.encoder.framing:
            log.info("With an evaluation split, `eval` sees central crops; --whole sees as here.")


def _labels(options: argparse.Namespace) -> None:
    gallery, write = _open(options)
    rows = gallery.doubtful_labels()
    write(("id", "label", "suggested", "confidence"), (row.values() for row in rows))
    log.info("Pictures whose neighbours vote for another label: %d.", len(rows))
    lines = (
        f"{x['confidence']:4.0%}  {shown(x['label'])} -> {shown(x['suggested'])}  {shown(x['id'])}"
        for x in rows
    )
    _print_ranking(options, rows, lines)


def _prune(options: argparse.Namespace) -> None:
    pruned = open_run(options).prune(options.away)
    print(f"Dropped {pruned.dropped} pictures, and kept {pruned.kept}.")
    for source in [] if options.away else pruned.away:
        log.info("Pictures of %s may only be away; --away drops them too.", source)
