"""What labels tell about a run while it trains. Nothing here reaches the step."""

import functools
import logging
from typing import Any

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import knn, labelled, results
from instdisc_jax.method.step import State
from instdisc_jax.runs.embedding import Embedder

log = logging.getLogger(__name__)

_MOST_LOOKUPS = 1024  # A label may cost reading its image.


class Monitor:
    def __init__(self, config: ConfigDict, dataset: Dataset, trained_on: Split):
        self._config, self._dataset, self._split = config, dataset, trained_on
        self._reviewed = self._hopeless = False

    def __call__(self, state: State, values: dict[str, Any], evaluating: bool) -> dict[str, float]:
        found = self._relatives(values["relatives"]) if "relatives" in values else {}
        found |= self._knn(state) if evaluating else {}
        return {name: x for name, x in values.items() if not np.ndim(x)} | found

    @functools.cached_property
    def _labels(self) -> Int[np.ndarray, "N"]:
        return labelled.all_labels(self._split)

    def _knn(self, state: State) -> dict[str, float]:
        """Accuracy against the bank, which stays where it is. Empty without labels."""
        test, settings = self._dataset.test, self._config.eval
        if test is None or self._hopeless:
            return {}
        try:
            labelled.test_split(self._dataset)
            values, valid = Embedder.of(self._config, (state["params"], state["stats"]))(test)
            labels = np.where(devices.from_all_hosts(valid), labelled.all_labels(test), -1)
            if not self._reviewed:
                labelled.review(self._dataset, self._labels, labels, self._split)
        except InputError as error:
            self._hopeless = True
            log.warning("kNN is skipped. %s", error)
            return {}
        self._reviewed, queries = True, devices.from_all_hosts(values)
        k, words = labelled.usable_k(settings.k, self._labels)
        ranked = knn.rank(state["bank"].shard, self._labels, queries, k, settings.temperature)
        accuracy = results.accuracy(ranked, labels)
        log.info("kNN against the bank, %s: %.1f%%.", words, accuracy["top1"])
        return {"bank_knn_top1": accuracy["top1"], "bank_knn_top5": accuracy["top5"]}

    def _relatives(self, rows: Int[np.ndarray, "B 1+K"]) -> dict[str, float]:
        """Given images' rows and their relatives', the percentage that share the image's class."""
        if not self._dataset.classes:
            return {}
        rows = rows[rows[:, 0] >= 0][: max(_MOST_LOOKUPS // rows.shape[1], 1)]
        labels = self._split.labels(rows.ravel()).reshape(rows.shape)
        same = (labels[:, 1:] == labels[:, :1])[(labels[:, 1:] >= 0) & (labels[:, :1] >= 0)]
        return {"relatives_same_class": float(100 * same.mean())} if same.size else {}
