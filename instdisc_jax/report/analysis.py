"""Finds all that the report tells of a gallery, as values. `content.py` puts them into words."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float
from threadpoolctl import threadpool_limits

from instdisc_jax.gallery import once, projection
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.neighbors import NEIGHBORS, Nearest, others
from instdisc_jax.report import evidence, findings, groups, history, verdict
from instdisc_jax.runs.snapshot import Snapshot

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Analysis:
    """A picture is a row of the gallery or, numbered after those, a row of `against`."""

    gallery: Collection
    against: Collection | None
    near: Nearest
    places: Float[np.ndarray, "N 2"]
    groups: list[groups.Group]
    outliers: list[findings.Outlier]
    scores: findings.Scores
    doubts: list[findings.Doubt]
    clusters: list[list[int]]
    verdict: verdict.Verdict
    history: history.History | None

    @property
    def galleries(self) -> list[Collection]:
        return [self.gallery] if self.against is None else [self.gallery, self.against]


def _start(pool: ThreadPoolExecutor, job: Callable[..., T], *arguments: Any) -> Future[T]:
    started = pool.submit(job, *arguments)
    if jax.device_count() > 1:  # Two threads that work on several devices could deadlock.
        started.result()
    return started


def of(
    run: Snapshot,
    gallery: Collection,
    against: Collection | None,
    threshold: float,
    inspection: findings.Inspection | None = None,
) -> Analysis:
    log.info("Embedding the pictures.")
    rows, originals = np.arange(len(gallery.ids)), gallery.originals

    log.info("Judging the embeddings, drawing the map, and looking for copies among %d.", len(rows))
    # No one job keeps every core busy. Beside the others, BLAS's threads would only spin.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        find_copies = functools.partial(groups.of, gallery, against, threshold)
        # Whether bare folders are classes is known only from the evidence.
        waits = gallery.dataset.label_origin == "folders"
        copies = None if waits else _start(pool, find_copies, True)
        clusters = _start(pool, findings.clusters, gallery, originals)
        near = others(gallery.embeddings, rows, NEIGHBORS)
        places = _start(pool, projection.project, gallery.embeddings, near[1])
        facts, views = evidence.gather(run, gallery, once.distinct(originals)[0])
        labelled = not facts.not_classes
        doubts = findings.doubts(gallery, gallery.labels(), originals) if labelled else []
        found = copies.result() if copies else find_copies(labelled)

    repeated = [member.picture for group in found for member in group[1:]]
    kept = np.setdiff1d(rows, repeated)  # Edited copies are left out too.
    distinct = kept[once.distinct(once.within(originals, kept))[0]]
    outliers, scores = findings.outliers(gallery, distinct, near, inspection)
    curves = history.curves(run)
    return Analysis(
        gallery=gallery,
        against=against,
        near=near,
        places=places.result(),
        groups=found,
        outliers=outliers,
        scores=scores,
        doubts=doubts,
        clusters=clusters.result(),
        verdict=verdict.of(run, facts, curves, gallery.dataset.source),
        history=history.History(curves, views) if run.settings.data.source and run.step else None,
    )
