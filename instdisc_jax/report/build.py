"""Gathers what the report shows. `page/data.js` describes it from the page's side."""

import logging
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from instdisc_jax.data.split import EVALUATION_SPLITS
from instdisc_jax.duplicates import groups as duplicates
from instdisc_jax.evaluate import results
from instdisc_jax.gallery import copies, once, projection, thumbnails
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.neighbors import NEIGHBORS, Nearest, others
from instdisc_jax.report import evidence, findings, history, page, verdict
from instdisc_jax.runs import layout
from instdisc_jax.runs.snapshot import Snapshot

log = logging.getLogger(__name__)

MOST_PICTURES = 20_000  # That have a thumbnail.
MOST_BYTES = 56_000_000
_THUMBNAIL_SIDE, _COMPARED_SIDE = 640, 1280
_COMPARED_SHARE = 0.3  # Of the thumbnails' bytes, so that copies can be compared large.
_FIRST_DOUBTS = 1000  # That come before a random sample.


class Request(NamedTuple):
    threshold: float = duplicates.THRESHOLD
    flags: tuple[str, ...] = ()  # What else a command needs to open the run in the same way.


def render(run: Snapshot, gallery: Collection, against: Collection | None, request: Request) -> str:
    """Returns the page's HTML."""
    log.info("Embedding the pictures.")
    galleries, count = [gallery] if against is None else [gallery, against], len(gallery.ids)

    log.info("Drawing the map, and looking for copies among %d.", count)
    near = others(gallery.embeddings, np.arange(count), NEIGHBORS)
    originals = copies.originals(gallery)
    with ThreadPoolExecutor(1) as pool:  # Comparing small pictures leaves cores idle.
        clusters = pool.submit(findings.clusters, gallery, originals)
        if jax.device_count() > 1:  # Two threads that search on several devices could deadlock.
            clusters.result()
        places = pool.submit(projection.project, gallery.embeddings, near[1])
        groups = findings.copies(gallery, duplicates.groups(gallery, request.threshold, against))
    repeated = [member["picture"] for group in groups for member in group[1:]]
    kept = np.setdiff1d(np.arange(count), repeated)  # Edited copies are left out too.
    distinct = kept[once.distinct(once.within(originals, kept))[0]]

    log.info("Judging the embeddings.")
    curves = history.curves(run)
    facts, views = evidence.gather(run, gallery, distinct)
    labels = np.full(count, -1) if facts.not_classes else gallery.labels()
    data = {
        **_about(run, request, galleries),
        **_pictures(galleries, labelled=not facts.not_classes),
        **findings.outliers(gallery, distinct, near),
        "groups": groups,
        "doubts": findings.doubts(gallery, labels, originals),
        "clusters": clusters.result(),
        "verdict": verdict.of(run, facts, curves, gallery.dataset.source),
        "notClasses": facts.not_classes,
        "training": history.of(run, curves, views),
    }

    log.info("Making thumbnails.")
    shown = _sample(data, count)
    mapped = shown[shown < count]
    data |= _map(count, mapped, projection.cells(places.result()[mapped]), near)
    budget = max(MOST_BYTES - len(page.render(data, [])), MOST_BYTES / 4)
    compared = np.isin(shown, [member["picture"] for group in groups for member in group])
    return page.render(data, _thumbnails(galleries, shown, compared, budget))


def _about(run: Snapshot, request: Request, galleries: list[Collection]) -> dict[str, Any]:
    """Returns what the page says of the collections and the run. Its commands work anywhere."""
    gallery, source = galleries[0], galleries[0].dataset.source
    collections, start = [], 0
    for each in galleries:
        folder, end = each.dataset.folder, start + len(each.ids)
        place = {"source": each.dataset.source, "folder": str(folder or "")}
        collections.append(place | {"start": start, "end": end})
        start = end

    def command(name: str, *arguments: str) -> str:
        return shlex.join(["instdisc", name, str(run.path), *arguments])

    kind = "run" if run.settings.data.source else "imported model"
    step = f", at step {run.step:,}" if run.step else ""
    if gallery.pictures:
        left_out = gallery.dataset.unlisted | gallery.pictures.unreadable
    else:
        left_out = layout.read_unreadable(run.path)
    opening = [flag for flag in request.flags if not flag.startswith("--config.")]
    return {
        "title": os.path.basename(source),
        "encoder": f"Embedded by the {kind} {run.path.name}{step}.",
        "collections": collections,
        "gone": gallery.pictures is None,
        "commands": {
            "eval": command("eval", "--data=decisions.csv", *opening),
            "train": "instdisc train decisions.csv",
            "export": command(
                "embed", source, "--whole", "--out=embeddings.parquet", *request.flags
            ),
        },
        "evaluations": [
            f"{results.describe(x)} ({x.get('data')})" for x in results.read_all(run.path)
        ],
        "leftOut": sorted(left_out.items()),
    }


def _pictures(galleries: list[Collection], labelled: bool) -> dict[str, Any]:
    """Returns the id, label, split and size of every picture, which the page's CSV needs."""
    ids, labels, splits, facts = list[str](), list[str](), list[str](), []
    for gallery in galleries:
        named = gallery.dataset.splits
        split_of = {id_: name for name, split in named.items() for id_ in split.ids}
        classes = gallery.dataset.classes if labelled else []
        ids += gallery.ids
        labels += [classes[n] if classes and n >= 0 else "" for n in gallery.labels().tolist()]
        splits += [split_of.get(id_, "train") for id_ in gallery.ids]
        facts += np.column_stack(
            [gallery.notes.field("size"), gallery.notes.field("bytes")]
        ).tolist()
    held_out = sorted(set(splits) & set(EVALUATION_SPLITS))
    return {"ids": ids, "labels": labels, "splits": splits, "facts": facts, "heldOut": held_out}


def _sample(data: dict[str, Any], count: int) -> Int[np.ndarray, " n"]:
    """Returns the pictures that get a thumbnail: those that the lists name, then others."""
    groups = sorted(data["groups"], key=lambda group: all(x["action"] != "review" for x in group))
    lists = [
        [row for row, _ in data["training"]["views"]] if data["training"] else [],
        [member["picture"] for group in groups for member in group][: MOST_PICTURES // 2],
        [outlier["picture"] for outlier in data["outliers"]][: MOST_PICTURES // 10],
        [doubt["picture"] for doubt in data["doubts"][:_FIRST_DOUBTS]],
        [row for outlier in data["outliers"][:100] for row in outlier["nearest"]],
        np.random.default_rng(0).permutation(count).tolist(),
    ]
    ordered = np.array(list(dict.fromkeys(picture for some in lists for picture in some)))
    return np.sort(np.r_[ordered[ordered < count][:MOST_PICTURES], ordered[ordered >= count]])


def _map(
    count: int, rows: Int[np.ndarray, " n"], cells: Int[np.ndarray, "n 2"], near: Nearest
) -> dict[str, Any]:
    """Returns the squares and neighbours of these rows, and nothing for the others."""

    def spread(values: np.ndarray, missing: Any) -> list[Any]:
        by_row = dict(zip(rows.tolist(), values.tolist(), strict=True))
        return [by_row.get(row, missing) for row in range(count)]

    return {
        "cells": spread(cells, None),
        "neighbors": spread(near[1][rows], []),
        "similarities": spread(np.rint(1000 * near[0][rows]).astype(int), []),
    }


def _thumbnails(
    galleries: list[Collection], shown: Int[np.ndarray, " n"], compared: np.ndarray, budget: float
) -> list[str]:
    """Returns a URL for each picture of the page; empty for those that are not `shown`."""
    each = budget * (1 - _COMPARED_SHARE * compared.any()) / len(shown)
    larger = each + budget * _COMPARED_SHARE / max(compared.sum(), 1)
    urls = list[str]()
    for gallery in galleries:
        rows, made = shown - len(urls), dict[int, str]()
        inside = (rows >= 0) & (rows < len(gallery.ids))
        for wanted, size, side in (
            (rows[inside & ~compared].tolist(), each, _THUMBNAIL_SIDE),
            (rows[inside & compared].tolist(), larger, _COMPARED_SIDE),
        ):
            made.update(zip(wanted, thumbnails.of(gallery, wanted, size, side), strict=True))
        urls += [made.get(row, "") for row in range(len(gallery.ids))]
    return urls
