"""Turns an analysis into the page's data. `page/data.js` describes it from the page's side."""

import os
import re
import shlex
from typing import Any

import numpy as np
from jaxtyping import Int

from instdisc_jax.data import readings
from instdisc_jax.data.sources.lists import Action
from instdisc_jax.evaluate import results
from instdisc_jax.gallery import projection, thumbnails
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.report import wording
from instdisc_jax.report.analysis import Analysis
from instdisc_jax.report.findings import Outlier
from instdisc_jax.report.groups import Member
from instdisc_jax.report.history import History
from instdisc_jax.runs import layout
from instdisc_jax.runs.snapshot import Snapshot

Json = dict[str, Any]

_VIEW_BYTES = 8000


def of(
    run: Snapshot, found: Analysis, mapped: Int[np.ndarray, " n"], flags: tuple[str, ...]
) -> Json:
    """Returns the data, with a square of the map for each of the `mapped` rows.

    `flags` are what else a command needs to open the run in the same way.
    """
    gallery, verdict = found.gallery, found.verdict
    collections = _collections(found.galleries)
    cells = dict(zip(mapped.tolist(), projection.cells(found.places[mapped]).tolist(), strict=True))
    if gallery.pictures:
        left_out = gallery.dataset.unlisted | gallery.pictures.unreadable
    else:
        left_out = layout.read_unreadable(run.path)
    return {
        "title": collections[0]["name"],
        "encoder": wording.encoder(run),
        "collections": collections,
        "gone": gallery.pictures is None,
        "commands": _commands(run, gallery.dataset.source, collections[0]["csv"], flags),
        "verdict": {
            "kind": verdict.kind.value,
            "headline": wording.headline(run, verdict),
            "facts": wording.facts(verdict),
            "advice": [(wording.REMEDIES[x.remedy], x.command) for x in verdict.advice],
        },
        "notClasses": wording.not_classes(verdict.evidence),
        **_pictures(found),
        "cells": [cells.get(row) for row in range(len(gallery.ids))],
        "neighbors": found.near[1].tolist(),
        "similarities": np.rint(1000 * found.near[0]).astype(int).tolist(),
        "clusters": found.clusters,
        "groups": [
            [_member(x, found.against is not None) for x in group] for group in found.groups
        ],
        "outliers": [_outlier(x, found.scores.threshold) for x in found.outliers],
        "scores": found.scores._asdict(),
        "doubts": [doubt._asdict() for doubt in found.doubts],
        "training": _training(run, found.history) if found.history else None,
        "evaluations": [
            f"{results.describe(x)} ({x.get('data')})" for x in results.read_all(run.path)
        ],
        "leftOut": sorted(left_out.items()),
    }


def _collections(galleries: list[Collection]) -> list[Json]:
    found: list[Json] = []
    for gallery in galleries:
        source, start = gallery.dataset.source, found[-1]["end"] if found else 0
        name = os.path.basename(readings.parse(source)[1])
        if found and name == found[0]["name"]:
            name += " (against)"
        # Only what every browser leaves alone in the name of a download.
        stem = "-".join(re.findall(r"\w+", re.sub(r"(-decisions)?\.csv$", "", name)))
        found.append(
            {
                "name": name,
                "source": source,
                "folder": str(gallery.dataset.folder or ""),
                "csv": f"{stem or 'pictures'}-decisions.csv",
                "start": start,
                "end": start + len(gallery.ids),
            }
        )
    return found


def _commands(run: Snapshot, source: str, csv: str, flags: tuple[str, ...]) -> dict[str, str]:
    """Returns the commands that the page suggests. They work from any folder that has the CSV."""
    opening = [flag for flag in flags if not flag.startswith("--config.")]
    words = {
        "eval": ["eval", str(run.path), f"--data={csv}", *opening],
        "train": ["train", csv],
        "export": ["embed", str(run.path), source, "--whole", "--out=embeddings.parquet", *flags],
    }
    return {name: shlex.join(["instdisc", *rest]) for name, rest in words.items()}


def _pictures(found: Analysis) -> Json:
    """Returns the id, label, split, size and digest of every picture, for the page's CSV."""
    ids, labels, splits, facts, digests = list[str](), list[str](), list[str](), [], []
    for gallery in found.galleries:
        named, notes = gallery.dataset.splits, gallery.notes
        split_of = {id_: name for name, split in named.items() for id_ in split.ids}
        unlabelled = gallery is found.gallery and found.verdict.evidence.not_classes
        classes = [] if unlabelled else gallery.dataset.classes
        ids += gallery.ids
        labels += [classes[n] if classes and n >= 0 else "" for n in gallery.labels().tolist()]
        splits += [split_of.get(id_, "train") for id_ in gallery.ids]
        facts += np.column_stack([notes.field("size"), notes.field("bytes")]).tolist()
        # The letter keeps a spreadsheet from taking it for a number.
        digests += [f"x{digest >> 32:08x}" for digest in notes.field("digest").tolist()]
    return {"ids": ids, "labels": labels, "splits": splits, "facts": facts, "digests": digests}


def _member(member: Member, is_leak: bool) -> Json:
    reason = wording.LEAK if is_leak and member.action is Action.REVIEW else member.reason
    # What follows "and" is about the kept one, and differs from group to group.
    return member._asdict() | {"reason": reason, "cause": reason.partition(", and ")[0]}


def _outlier(outlier: Outlier, threshold: float | None) -> Json:
    return {
        "picture": outlier.picture,
        "score": outlier.score,
        "reason": wording.outlier(outlier, threshold),
        "heat": "" if outlier.heat is None else thumbnails.data_url(outlier.heat, _VIEW_BYTES),
        "nearest": outlier.nearest,
    }


def _training(run: Snapshot, history: History) -> Json:
    curves = []
    for metric, points in history.curves.items():
        title, note = wording.CURVES[metric]
        curves.append({"title": title, "note": note, "points": points})
    return {
        "curves": curves,
        "views": [
            [row, [thumbnails.data_url(view, _VIEW_BYTES) for view in some]]
            for row, some in history.views.items()
        ],
        "config": [[key, str(value)] for key, value in run.settings.flat().items()],
    }
