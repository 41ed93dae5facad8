"""The Python interface to a run and its galleries. The commands print what it returns."""

import copy
import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from instdisc_jax.data.sources.arrays import is_one_image
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import knn
from instdisc_jax.gallery import classifying, clustering, labelling, outliers, search, store
from instdisc_jax.runs import run as runs

log = logging.getLogger(__name__)

Rows = list[dict[str, Any]]  # `pandas.DataFrame` takes them.
Source = str | os.PathLike[str]


def _require_within(name: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and least <= value <= most):
        raise InputError(f"--{name}={value} must be from {least} to {most}.")


def _rounded(values: Float[np.ndarray, " n"], most: float = 1) -> list[float]:
    return np.minimum(values, most).astype(np.float64).round(6).tolist()


class Gallery:
    """Pictures with their embeddings. Row i of `embeddings` belongs to `ids[i]`."""

    def __init__(self, run: runs.Run, source: Source | None = None, remember: bool = True):
        self._run, self._remember = run, remember
        self._source = None if source is None else os.fspath(source)
        self._labels: Mapping[str, Any] | None = None  # In place of the source's.

    @functools.cached_property
    def stored(self) -> store.Gallery:
        """The pictures are embedded on first use, so that wrong arguments are refused before."""
        if self._remember or self._source is None:
            return store.of(self._run, self._source)
        return store.other(self._run, self._source)

    @property
    def ids(self) -> list[str]:
        return self.stored.ids

    @property
    def embeddings(self) -> Float[np.ndarray, "N D"]:
        return self.stored.embeddings

    def with_labels(self, labels: Mapping[str, Any]) -> "Gallery":
        """Returns this gallery with labels by id, for `classify` and `doubtful_labels`."""
        for name in sorted(labels.keys() - set(self.ids), key=str):
            raise InputError(f"{name} is not the id of a gallery picture.")
        labelled = copy.copy(self)
        labelled._labels = dict(labels)
        return labelled

    def _other(self, given: "Gallery | Source | None") -> "Gallery":
        if not isinstance(given, Gallery):
            return Gallery(self._run, given, remember=False)
        if (given._run.path, given._run.step) != (self._run.path, self._run.step):
            raise InputError("The two galleries are of different runs or steps; use one for both.")
        return given

    def _require_count(self, count: int | None, seed: int) -> None:
        _require_within("count", count, 1, clustering.MOST_CLUSTERS)
        _require_within("seed", seed, 0, 2**32 - 1)
        if count is not None and count > len(self.ids):
            raise InputError(f"--count={count} is more than the {len(self.ids)} pictures.")

    def search(self, queries: runs.Image | Iterable[runs.Image], k: int = 10) -> Rows:
        """Returns rows of query, id and similarity: each query's k nearest, the nearest first.

        A query is an image file, a folder of them, pixels, or the id of a gallery picture.
        """
        _require_within("k", k, 1, 10_000)
        given: Any = [queries] if is_one_image(queries) else queries
        asked = search.embed_queries(self._run, list(given))
        return [
            {"query": query.name, "id": self.ids[row], "similarity": value}
            for query, similarity, rows in zip(
                asked, *search.search(self.stored, asked, k), strict=True
            )
            for row, value in zip(rows.tolist(), _rounded(similarity), strict=True)
        ]

    def duplicates(
        self, threshold: float | None = None, against: "Gallery | Source | None" = None
    ) -> Rows:
        """Returns a row for each picture that has a copy, with its group, action and reason."""
        from instdisc_jax.duplicates import groups

        threshold = groups.checked(threshold)
        other = None if against is None else self._other(against).stored
        return groups.table(groups.groups(self.stored, threshold, other))

    def select(self, count: int, seed: int = 0) -> Rows:
        """Returns rows of id and path: varied pictures to label, the most common kinds first."""
        self._require_count(count, seed)
        rows = labelling.select(self.embeddings, count, seed)
        return [{"id": self.ids[row], "path": self.stored.path(row)} for row in rows]

    def cluster(self, count: int | None = None, seed: int = 0) -> Rows:
        """Returns rows of id, cluster and similarity to its centre. Chooses `count` if not given.

        The largest cluster is 0 and comes first; within each, the most typical picture does.
        """
        self._require_count(count, seed)
        assigned, similarity, _ = clustering.cluster(self.embeddings, count, seed)
        order = np.lexsort((-similarity, assigned))
        columns = order.tolist(), assigned[order].tolist(), _rounded(similarity[order])
        return [
            {"id": self.ids[row], "cluster": cluster, "similarity": value}
            for row, cluster, value in zip(*columns, strict=True)
        ]

    def outliers(self, against: "Gallery | Source | None" = None) -> Rows:
        """Returns rows of id, score and the nearest picture's id, the strangest first.

        The score says how unlike the gallery's other pictures each is, or those of `against`.
        """
        normal = None if against is None else self._other(against).stored
        if normal is None and len(self.ids) < 2:
            raise InputError("The gallery has one picture and none to compare; give --against.")
        scores, nearest = outliers.score(self.embeddings, normal.embeddings if normal else None)
        order, ids = np.argsort(-scores, kind="stable"), (normal or self).ids
        columns = order.tolist(), _rounded(scores[order], 2), nearest[order, 0].tolist()
        return [
            {"id": self.ids[row], "score": score, "nearest": ids[other]}
            for row, score, other in zip(*columns, strict=True)
        ]

    def classify(self, labelled: "Gallery | Source | None" = None, k: int | None = None) -> Rows:
        """Returns rows of id, label, confidence and, for pictures that have one, the actual label.

        `labelled` is a gallery or a source with labels; by default, the run's gallery.
        """
        _require_within("k", k, 1, 1000)
        examples = self._other(labelled)
        known = classifying.examples(examples.stored, examples._labels)
        settings, count = self._run.settings.eval, int((known.labels >= 0).sum())
        asked, k = self.stored, k or knn.default_k(count, settings.k)
        log.info("The %d nearest of %d labelled pictures vote.", min(k, count), count)
        return classifying.classify(asked, known, k, settings.temperature)

    def doubtful_labels(self) -> Rows:
        """Returns rows of id, label, suggested and confidence, the most doubtful first, for the
        pictures whose neighbours vote for another label.
        """
        _, labels, classes = classifying.examples(self.stored, self._labels)
        rows, suggested, confidence = labelling.doubts(self.embeddings, labels)
        columns = rows.tolist(), labels[rows].tolist(), suggested.tolist(), _rounded(confidence)
        return [
            {"id": self.ids[row], "label": classes[old], "suggested": classes[new], "confidence": x}
            for row, old, new, x in zip(*columns, strict=True)
        ]


class Run(runs.Run):
    """Public: `config`, `step`, `ids`, `bank`, `embed`, `gallery` and `evaluate`."""

    def __init__(self, opened: runs.Run):
        vars(self).update(vars(opened))

    def gallery(self, source: Source | None = None) -> Gallery:
        """Returns the gallery of `source`, or the run's own. Embeds only what is new."""
        gallery = Gallery(self, source)
        _ = gallery.stored
        return gallery

    def evaluate(
        self, protocol: str = "knn", data: Source | None = None, **options: Any
    ) -> dict[str, Any]:
        """Returns what `instdisc eval --json` prints. `options` are that command's flags."""
        from instdisc_jax.evaluate import protocols

        names = [field.name for field in dataclasses.fields(protocols.Request)]
        for name in sorted(options.keys() - set(names)):
            raise InputError(f"evaluate has no option {name}; it has {', '.join(names)}.")
        request = protocols.Request(protocol, None if data is None else os.fspath(data), **options)

        def stored(dataset: Any) -> tuple[list[str], np.ndarray]:
            return store.refresh(self, dataset)[:2]

        return protocols.evaluate(self, request, stored)


def load(workdir: Source, step: int | None = None, *, trust_code: bool = False) -> Run:
    """Opens the run at `step`, or at its newest sound checkpoint.

    Without `trust_code`, a run that names outside code gives its config, ids and bank alone.
    """
    return Run(runs.load(workdir, step, trust_code=trust_code))
