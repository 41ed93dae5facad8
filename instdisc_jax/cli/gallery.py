"""The commands that embed a gallery and query it."""

import argparse
import json
import logging
from typing import Any

from instdisc_jax.cli.arguments import LAYERS, SOURCE, add_command, open_for_pictures, shown
from instdisc_jax.errors import InputError

log = logging.getLogger(__name__)


def add_commands(commands: Any) -> None:
    flag = add_command(commands, "embed", "write embeddings to a file", _embed, gallery="")
    flag("source", metavar="SOURCE", help=SOURCE)
    flag("--out", metavar="FILE", required=True, help=".npz, or .parquet with a map and neighbours")
    flag("--layer", help=LAYERS, default="embedding")
    flag("--whole", action="store_true", help="see whole pictures, as search does, not the crop")

    flag = add_command(commands, "search", "find the pictures most like these", _search)
    flag("queries", nargs="+", metavar="QUERY", help="an image file, or a gallery picture's id")
    flag("--k", type=int, default=10, help="matches for each query; default 10")
    flag("--json", action="store_true")

    flag = add_command(commands, "select", "choose varied pictures to label", _select)
    flag("--count", type=int, required=True, metavar="N")
    flag("--seed", type=int, default=0)
    flag("--out", metavar="FILE.csv", help="to fill in, and give to classify as its --gallery")
    flag("--json", action="store_true")

    labelled = "the run's pictures, which need labels"
    flag = add_command(
        commands, "classify", "label pictures from a few labelled ones", _classify, labelled
    )
    flag("source", metavar="SOURCE", help=SOURCE)
    flag("--k", type=int, help="neighbours that vote; by default, fewer with fewer labels")
    flag("--out", metavar="FILE.csv")
    flag("--json", action="store_true")


def _embed(options: argparse.Namespace) -> None:
    import numpy as np

    from instdisc_jax.cli.output import destination
    from instdisc_jax.data import loading, paths
    from instdisc_jax.data.sources import open_source
    from instdisc_jax.gallery import export
    from instdisc_jax.gallery.store import Gallery

    path = destination(options.out, ".npz", ".parquet", sources=[options.source])
    run = open_for_pictures(options)
    dataset = open_source(options.source, run.settings.data.tfds_dir)
    split = dataset.whole().with_white(run.settings.data.white_level)
    values, valid = run.embedder(options.layer, options.whole)(split)
    loading.require_most(split, valid)
    split = split.subset(np.flatnonzero(valid))
    found = Gallery(list(split.ids), values[valid], np.zeros(0), [], split, dataset)
    write = export.npz if path.suffix.lower() == ".npz" else export.parquet
    paths.write_atomic(path, write(found, dataset.classes))
    log.info("Wrote %d embeddings of %d numbers to %s.", len(split), values.shape[1], path)


def _search(options: argparse.Namespace) -> None:
    from instdisc_jax.gallery.search import search

    found = search(open_for_pictures(options), options.queries, options.gallery, options.k)
    if options.json:
        print(json.dumps(found))
        return
    for result in found:
        print(shown(result["query"]))
        for match in result["matches"]:
            print(f"  {match['similarity']:6.3f}  {shown(match['id'])}")


def _select(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import csv_writer
    from instdisc_jax.gallery import labelling, store

    if not 1 <= options.count <= labelling.MOST_SELECTED or not 0 <= options.seed < 2**32:
        raise InputError(f"--count must be from 1 to {labelling.MOST_SELECTED}, and --seed from 0.")
    write = csv_writer(options, replace=False)  # It may hold hours of labelling.
    found = store.of(open_for_pictures(options), options.gallery)
    rows = labelling.select(found.embeddings, options.count, options.seed)
    write(("path", "label"), [(found.path(row) or found.ids[row], "") for row in rows])
    ids = [found.ids[row] for row in rows]
    print(json.dumps(ids) if options.json else "\n".join(map(shown, ids)))


def _classify(options: argparse.Namespace) -> None:
    from instdisc_jax.cli.output import csv_writer
    from instdisc_jax.gallery import labelling

    write = csv_writer(options)
    found = labelling.classify(
        open_for_pictures(options), options.source, options.gallery, options.k
    )
    write(list(found[0]), [list(x.values()) for x in found])
    lines = (f"{x['confidence']:4.0%}  {shown(x['label'])}  {shown(x['id'])}" for x in found)
    print(json.dumps(found) if options.json else "\n".join(lines))
