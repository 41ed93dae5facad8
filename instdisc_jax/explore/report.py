"""One self-contained HTML page about a run. Its data is JSON, which the page shows only as text."""

import json
import string
from pathlib import Path
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from instdisc_jax.config import flatten
from instdisc_jax.evaluate import results
from instdisc_jax.evaluate.neighbors import nearest
from instdisc_jax.explore import duplicates, gallery, pictures
from instdisc_jax.runs import layout, metrics
from instdisc_jax.runs.run import Run

SEARCHED = 20_000  # Pictures searched for duplicates and outliers.
MAPPED = 1_000
_NEIGHBORS, _OUTLIERS, _GROUPS, _MEMBERS, _EXAMPLES, _VIEWS = 10, 20, 50, 12, 5, 7
_POINTS = 2_000  # On a curve.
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


def render(run: Run, source: str | None = None) -> str:
    folder = Path(__file__).parent
    # With no "<" in it, no name can end the script element.
    data = json.dumps(content(run, source)).replace("<", "\\u003c")
    parts = {kind: (folder / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js")}
    return string.Template(parts.pop("html")).substitute(parts, data=data, plotly=get_plotlyjs())


def content(run: Run, source: str | None) -> dict[str, Any]:
    found = gallery.of(run, source, most=SEARCHED)
    count = len(found.ids)
    mapped = gallery.sample(count, MAPPED).tolist()
    groups = duplicates.groups(found)
    similarity, _ = nearest(found.embeddings, found.embeddings, _NEIGHBORS + 1)
    outliers = np.argsort(similarity.mean(1), kind="stable")[: min(_OUTLIERS, count // 5)].tolist()
    examples = [mapped[n] for n in gallery.sample(len(mapped), _EXAMPLES)]

    rows = sorted(
        {*mapped, *outliers, *(r for group in groups[:_GROUPS] for r in group[:_MEMBERS])}
    )
    place = {row: number for number, row in enumerate(rows)}
    similarity, nearby = nearest(found.embeddings[rows], found.embeddings[rows], _NEIGHBORS + 1)

    def neighbors(n: int) -> list[tuple[int, float]]:
        pairs = zip(nearby[n].tolist(), similarity[n].tolist(), strict=True)
        return [(other, round(value, 3)) for other, value in pairs if other != n][:_NEIGHBORS]

    cells, views = pictures.map_cells(found.embeddings[mapped]).tolist(), []
    if found.pictures and run.num_instances:
        views = pictures.views(run.config, found.pictures.subset(examples), _VIEWS)
    unreadable = found.pictures.unreadable if found.pictures else layout.read_unreadable(run.path)
    return {
        "title": run.path.name,
        "step": run.step,
        "source": source or run.config.data.source,
        "counts": {"total": count + found.left_out, "searched": count, "groups": len(groups)},
        "caution": duplicates.caution(groups),
        "gone": found.pictures is None,
        "pictures": [
            {"id": found.ids[row], "url": url, "neighbors": neighbors(place[row])}
            for row, url in zip(rows, pictures.thumbnails(found, rows), strict=True)
        ],
        "map": [[place[row], *cell] for row, cell in zip(mapped, cells, strict=True)],
        "groups": [
            {"size": len(group), "members": [place[row] for row in group[:_MEMBERS]]}
            for group in groups[:_GROUPS]
        ],
        "outliers": [place[row] for row in outliers],
        "views": [[place[row], urls] for row, urls in zip(examples, views, strict=False)],
        "curves": _curves(metrics.read(run.path)),
        "evaluations": [
            {key: x for key, x in result.items() if key != "per_class"}
            for result in results.read_all(run.path)
        ],
        "unreadable": list(unreadable.items()),
        "config": [[key, str(value)] for key, value in flatten(run.config).items()],
    }


def _curves(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    curves = []
    for key, title in _CURVES.items():
        points = [(r["epoch"], r[key]) for r in records if r.get(key) is not None]
        if points:
            x, y = zip(*points[:: len(points) // _POINTS + 1], strict=True)
            curves.append({"title": title, "x": x, "y": y})
    return curves
