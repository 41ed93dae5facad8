"""Measures how good a run's embeddings are, on a sample of the gallery, beside two baselines."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, UInt8

from instdisc_jax import devices
from instdisc_jax.data.split import Numbered, Split
from instdisc_jax.evaluate import baselines
from instdisc_jax.evaluate.monitor import dimensions
from instdisc_jax.gallery import store
from instdisc_jax.gallery.store import Gallery
from instdisc_jax.runs.embedding import Embedder, untrained
from instdisc_jax.runs.run import Run

OURS, UNTRAINED, PIXELS = "this encoder", "the encoder untrained", "raw pixels"
_SAMPLED_PIXELS, _MOST_SAMPLED, _LEAST_SAMPLED = 2**23, 2000, 200
_LEAST_LABELLED = 20


class Evidence(NamedTuple):
    pictures: int  # In the sample.
    similarity: float  # The mean over pairs.
    dimensions: float  # That the embeddings spread over.
    moved: float | None  # How far the weights are from their random start, relative to it.
    losses: tuple[float, float] | None  # Early and late.
    accuracy: dict[str, float]  # Percent, by encoder. Empty without labels.
    labelled: int
    agreement: dict[str, float]  # Percent of views whose nearest picture is their own.


def sampled(run: Run, rows: Int[np.ndarray, "n"]) -> Int[np.ndarray, "m"]:
    """In a random order, so that the first few stand for all."""
    most = np.clip(
        _SAMPLED_PIXELS // run.settings.data.image_size**2, _LEAST_SAMPLED, _MOST_SAMPLED
    )
    return np.random.default_rng(0).permutation(rows[store.sample(len(rows), most)])


def _agreement(
    embedder: Embedder, views: UInt8[np.ndarray, "m S S 3"], points: np.ndarray
) -> float:
    found = embedder(Split(Numbered("", len(views)), views.__getitem__)).values[: len(views)]
    return float(100 * ((found @ points.T).argmax(1) == np.arange(len(views))).mean())


def _losses(run: Run, records: list[dict[str, Any]]) -> tuple[float, float] | None:
    """None where a ramp adds weight as the run goes, since the loss may then rise."""
    losses = [x["loss"] for x in records if x.get("loss") is not None and x["step"] <= run.step]
    if len(losses) < 2 or run.settings.loss.ramp:
        return None
    part = -(-len(losses) // 5)
    return float(np.mean(losses[:part])), float(np.mean(losses[-part:]))


def gather(
    run: Run,
    found: Gallery,
    rows: Int[np.ndarray, "n"],
    views: UInt8[np.ndarray, "m S S 3"],
    records: list[dict[str, Any]],
) -> Evidence:
    """`views` are of the first of the sampled `rows`."""
    config, points, moved = run.settings, {OURS: found.embeddings[rows]}, None
    embedders, pictures = {OURS: run.embedder(whole=True)}, found.pictures
    if config.data.source and not config.init:
        first = untrained(config)
        old, new = (
            np.concatenate(list(map(np.ravel, jax.tree.leaves(x)))) for x in (first[0], run.params)
        )
        moved = float(np.linalg.norm(new - old) / np.linalg.norm(old))
        if pictures:
            embedders[UNTRAINED] = Embedder.of(config, devices.replicate(first), whole=True)
            points[UNTRAINED] = embedders[UNTRAINED](pictures.subset(rows)).values[: len(rows)]
    agreement = {k: _agreement(x, views, points[k]) for k, x in embedders.items() if len(views)}

    labels, accuracy = found.labels()[rows], {}
    known = labels[labels >= 0]
    if pictures and len(known) >= _LEAST_LABELLED and np.ptp(known):
        pixels = baselines.pixels(pictures.subset(rows), config.data.image_size)
        points[PIXELS] = pixels.values[: len(rows)]
        accuracy = {
            name: baselines.left_out_accuracy(x, labels, config.eval.k, config.eval.temperature)
            for name, x in points.items()
        }

    ours = points[OURS].astype(np.float64)
    similarity = (np.square(ours.sum(0)).sum() - len(ours)) / max(len(ours) * (len(ours) - 1), 1)
    return Evidence(
        len(rows),
        float(similarity),
        dimensions(ours),
        moved,
        _losses(run, records),
        accuracy,
        len(known),
        agreement,
    )
