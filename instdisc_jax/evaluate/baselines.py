"""A trained encoder's kNN accuracy beside the untrained encoder's and raw pixels'."""

import numpy as np
from jaxtyping import Float, Int

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.crops import Framing
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.data.workers import Workers
from instdisc_jax.evaluate import knn, labelled, readout, results
from instdisc_jax.gallery import voting
from instdisc_jax.runs import embedding
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.settings.keys import Data

KS = (1, 2, 3, 5, 10, 20, 50, 100, 200)
_MOST_SIDE = 32  # Larger pictures are shrunk for the comparison of pixels.


def pixels(split: Split, side: int, data: Data | None = None) -> labelled.Examples:
    """Returns the central pixels. With a run's `data`, they have its aspect and any bands."""
    aspect, channels = (data.aspect, data.channels) if data else (1.0, 0)
    framing = Framing(min(side, _MOST_SIDE), fit="floor", aspect=aspect, channels=channels)
    rows = devices.host_share(len(split))
    shape = len(rows), *framing.shape[:2], channels or loading.survey(split).channels
    (loaded,) = loading.each(split, rows, shape, Workers(), framing, framing.dtype)
    values = loaded.pixels
    if data and channels:  # Else the band with the largest unit would decide.
        values = (values - np.array(data.mean, "f4")) / np.array(data.std, "f4")
    return labelled.Examples(values.reshape(len(rows), -1), labelled.all_labels(split))


def accuracies(
    train: labelled.Examples, test: labelled.Examples, ks: tuple[int, ...], temperature: float
) -> dict[int, float]:
    shards, queries = train.mapped(), devices.from_all_hosts(test.values)
    ranked = knn.rank_at_each(shards, train.labels, queries, ks, temperature)
    return {k: results.accuracy(x, test.labels)["top1"] for k, x in zip(ks, ranked, strict=True)}


def left_out_accuracy(
    points: Float[np.ndarray, "n F"], labels: Int[np.ndarray, " n"], most_k: int, temperature: float
) -> float:
    """Returns the top-1 kNN accuracy, in percent, of each labelled row against the others."""
    k = voting.default_k(int((labels >= 0).sum()), most_k)
    return results.accuracy(voting.leave_one_out(points, labels, k, temperature), labels)["top1"]


def compare(run: Snapshot, dataset: Dataset) -> str:
    config, splits = run.settings, (dataset.train, labelled.test_split(dataset))
    labels = [labelled.all_labels(split) for split in splits]
    labelled.review(dataset, labels[0], labels[1], dataset.train)
    (k, words), temperature = labelled.usable_k(config.eval.k, labels[0]), config.eval.temperature
    data = config.data
    start = devices.replicate(embedding.untrained(config))
    untrained = readout.embedder(config, start, dataset.train)
    encoders = {"trained": run.embedder(), "untrained": untrained}
    rows = {}
    for name, embedder in encoders.items():
        train, test = (labelled.examples(embedder, split) for split in splits)
        rows[f"{name} encoder, {words}"] = accuracies(train, test, (k,), temperature)[k]
    train, test = (pixels(x, data.image_size, data) for x in splits)
    ks = {k, *(labelled.usable_k(x, train.labels)[0] for x in KS)}
    by_k = accuracies(train, test, tuple(sorted(ks)), temperature)
    best = max(by_k, key=by_k.__getitem__)
    rows |= {f"raw pixels, {words}": by_k[k], f"raw pixels at their best, k = {best}": by_k[best]}
    count = np.count_nonzero(test.labels >= 0)
    lines = [f"  {name:<35} {top1:5.1f}%" for name, top1 in rows.items()]
    return "\n".join([f"kNN accuracy on {count} held-out images, with fresh embeddings:", *lines])
