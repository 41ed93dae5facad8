"""The report's lists, as plain data: copies, outliers, doubtful labels and clusters."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

from instdisc_jax.duplicates.groups import Group
from instdisc_jax.gallery import sketches
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.neighbors import NEIGHBORS, Nearest, others
from instdisc_jax.gallery.once import Originals
from instdisc_jax.gallery.rows import sample
from instdisc_jax.jobs import clustering, labelling
from instdisc_jax.jobs import outliers as scoring

_LEAST_LISTED, _BINS = 60, 40
_FAR_OUT = 3  # Interquartile ranges above the upper quartile: Tukey's outer fence.
_TYPICAL = 2000  # Pictures from which usual brightness, size and so on are taken.
_BLANK = 3  # The standard deviation of a blank picture's grey levels.
# The words for far less and for far more of each of `_traits`.
_TRAIT_WORDS = [
    ("darker", "brighter"),
    ("fainter", "harsher"),
    ("smoother", "noisier"),
    ("smaller", "larger"),
    ("taller", "wider"),
]


def copies(gallery: Collection, groups: list[Group]) -> list[list[dict[str, Any]]]:
    """Returns the groups. Pictures of another gallery are numbered after this one's."""
    return [
        [
            {
                "picture": int(x.row) + (0 if x.gallery is gallery else len(gallery.ids)),
                "kind": x.kind,
                "action": x.action,
                "reason": x.reason,
                "box": x.gallery.notes[x.row]["box"].astype(float).round(3).tolist(),
            }
            for x in group
        ]
        for group in groups
    ]


def _traits(notes: np.ndarray) -> Float[np.ndarray, "n 5"]:
    """Returns each picture's brightness, contrast, roughness, log area and log aspect ratio."""
    grey = notes["sketches"][:, sketches.WHOLE].astype(np.float32)
    width, height = np.log(notes["size"].T)
    roughness = np.abs(np.diff(grey, axis=2)).mean((1, 2))
    return np.stack(
        [grey.mean((1, 2)), grey.std((1, 2)), roughness, width + height, width - height], 1
    )


def _reason(traits: Float[np.ndarray, "5"], usual: Float[np.ndarray, "3 5"], ratio: float) -> str:
    """Returns why a picture scores high. `usual` holds the traits' quartiles."""
    # The last term keeps a trait that hardly varies, such as a common size, from being named.
    margin = 1.5 * (usual[2] - usual[0]) + (10, 5, 2, 1, 0.5)
    words = [
        less if value < low else more
        for value, low, high, (less, more) in zip(
            traits, usual[0] - margin, usual[2] + margin, _TRAIT_WORDS, strict=True
        )
        if not low <= value <= high
    ]
    distance = f"Its nearest pictures are {ratio:,.1f} times as far away as is usual here."
    if traits[1] < _BLANK:
        return f"It is blank, or nearly. {distance}"
    return f"It is much {' and '.join(words)} than the others. {distance}" if words else distance


def outliers(gallery: Collection, rows: Int[np.ndarray, " n"], near: Nearest) -> dict[str, Any]:
    """Returns the highest scores among `rows`, which hold no copies, and how all are spread."""
    # Those that have a copy among their nearest search again, so that no copy hides an outlier.
    distinct, found = np.isin(np.arange(len(gallery.ids)), rows), (near[0].copy(), near[1].copy())
    if len(again := np.flatnonzero(distinct & ~distinct[near[1]].all(1))):
        found[0][again], found[1][again] = others(gallery.embeddings, again, NEIGHBORS, distinct)
    scored = scoring.of_neighbors(found)
    scores, nearest = scored.scores[rows], scored.nearest[rows]
    lower, median, upper = np.quantile(scores, (0.25, 0.5, 0.75))
    unusual = int((scores > upper + _FAR_OUT * (upper - lower)).sum())
    listed = np.argsort(-scores, kind="stable")[: max(unusual, min(_LEAST_LISTED, len(rows) // 5))]
    typical = gallery.notes[rows[sample(len(rows), _TYPICAL)]]
    usual = np.quantile(_traits(typical), (0.25, 0.5, 0.75), axis=0)
    return {
        "outliers": [
            {
                "picture": int(rows[n]),
                "score": _rounded(scores[n]),
                "reason": _reason(traits, usual, scores[n] / max(median, 1e-6)),
                "nearest": nearest[n][nearest[n] >= 0].tolist(),
            }
            for n, traits in zip(listed, _traits(gallery.notes[rows[listed]]), strict=True)
        ],
        "scores": {
            "low": _rounded(scores.min()),
            "high": _rounded(scores.max()),
            "counts": np.histogram(scores.astype(float), _BINS)[0].tolist(),
            "total": len(rows),
            "unusual": unusual,
        },
    }


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def doubts(
    gallery: Collection, labels: Int[np.ndarray, " N"], originals: Originals
) -> list[dict[str, Any]]:
    """Returns every label that `instdisc labels` doubts, the most doubtful first."""
    if len(np.unique(labels[labels >= 0])) < 2:
        return []
    found = labelling.doubts(gallery.embeddings, labels, originals)
    classes = gallery.dataset.classes
    return [
        {"picture": int(row), "suggested": classes[label], "confidence": _rounded(confidence)}
        for row, label, confidence in zip(*found, strict=True)
    ]


def clusters(gallery: Collection, originals: Originals) -> list[list[int]]:
    """Returns the rows of each cluster, from its centre outwards."""
    import sklearn.cluster  # noqa: F401  # The limit applies only to what is loaded.

    # This runs beside the search for copies, where OpenMP's threads would spin for a busy core.
    with threadpool_limits(1, "openmp"):
        order, assigned, _ = clustering.in_order(gallery.embeddings, originals)
    return [rows.tolist() for rows in np.split(order, np.bincount(assigned).cumsum()[:-1])]
