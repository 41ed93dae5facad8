"""Fits the `adapter` head to a collection, in closed form, from one pass through the backbone.

The head is one matrix. It shrinks the part that all the pictures share, and the directions in
which a picture differs from its nearest neighbours, so that what sets groups apart counts more.
It does so only as far as the collection has such groups: in a collection of one kind, the shared
part is what tells an outsider. docs/pretrained.md has the measurements.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from etils import epath
from jaxtyping import Bool, Float

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.gallery.neighbors import others, unit
from instdisc_jax.gallery.rows import Rows, sample
from instdisc_jax.gallery.store import short_hash
from instdisc_jax.gallery.whitening import whitening_matrix
from instdisc_jax.method.step import Weights
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.runs.snapshot import Snapshot, store_of
from instdisc_jax.settings.keys import Settings

log = logging.getLogger(__name__)

_MOST_FITTED = 4096  # Pictures. More are sampled.
# A fixed share of a large collection, so that its size and its copies do not pass for groups.
_LEAST_NEIGHBORS, _NEIGHBOR_SHARE = 10, 0.01
# The strength rises from 0 to 1 as neighbours' mean cosine, without the shared part, crosses this.
_GROUPED = 0.4, 0.6
_SHARED_KEPT = 0.25  # At full strength. With none, outsiders would be lost among the rest.
_FLOOR = 5.0  # Directions with less than so many times the mean variance are left as they are.


class Fit(NamedTuple):
    matrix: Float[np.ndarray, "F F"]
    strength: float  # From 0, where all cosines stay as they are, to 1.


class Adapted(NamedTuple):
    head: Weights  # The `Adapter`'s stats.
    rows: Float[np.ndarray, "n D"]  # This host's share of the bank.
    valid: Bool[np.ndarray, " n"]  # False for padding and unreadable pictures.


def fit(features: Float[np.ndarray, "n F"], dim: int | None = None) -> Fit:
    """Returns the head for these pooled features. Its first `dim` columns keep the most of them."""
    points, (count, width) = unit(features), features.shape
    shared = unit(points.mean(0, keepdims=True))
    rest = points - points @ shared.T @ shared
    matrix, strength = np.eye(width, dtype=np.float32), 0.0
    k = min(max(_LEAST_NEIGHBORS, int(_NEIGHBOR_SHARE * count)), count // 4)
    if k and np.abs(rest).max() > 1e-4:  # Else the pictures are too few, or all the same.
        similarity, neighbors = others(rest, np.arange(count), k)
        strength = float(np.interp(similarity.mean(), _GROUPED, (0, 1)))
    if strength:
        differences = rest - sum(rest[column] for column in neighbors.T) / k
        covariance = differences.T @ differences / count
        # Exact copies do not differ at all, and their rounding errors are not to be whitened.
        floor = max(_FLOOR * float(np.trace(covariance)) / min(count, width), 1e-8)
        whitening = whitening_matrix(covariance, strength / 2, floor)
        kept = 1 - strength * (1 - _SHARED_KEPT)
        kept *= float(np.linalg.norm(rest @ whitening) / np.linalg.norm(rest))
        kept /= float(np.linalg.norm(shared @ whitening))
        matrix = whitening - (1 - kept) * shared.T @ (shared @ whitening)
    if dim and dim < width:
        outputs = unit(points @ matrix)
        matrix = matrix @ np.linalg.eigh(outputs.T @ outputs)[1][:, ::-1]
    return Fit(matrix, strength)


def _embedded(
    features: Float[np.ndarray, "n F"], stats: Weights, params: Weights
) -> Float[np.ndarray, "n D"]:
    """Returns what the `Adapter` with these weights gives, with no copy of a large input."""
    matrix = stats["whitening"] @ params["kernel"]
    result = np.empty((len(features), matrix.shape[1]), np.float32)
    for start in range(0, len(features), _MOST_FITTED):
        rows = slice(start, start + _MOST_FITTED)
        result[rows] = unit((features[rows] - stats["centre"]) @ matrix)
    return result


def _backbone(s: Settings, weights: Sequence[Weights]) -> Embedder:
    """Returns the encoder without its head, and so with one fingerprint before and after."""
    bare = [{name: x[name] for name in x if name == "backbone"} for x in weights]
    headless = s.replace({"model.head": "none"})
    return Embedder.of(headless, devices.replicate(bare), whole=True)


def _stores_features(s: Settings) -> bool:
    return s.model.frozen and jax.process_count() == 1


def adapt(
    s: Settings, path: epath.Path, dataset: Dataset, split: Split, weights: Sequence[Weights]
) -> Adapted:
    """Embeds the pictures once, and fits a head to those of `split` alone."""
    if s.train.minutes and not s.train.epochs:
        log.info("Adapting takes one pass over the images, whatever the time budget.")
    backbone = _backbone(s, weights)
    if _stores_features(s):
        store = store_of(path, s, backbone)
        gallery = Collection(backbone, dataset, store, outputs=["pooled"], keep=True)
        if s.data.fraction == 1:  # Then the same pass serves the other splits.
            gallery.require(["pooled"])
        pooled, valid = map(devices.take_share, gallery.embeddings_of(split))
    else:
        pooled, valid = backbone.features(split, "pooled")
    loading.require_most(split, devices.from_all_hosts(valid))
    drawn = sample(len(pooled), _MOST_FITTED // jax.process_count())
    drawn_features = devices.from_all_hosts(pooled[drawn])[devices.from_all_hosts(valid[drawn])]
    matrix, strength = fit(drawn_features, s.model.dim)
    if strength:
        log.info(
            "Fitted the head to %d images, at %.0f%% strength.", len(drawn_features), 100 * strength
        )
    else:
        log.info("These images form no clear groups, so the head keeps their features as they are.")
    head = {"centre": np.zeros(len(matrix), np.float32), "whitening": np.float32(matrix)}
    return Adapted(head, _embedded(pooled, head, weights[0]["head"]), valid)


def store_gallery(run: Snapshot) -> None:
    """Turns any features that `adapt` stored into the run's embeddings, with no second pass."""
    if run.settings.model.head != "adapter" or not _stores_features(run.settings):
        return
    backbone = _backbone(run.settings, (run.params, run.stats))
    parts = run.store.column(backbone, "pooled").parts
    if parts and "readout" not in run.stats:
        digests, pooled = np.concatenate([x.digests for x in parts]), np.asarray(Rows(*parts))
        embeddings = _embedded(pooled, run.stats["head"], run.params["head"])
        run.store.column(run.encoder, EMBEDDING).add(digests, embeddings)
    if not run.store.failed:
        run.store.drop(short_hash(backbone.fingerprint))
