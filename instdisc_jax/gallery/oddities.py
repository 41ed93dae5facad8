"""Pictures that deserve a second look: those unlike all others, and those with a doubtful label."""

import numpy as np
from jaxtyping import Bool, Float, Int

from instdisc_jax.evaluate import knn
from instdisc_jax.evaluate.neighbors import Nearest, others

_MOST_OUTLIERS, _MOST_DOUBTS, _SHOWN = 30, 200, 5
_SURE = 0.75  # Of the neighbours' vote.

Odd = tuple[int, list[int]]  # A row, and its nearest.


def outliers(
    embeddings: Float[np.ndarray, "N D"], found: Nearest, kept: Bool[np.ndarray, "N"]
) -> list[Odd]:
    """The least like their nearest. Only `kept` pictures count, so no copy hides an outlier."""
    similarity, rows = found[0].copy(), found[1].copy()
    if len(again := np.flatnonzero(kept & ~kept[rows].all(1))):
        similarity[again], rows[again] = others(embeddings, again, rows.shape[1], kept)
    order = np.argsort(similarity[:, :_SHOWN].clip(-1).sum(1), kind="stable")
    chosen = order[kept[order]][: min(_MOST_OUTLIERS, kept.sum() // 5)]
    return [(row, [x for x in rows[row, :_SHOWN].tolist() if x >= 0]) for row in chosen.tolist()]


def doubts(found: Nearest, labels: Int[np.ndarray, "N"]) -> list[tuple[int, int, float]]:
    """Rows whose neighbours agree on another label; that label; and its share. The surest first."""
    if not found[1].size:
        return []
    winners, shares = (
        x[:, 0] for x in knn.vote(found[0], labels[found[1]], 0.1, max(labels.max() + 1, 1))
    )
    rows = np.flatnonzero((labels >= 0) & (winners != labels) & (shares >= _SURE))
    rows = rows[np.argsort(-shares[rows], kind="stable")][:_MOST_DOUBTS]
    return [(row, int(winners[row]), round(float(shares[row]), 2)) for row in rows.tolist()]
