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
from instdisc_jax.errors import InputError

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
    flag("--student", metavar="RUN", help="embed the queries with this student of the run")

    to_fill = "fill in its label column, and give it to classify as --gallery"
    flag = add_table("cluster", "sort pictures into groups", _cluster, out=to_fill)
    flag("--count", type=int, metavar="N", help="default: chosen from the pictures")
    flag("--seed", type=int, default=0)

    flag = add_table("outliers", "rank strange pictures; with good ones, pass or fail", _outliers)
    flag("source", nargs="*", metavar="PICTURES", help="to inspect; by default the gallery's")
    flag("--against", metavar="GOOD", help="fit an inspector to these; by default, the last one")
    flag("--false-alarms", type=float, metavar="SHARE", help="of good pictures; default 0.05")
    flag("--heatmaps", metavar="DIR", help="write pictures that show where each is strange")

    flag = add_table("select", "choose varied pictures to label", _select, out=to_fill)
    flag("--count", type=int, required=True, metavar="N")
    flag("--seed", type=int, default=0)

    labelled = "the run's pictures, which need labels"
    flag = add_table(
        "classify",
        "label pictures from a few labelled ones",
        _classify,
        f"the labels last used, or {labelled}",
    )
    flag("source", nargs="+", metavar="PICTURES", help=f"image files and folders; or {SOURCE}")
    flag("--k", type=int, help="let so many neighbours vote, as in the paper")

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
    left = iter([json.dumps(rows)] if options.json else lines)
    while some := list(itertools.islice(left, 1000)):  # A million single lines would take seconds.
        print("\n".join(some))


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
    from instdisc_jax.api.run import Run

    gallery, write = _open(options)
    student = Run.load(options.student, trust_code=options.trust_code) if options.student else None
    rows = gallery.search(options.queries, options.k, student)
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


def _pictures(options: argparse.Namespace) -> Any:
    return options.source[0] if len(options.source) == 1 else options.source


def _outliers(options: argparse.Namespace) -> None:
    inspecting = options.against, options.heatmaps, options.false_alarms
    if options.source or any(x is not None for x in inspecting):
        return _inspect(options)
    gallery, write = _open(options)
    rows = gallery.outliers()
    write(list(rows[0]), (row.values() for row in rows))
    _print_ranking(options, rows, map(_strange, rows))


def _strange(row: dict[str, Any]) -> str:
    verdict = {True: "passes  ", False: "FAILS   ", None: ""}[row.get("passes")]
    return f"{verdict}{row['score']:.3f}  {shown(row['id'])}  (nearest: {shown(row['nearest'])})"


def _inspect(options: argparse.Namespace) -> None:
    from instdisc_jax.api.inspector import FALSE_ALARMS
    from instdisc_jax.cli.output import csv_writer, folder_apart

    if options.source and options.gallery:
        raise InputError("Give either PICTURES or --gallery.")
    write, run, rate = csv_writer(options), open_for_pictures(options), options.false_alarms
    gallery = (
        run.features(_pictures(options))
        if options.source
        else run.gallery(options.gallery, lazy=True)
    )
    asked = [gallery.dataset.source, *options.source]  # A typo is refused before the work.
    if options.heatmaps:
        folder_apart(options.heatmaps, [*asked, options.against])
    if options.against is None:
        inspector = run.inspector(rate)
    else:
        inspector = run.features(options.against).inspector(FALSE_ALARMS if rate is None else rate)
    rows = inspector(gallery)
    ranked = sorted(rows, key=lambda row: -row["score"])
    rows = rows if options.source else ranked
    write(list(rows[0]), (row.values() for row in rows))
    if options.heatmaps:
        inspector.draw(gallery, options.heatmaps)
    _print_ranking(options, rows, map(_strange, ranked))
    log.info("%s", inspector.describe(gallery, rows))


def _select(options: argparse.Namespace) -> None:
    gallery, write = _open(options, replace=False)  # It may hold hours of labelling.
    rows = gallery.select(options.count, options.seed)
    ids, (column, place) = [row["id"] for row in rows], _locator(gallery)
    if column == "path":
        write(("path", "label"), [(place(name), "") for name in ids])
    else:
        write(("source", "id", "label"), [(place(name), name, "") for name in ids])
    _print(options, ids, map(shown, ids))


def _classified(row: dict[str, Any]) -> str:
    if not row.get("familiar", True):
        return f"   ?  (unfamiliar)  {shown(row['id'])}"
    return f"{row['confidence']:4.0%}  {shown(str(row['label']))}  {shown(row['id'])}"


def _classify(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import csv_writer
    from instdisc_jax.jobs.classifying import describe_accuracy

    write, run = csv_writer(options), open_for_pictures(options)
    gallery = run.features(_pictures(options))
    rows = gallery.classify(options.gallery, options.k)
    write(list(rows[0]), (["" if x is None else x for x in row.values()] for row in rows))
    _print(options, rows, map(_classified, rows))
    if "actual" in rows[0] and (accuracy := describe_accuracy(rows, gallery.originals)):
        for line in accuracy.split("\n"):
            log.info("%s", shown(line))
        if options.k and run.embedder().framing != run.encoder.framing:
            log.info("With an evaluation split, `eval` sees central crops; --whole sees as here.")


def _labels(options: argparse.Namespace) -> None:
    gallery, write = _open(options)
    rows = gallery.doubtful_labels()
    write(("id", "label", "suggested", "confidence"), (row.values() for row in rows))
    log.info("Pictures that the others put in another class: %d.", len(rows))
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
