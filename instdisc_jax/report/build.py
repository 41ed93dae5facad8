"""Makes the report: analyses the gallery, chooses the pictures to show, and renders the page."""

import logging
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from instdisc_jax.data.sources.lists import Action
from instdisc_jax.duplicates import groups as duplicates
from instdisc_jax.gallery import thumbnails
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.report import analysis, content, findings, page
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
    inspection: findings.Inspection | None = None


def render(run: Snapshot, gallery: Collection, against: Collection | None, request: Request) -> str:
    """Returns the page's HTML."""
    found = analysis.of(run, gallery, against, request.threshold, request.inspection)
    log.info("Making thumbnails.")
    shown = _sample(found)
    data = content.of(run, found, shown[shown < len(gallery.ids)], request.flags)
    budget = max(MOST_BYTES - len(page.render(data, [])), MOST_BYTES / 4)
    compared = np.isin(shown, [member.picture for group in found.groups for member in group])
    return page.render(data, _thumbnails(found.galleries, shown, compared, budget))


def _sample(found: analysis.Analysis) -> Int[np.ndarray, " n"]:
    """Returns the pictures that get a thumbnail: those that the lists name, then others."""
    count = len(found.gallery.ids)
    groups = sorted(found.groups, key=lambda group: all(x.action != Action.REVIEW for x in group))
    lists = [
        list(found.history.views) if found.history else [],
        [member.picture for group in groups for member in group][: MOST_PICTURES // 2],
        [outlier.picture for outlier in found.outliers][: MOST_PICTURES // 10],
        [doubt.picture for doubt in found.doubts[:_FIRST_DOUBTS]],
        [row for outlier in found.outliers[:100] for row in outlier.nearest],
        np.random.default_rng(0).permutation(count).tolist(),
    ]
    ordered = np.array(list(dict.fromkeys(picture for some in lists for picture in some)))
    return np.sort(np.r_[ordered[ordered < count][:MOST_PICTURES], ordered[ordered >= count]])


def _thumbnails(
    galleries: list[Collection],
    shown: Int[np.ndarray, " n"],
    compared: Bool[np.ndarray, " n"],
    budget: float,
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
