"""Fits an `inspector.Model` to a gallery of good pictures, in one pass through the encoder."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from instdisc_jax.errors import InputError
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.neighbors import unit
from instdisc_jax.jobs import conformal, inspector, patches
from instdisc_jax.jobs.inspector import Model

log = logging.getLogger(__name__)

MOST_PICTURES, _POOL, _BANK = 2000, 80_000, 4096  # The last two count patches.
_FIRST = 32  # Pictures to which the patches' description is fitted.
_MOST_SIBLINGS = 11
_STANDS_OUT = 0.2  # Above the correlation with the next nearest.


def _joined(batches: list[dict[str, np.ndarray]], name: str) -> np.ndarray:
    return np.concatenate([batch[name] for batch in batches])


def _described(
    batches: Iterator[dict[str, np.ndarray]], whole: str, maps: list[str]
) -> tuple[patches.Describer | None, list[dict[str, np.ndarray]]]:
    """Returns the describer, and each batch's digests, wholes and patches. Maps are too large."""
    first, describer, kept = list[dict[str, np.ndarray]](), None, []
    while sum(len(x[whole]) for x in first) < _FIRST and (batch := next(batches, None)):
        first.append(batch)
    if maps and first:
        describer = patches.Describer.fit({name: _joined(first, name)[:_FIRST] for name in maps})
    for batch in itertools.chain(first, batches):
        wholes = unit(batch[whole])
        described = describer(batch) if describer else wholes[:, None, None]
        kept.append(
            {"digest": batch["digest"], "whole": wholes, "patches": described.astype(np.float16)}
        )
    return describer, kept


def _siblings(described: Float[np.ndarray, "n H W D"]) -> Bool[np.ndarray, "n n"]:
    """Marks each picture, and any others of the same item: copies, bursts, another lamp.

    Those are held out with it, or the threshold would suit only items that have been seen. They
    correlate with it, place by place, far more than its other neighbours do.
    """
    count = len(described)
    layout = described[:, ::3, ::3].astype(np.float32)
    layout = (layout - layout.mean((1, 2), keepdims=True)).reshape(count, -1)  # Without its tint.
    layout = unit(layout - layout.mean(0))
    correlation = layout @ layout.T
    usual = np.sort(correlation, 1)[:, -min(_MOST_SIBLINGS + 2, count // 2 + 1), None]
    return (correlation > usual + _STANDS_OUT) | np.eye(count, dtype=bool)


def _bank(
    described: Float[np.ndarray, "n H W D"], siblings: Bool[np.ndarray, "n n"]
) -> tuple[Float[np.ndarray, "M D"], Float[np.ndarray, "n H W"]]:
    """Returns the bank, and each patch's distance from it without its picture and siblings.

    A patch in the bank stands for others like it. Where it is held out, the nearest of those takes
    its place, or the gap would make good pictures look stranger than new ones do.
    """
    flat = described.reshape(-1, described.shape[3])
    drawn = np.random.default_rng(0).permutation(len(flat))[:_POOL]
    pool, owners = flat[drawn].astype(np.float32), drawn // (len(flat) // len(described))
    chosen, squares, stand_ins = patches.coreset(pool, _BANK), np.square(pool).sum(1), []
    for part in np.array_split(chosen, len(chosen) // 128 + 1):
        gaps = -2 * pool[part] @ pool.T + squares
        gaps[siblings[owners[part]][:, owners]] = np.inf
        stand_ins.append(pool[gaps.argmin(1)])
    bank, instead = pool[chosen], np.concatenate(stand_ins)
    held_out = [
        patches.distances(own.astype(np.float32), np.where(left_out[:, None], instead, bank))
        for own, left_out in zip(described, siblings[:, owners[chosen]], strict=True)
    ]
    return bank, np.array(held_out)


def fit(gallery: Collection, whole: str, maps: list[str]) -> Model:
    """Returns the model with no threshold yet."""
    listed, rng = gallery.listed, np.random.default_rng(0)
    distinct, rows = np.unique(listed.digests, return_index=True)
    rows = rng.permutation(rows[distinct > 0])[:MOST_PICTURES]
    describer, batches = _described(gallery.stream([whole, *maps], rows), whole, maps)
    if (count := sum(len(batch["digest"]) for batch in batches)) < 2:
        raise InputError(f"{gallery.dataset.source} has too few good pictures; give at least two.")
    digests, wholes, described = (_joined(batches, x) for x in ("digest", "whole", "patches"))
    del batches
    siblings = _siblings(described)

    similarity = np.where(siblings, np.nan, wholes @ wholes.T)
    held_out = np.zeros(count, inspector.findings(described.shape[1:3]))
    held_out["whole"] = 1 + np.nanmean(np.sort(-similarity, 1)[:, : inspector.NEIGHBORS], 1)
    held_out["nearest"] = np.nanargmax(similarity, 1)

    bank = np.zeros((0, 0), np.float32)
    if describer:
        bank, held_out["patches"] = _bank(described, siblings)
    names = dict(zip(listed.digests[::-1].tolist(), listed.ids[::-1], strict=True))
    ids = [names.get(digest, "") for digest in digests.tolist()]
    return Model(ids, digests, whole, wholes, describer, bank, held_out, 0.0)


def with_threshold(model: Model, false_alarms: float) -> Model:
    count, needed = len(model.ids), conformal.needed(false_alarms)
    if count < needed:
        log.warning(
            f"{count} good pictures are too few for {false_alarms:.1%} false alarms, which takes "
            f"{needed}; expect about {1 / (count + 1):.0%}."
        )
    threshold = conformal.threshold(model.scores(model.held_out), false_alarms)
    return dataclasses.replace(model, false_alarms=false_alarms, threshold=threshold)
