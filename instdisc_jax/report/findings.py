"""The report's lists of outliers, doubtful labels and clusters."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from threadpoolctl import threadpool_limits

from instdisc_jax.data.split import Picture
from instdisc_jax.gallery import sketches
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.neighbors import NEIGHBORS, Nearest, others
from instdisc_jax.gallery.once import Originals
from instdisc_jax.gallery.rows import sample
from instdisc_jax.jobs import clustering, labelling
from instdisc_jax.jobs import outliers as scoring

_LEAST_LISTED, _BINS = 60, 40
_FENCE = 1.5  # Interquartile ranges above the upper quartile, after Tukey.
_TYPICAL = 2000  # Pictures from which usual brightness, size and so on are taken.
_MOST_HEATED, _HEAT_SIDE = 500, 280
_BLANK = 3  # The standard deviation of a blank picture's grey levels.


class Trait(enum.Enum):
    """In the order of `_traits`."""

    BRIGHTNESS = enum.auto()
    CONTRAST = enum.auto()
    ROUGHNESS = enum.auto()
    AREA = enum.auto()
    ASPECT = enum.auto()  # Width over height.


class Inspection(NamedTuple):
    """What an inspector says of the gallery. It replaces the distances to the nearest pictures."""

    scores: Float[np.ndarray, " N"]
    threshold: float
    drawn: Callable[[int, int], Picture] | None  # A row with its heat map, at a long side.


class Outlier(NamedTuple):
    picture: int
    score: float
    ratio: float  # Of the score to the median.
    blank: bool
    traits: dict[Trait, bool]  # Those far from the usual, and whether it has more of each.
    nearest: list[int]
    heat: Picture | None = None


class Scores(NamedTuple):
    """How the outlier scores of all pictures are spread."""

    low: float
    high: float
    counts: list[int]  # A histogram.
    total: int
    unusual: int  # Those above the fence, or that fail.
    threshold: float | None = None  # The inspector's.


class Doubt(NamedTuple):
    picture: int
    suggested: str
    confidence: float


def _traits(notes: np.ndarray) -> Float[np.ndarray, "n 5"]:
    """Returns each picture's brightness, contrast, roughness, log area and log aspect ratio."""
    grey = notes["sketches"][:, sketches.WHOLE].astype(np.float32)
    width, height = np.log(notes["size"].T)
    roughness = np.abs(np.diff(grey, axis=2)).mean((1, 2))
    return np.stack(
        [grey.mean((1, 2)), grey.std((1, 2)), roughness, width + height, width - height], 1
    )


def _extremes(traits: Float[np.ndarray, "5"], usual: Float[np.ndarray, "3 5"]) -> dict[Trait, bool]:
    """Returns the traits that lie far outside their quartiles, which `usual` holds."""
    # The last term keeps a trait that hardly varies, such as a common size, from being named.
    margin = _FENCE * (usual[2] - usual[0]) + (10, 5, 2, 1, 0.5)
    limits = zip(Trait, traits, usual[0] - margin, usual[2] + margin, strict=True)
    return {trait: bool(x > high) for trait, x, low, high in limits if not low <= x <= high}


def outliers(
    gallery: Collection,
    rows: Int[np.ndarray, " n"],
    near: Nearest,
    inspection: Inspection | None = None,
) -> tuple[list[Outlier], Scores]:
    """Returns the highest scores among `rows`, which hold no copies, and how all are spread."""
    # Those that have a copy among their nearest search again, so that no copy hides an outlier.
    distinct, found = np.isin(np.arange(len(gallery.ids)), rows), (near[0].copy(), near[1].copy())
    if len(again := np.flatnonzero(distinct & ~distinct[near[1]].all(1))):
        found[0][again], found[1][again] = others(gallery.embeddings, again, NEIGHBORS, distinct)
    scored = scoring.of_neighbors(found)
    scores, nearest = scored.scores[rows], scored.nearest[rows]
    lower, median, upper = np.quantile(scores, (0.25, 0.5, 0.75))
    fence, ratios = upper + _FENCE * (upper - lower), scores / max(median, 1e-6)
    if inspection:
        scores, fence = inspection.scores[rows], inspection.threshold
    unusual = int((scores > fence).sum())
    listed = np.argsort(-scores, kind="stable")[: max(unusual, min(_LEAST_LISTED, len(rows) // 5))]
    typical = gallery.notes[rows[sample(len(rows), _TYPICAL)]]
    usual = np.quantile(_traits(typical), (0.25, 0.5, 0.75), axis=0)
    highest = [
        Outlier(
            picture=int(rows[n]),
            score=_rounded(scores[n]),
            ratio=float(ratios[n]),
            blank=bool(traits[1] < _BLANK),
            traits=_extremes(traits, usual),
            nearest=nearest[n][nearest[n] >= 0].tolist(),
        )
        for n, traits in zip(listed, _traits(gallery.notes[rows[listed]]), strict=True)
    ]
    if inspection and (drawn := inspection.drawn):
        highest[:_MOST_HEATED] = [
            x._replace(heat=drawn(x.picture, _HEAT_SIDE)) for x in highest[:_MOST_HEATED]
        ]
    counts = np.histogram(scores.astype(float), _BINS)[0].tolist()
    low, high = _rounded(scores.min()), _rounded(scores.max())
    return highest, Scores(low, high, counts, len(rows), unusual, inspection and _rounded(fence))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def doubts(gallery: Collection, labels: Int[np.ndarray, " N"], originals: Originals) -> list[Doubt]:
    """Returns every label that `instdisc labels` doubts, the most doubtful first."""
    if len(np.unique(labels[labels >= 0])) < 2:
        return []
    found = labelling.doubts(gallery.embeddings, labels, originals)
    classes = gallery.dataset.classes
    return [
        Doubt(int(row), classes[label], _rounded(confidence))
        for row, label, confidence in zip(*found, strict=True)
    ]


def clusters(gallery: Collection, originals: Originals) -> list[list[int]]:
    """Returns the rows of each cluster, from its centre outwards."""
    import sklearn.cluster  # noqa: F401  # The limit applies only to what is loaded.

    # This runs beside the search for copies, where OpenMP's threads would spin for a busy core.
    with threadpool_limits(1, "openmp"):
        order, assigned, _ = clustering.in_order(gallery.embeddings, originals)
    return [rows.tolist() for rows in np.split(order, np.bincount(assigned).cumsum()[:-1])]
