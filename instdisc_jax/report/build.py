"""Gathers what the report shows. `page/data.js` describes it from the other side."""

import logging
import shlex
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from instdisc_jax.data import paths
from instdisc_jax.duplicates import groups as duplicates
from instdisc_jax.evaluate import results
from instdisc_jax.evaluate.neighbors import NEIGHBORS, Nearest, others
from instdisc_jax.gallery import oddities, projection, spreadsheet, store, thumbnails
from instdisc_jax.gallery.store import Gallery
from instdisc_jax.report import evidence, page, verdict, views
from instdisc_jax.runs import layout, metrics
from instdisc_jax.runs.run import Run

log = logging.getLogger(__name__)

MOST_PICTURES = 20_000
MOST_BYTES = 56_000_000
_VIEWED_PIXELS, _EXAMPLES, _VIEWS = 2**21, 5, 7
_POINTS = 500  # On a curve.
_CURVES = {
    "loss": "Loss",
    "bank_knn_top1": "kNN accuracy against the bank, %",
    "bank_similarity": "Similarity of a bank row to its fresh embedding",
    "bank_dimensions": "Dimensions that the bank's rows spread over",
    "nearest_same_class": "Nearest negatives in the same class, %",
    "relatives_same_class": "Relatives in the same class, %",
    "learning_rate": "Learning rate",
    "images_per_second": "Images per second",
}


class Request(NamedTuple):
    gallery: str | None = None
    against: str | None = None
    threshold: float = duplicates.THRESHOLD
    flags: tuple[str, ...] = ()  # What else a command needs to open the run in the same way.


def render(run: Run, request: Request) -> str:
    log.info("Embedding the pictures.")
    found = store.of(run, request.gallery)
    other = None if request.against is None else store.other(run, request.against)
    log.info("Drawing the map, and looking for copies among %d.", len(found.ids))
    near = others(found.embeddings, np.arange(len(found.ids)), NEIGHBORS)
    with ThreadPoolExecutor(1) as pool:  # Comparing small pictures leaves cores idle.
        drawn = pool.submit(projection.project, found.embeddings, near[1])
        groups = duplicates.groups(found, request.threshold, other)
    log.info("Judging the embeddings.")
    data, shown = _content(run, request, found, groups, near, drawn.result())
    log.info("Making thumbnails.")
    each = max(MOST_BYTES - len(page.render(data, [])), MOST_BYTES / 4) / len(shown)
    urls = thumbnails.of(found, [x.row for x in shown if x.gallery is found], each)
    urls += thumbnails.of(other or found, [x.row for x in shown if x.gallery is not found], each)
    return page.render(data, urls)


def _content(
    run: Run,
    request: Request,
    found: Gallery,
    groups: list[duplicates.Group],
    near: Nearest,
    places: Float[np.ndarray, "n 2"],
) -> tuple[dict[str, Any], list[duplicates.Member]]:
    """Also gives the pictures that have thumbnails, which come first in the page's numbering."""
    count, labels, records = len(found.ids), found.labels(), metrics.read(run.path)
    members = [x for group in groups for x in group]
    kept = ~np.isin(np.arange(count), [x.row for x in members if x.kind and x.gallery is found])
    outliers, doubts = (
        oddities.outliers(found.embeddings, near, kept),
        oddities.doubts(near, labels),
    )
    judged, examples = _judged(run, found, np.flatnonzero(kept), records)

    # Past the limit, those that the page's lists name come before a random sample.
    named = [x for row, rows in outliers for x in (row, *rows)] + [x[0] for x in doubts + examples]
    named += [x.row for x in members[: MOST_PICTURES // 2] if x.gallery is found]
    order = dict.fromkeys(named + np.random.default_rng(0).permutation(count).tolist())
    mapped = sorted(list(order)[:MOST_PICTURES])
    shown = [duplicates.Member(found, row) for row in mapped]
    shown += [x for x in members[: MOST_PICTURES // 2] if x.gallery is not found]
    listed = [*shown, *members, *(duplicates.Member(found, x) for x in np.unique(near[1][mapped]))]
    every = {(x.gallery is found, int(x.row)): x for x in listed}
    place = {key: number for number, key in enumerate(every)}

    def ours(rows: Any) -> list[int]:
        return [place[True, row] for row in rows]

    table = iter(duplicates.table(groups))
    source = found.dataset.source if found.dataset else run.settings.data.source
    return {
        "title": run.path.name,
        "step": run.step,
        "source": source,
        "total": count,
        "gone": found.pictures is None,
        "commands": _commands(run, request, source),
        "verdict": judged,
        "classes": found.dataset.classes if found.dataset else [],
        "ids": [x.id for x in every.values()],
        "paths": [x.gallery.path(x.row) for x in every.values()],
        "facts": [
            [*x.gallery.notes["size"][x.row].tolist(), int(x.gallery.notes["bytes"][x.row])]
            for x in every.values()
        ],
        "labels": [int(labels[row]) if own else -1 for own, row in every],
        "cells": projection.cells(places[mapped]).tolist(),
        "neighbors": [ours(rows) for rows in near[1][mapped].tolist()],
        "similarities": np.rint(1000 * near[0][mapped]).astype(int).tolist(),
        "columns": list(map(_cell, duplicates.COLUMNS)),
        "groups": [
            [
                {
                    "picture": place[x.gallery is found, x.row],
                    "kind": x.kind,
                    "cells": list(map(_cell, next(table).values())),
                }
                for x in group
            ]
            for group in groups
        ],
        "outliers": [ours([row, *rows]) for row, rows in outliers],
        "doubts": [[place[True, row], *rest] for row, *rest in doubts],
        "views": [[place[True, row], urls] for row, urls in examples],
        "curves": _curves(records),
        "evaluations": [
            results.describe(x) + f" ({x.get('data')})" for x in results.read_all(run.path)
        ],
        "leftOut": _left_out(run, found),
        "config": [[key, str(value)] for key, value in run.settings.flat().items()],
    }, shown


def _judged(
    run: Run, found: Gallery, rows: np.ndarray, records: list[dict[str, Any]]
) -> tuple[dict[str, Any], list[Any]]:
    """The verdict, and a few rows with their views."""
    rows, source = evidence.sampled(run, rows), found.dataset.source if found.dataset else ""
    made = np.zeros((0, _VIEWS, 1, 1, 3), np.uint8)
    if found.pictures and run.settings.data.source:
        count = np.clip(_VIEWED_PIXELS // run.settings.data.image_size**2, _EXAMPLES, 256)
        made = views.of(run.settings, found.pictures.subset(rows[:count]), _VIEWS)
    facts = evidence.gather(run, found, rows, made[:, 0], records)
    urls = [[thumbnails.data_url(x, 8000) for x in some] for some in made[:_EXAMPLES]]
    return verdict.of(run, facts, len(made), source), list(zip(rows.tolist(), urls, strict=False))


def _commands(run: Run, request: Request, source: str) -> dict[str, str]:
    """With whole paths, so that they run in any folder."""

    def command(name: str, *arguments: str) -> str:
        return shlex.join(["instdisc", name, str(run.path), *arguments, *request.flags])

    copies = [f"--gallery={source}"] * (request.gallery is not None)
    copies += [f"--against={_whole(request.against)}"] if request.against else []
    return {
        "duplicates": command(
            "duplicates", *copies, f"--threshold={request.threshold}", "--out=duplicates.csv"
        ),
        "export": command("embed", source, "--whole", "--out=embeddings.parquet"),
    }


def _whole(source: str) -> str:
    return source if source == "demo" or ":" in source else str(paths.locate(source))


def _left_out(run: Run, found: Gallery) -> list[tuple[str, str]]:
    if found.dataset and found.pictures:
        return sorted((found.dataset.unlisted | found.pictures.unreadable).items())
    return sorted(layout.read_unreadable(run.path).items())


def _curves(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    curves = []
    for key, title in _CURVES.items():
        points = [(r["epoch"], r[key]) for r in records if r.get(key) is not None]
        if points:
            curves.append({"title": title, "points": points[:: len(points) // _POINTS + 1]})
    return curves


def _cell(value: str | float) -> str:
    return spreadsheet.csv([value], []).decode("utf-8-sig", "replace")[:-2]  # type: ignore[list-item]
