"""What the bank and any labels tell about a run while it trains. Nothing here reaches the step."""

import functools
import logging
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from instdisc_jax import devices
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import knn, labelled, results
from instdisc_jax.gallery import neighbors
from instdisc_jax.method import Bank, axis
from instdisc_jax.method.step import State
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.settings.keys import Settings

log = logging.getLogger(__name__)

_SAMPLE, _NEAREST = 512, 10


def _sample_rows(
    bank: Bank, tags: Int[Array, " R"], rows: Int[Array, " b"]
) -> tuple[Float[Array, "q D"], Int[Array, "q k"]]:
    """Returns all devices' `rows`, and the rows nearest to each, itself included."""
    sample = axis.gather(bank.read(rows), devices.AXIS)
    return sample, neighbors.search(bank.shard, tags, sample, _NEAREST + 1)[1]


def dimensions(points: Float[np.ndarray, "n D"]) -> float:
    """Returns the participation ratio: about how many directions the points spread over."""
    centred = (points - points.mean(0)).astype(np.float64)
    gram = centred.T @ centred
    return float(gram.trace() ** 2 / max(np.square(gram).sum(), 1e-12))


class Monitor:
    def __init__(self, settings: Settings, dataset: Dataset, trained_on: Split):
        self._settings, self._dataset, self._split = settings, dataset, trained_on
        self._sample_rows = devices.pmap(_sample_rows)
        self._reviewed = self._unlabelled = False

    def __call__(self, state: State, values: dict[str, Any], evaluating: bool) -> dict[str, float]:
        scalars = {name: x for name, x in values.items() if not np.ndim(x)}
        if not evaluating:
            return scalars
        return scalars | self._bank(state, values["bank_similarity"]) | self._knn(state)

    @functools.cached_property
    def _labels(self) -> Int[np.ndarray, " N"]:
        return labelled.all_labels(self._split)

    def _bank(self, state: State, similarity: float) -> dict[str, float]:
        """Measures how stale and how spread the rows are, and how alike the nearest negatives."""
        count, known = len(self._split), bool(self._dataset.classes)
        rows = np.random.default_rng(0).choice(count, min(count, _SAMPLE), False)
        shares = [devices.take_share(x.astype(np.int32), -1) for x in (np.arange(count), rows)]
        found = self._sample_rows(state["bank"], *devices.split(shares))
        sample, nearest = (x[: len(rows)] for x in devices.first(found))
        metrics = {"bank_dimensions": dimensions(sample)}
        text = f"The bank's rows are {similarity:.2f} like fresh embeddings, and spread over "
        text += f"{metrics['bank_dimensions']:.0f} of {sample.shape[1]} dimensions."
        if known:
            own, labels = self._labels[rows, None], self._labels[nearest]
            others = (nearest != rows[:, None]) & (nearest >= 0) & (labels >= 0) & (own >= 0)
            if others.any():
                metrics["nearest_same_class"] = share = float(100 * (labels == own)[others].mean())
                text += f" {share:.0f}% of an image's {_NEAREST} nearest negatives share its class."
        log.info("%s", text)
        return metrics

    def _knn(self, state: State) -> dict[str, float]:
        """Returns the accuracy against the bank, or nothing without labels."""
        test, voting = self._dataset.test, self._settings.eval
        if test is None or self._unlabelled:
            return {}
        try:
            labelled.test_split(self._dataset)
            values, valid = Embedder.of(self._settings, (state["params"], state["stats"])).features(
                test
            )
            labels = np.where(devices.from_all_hosts(valid), labelled.all_labels(test), -1)
            if not self._reviewed:
                labelled.review(self._dataset, self._labels, labels, self._split)
        except InputError as error:
            self._unlabelled = True
            log.warning("kNN is skipped. %s", error)
            return {}
        self._reviewed, queries = True, devices.from_all_hosts(values)
        k, words = labelled.usable_k(voting.k, self._labels)
        ranked = knn.rank(state["bank"].shard, self._labels, queries, k, voting.temperature)
        accuracy = results.accuracy(ranked, labels)
        log.info("kNN against the bank, %s: %.1f%%.", words, accuracy["top1"])
        return {"bank_knn_top1": accuracy["top1"], "bank_knn_top5": accuracy["top5"]}
