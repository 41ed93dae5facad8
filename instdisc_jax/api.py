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
from instdisc_jax.gallery import copies, once, store
from instdisc_jax.gallery.rows import chosen
from instdisc_jax.jobs import classifying, clustering, labelling, outliers, search
from instdisc_jax.runs import snapshot as runs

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

    def __init__(self, run: runs.Snapshot, source: Source | None = None, remember: bool = True):
        self._run, self._remember = run, remember
        self._source = None if source is None else os.fspath(source)
        self._labels: Mapping[str, Any] | None = None  # In place of the source's.

    @functools.cached_property
    def stored(self) -> store.Gallery:
        """The pictures are embedded on first use, so that wrong arguments are refused before."""
        if self._remember or self._source is None:
            return store.of(self._run, self._source)
        return store.other(self._run, self._source)

    @functools.cached_property
    def originals(self) -> once.Originals:
        originals = copies.originals(self.stored)
        if count := np.count_nonzero(originals != np.arange(len(originals))):
            log.info("Each picture counts once: %d of %d are copies.", count, len(originals))
        return originals

    @property
    def ids(self) -> list[str]:
        return self.stored.ids

    @property
    def embeddings(self) -> Float[np.ndarray, "N D"]:
        return self.stored.embeddings

    def with_labels(self, labels: Mapping[str, Any]) -> "Gallery":
        """Returns this gallery with labels by id, for `classify` and `doubtful_labels`.

        None, NaN and "" mean that a picture has no label.
        """
        if unknown := dict(labels).keys() - set(self.ids):
            raise InputError(f"{min(unknown, key=str)} is not the id of a gallery picture.")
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
        distinct, _ = once.distinct(self.originals)
        rows = distinct[labelling.select(chosen(self.embeddings, distinct), count, seed)].tolist()
        return [{"id": self.ids[row], "path": self.stored.path(row)} for row in rows]

    def cluster(self, count: int | None = None, seed: int = 0) -> Rows:
        """Returns rows of id, cluster and similarity to its centre. Chooses `count` if not given.

        The largest cluster is 0 and comes first; within each, the most typical picture does.
        """
        self._require_count(count, seed)
        found = clustering.in_order(self.embeddings, self.originals, count, seed)
        columns = found[0].tolist(), found[1].tolist(), _rounded(found[2])
        return [
            {"id": self.ids[row], "cluster": cluster, "similarity": value}
            for row, cluster, value in zip(*columns, strict=True)
        ]

    def outliers(self, against: "Gallery | Source | None" = None) -> Rows:
        """Returns rows of id, score and the nearest picture's id, the strangest first.

        The score says how unlike the gallery's other pictures each is, or those of `against`.
        """
        normal = self if against is None else self._other(against)
        if against is None:
            known, places = once.distinct(self.originals)
            if len(known) < 2:
                raise InputError("The gallery has one picture and none to compare; give --against.")
            scores, nearest = outliers.score(chosen(self.embeddings, known))
        else:
            found = copies.compared(self.stored, normal.stored)
            rows, places = once.distinct(found.asked)
            known, known_places = once.distinct(found.known)
            twins = np.where(found.twins >= 0, known_places[found.twins], -1)[rows]
            points = chosen(self.embeddings, rows), chosen(normal.embeddings, known)
            scores, nearest = outliers.score(*points, twins)
        order, ids = np.lexsort((places, -scores[places])), normal.ids
        scores, nearest = scores[places[order]], known[nearest[places[order], 0]]
        columns = order.tolist(), _rounded(scores, 2), nearest.tolist()
        return [
            {"id": self.ids[row], "score": score, "nearest": ids[other]}
            for row, score, other in zip(*columns, strict=True)
        ]

    def classify(self, labelled: "Gallery | Source | None" = None, k: int | None = None) -> Rows:
        """Returns rows of id, label, confidence and, for pictures that have one, the actual label.

        `labelled` is a gallery or a source with labels. By default it is this gallery if it comes
        from `with_labels`, and else the run's.
        """
        _require_within("k", k, 1, 1000)
        examples = self if labelled is None and self._labels is not None else self._other(labelled)
        known = classifying.examples(examples.stored, examples._labels)
        asked = classifying.labelled(self.stored, self._labels)
        return classifying.classify(asked, known, k, self._run.settings)

    def doubtful_labels(self) -> Rows:
        """Returns rows of id, label, suggested and confidence, the most doubtful first, for the
        pictures whose neighbours vote for another label.
        """
        _, labels, classes = classifying.examples(self.stored, self._labels)
        rows, suggested, confidence = labelling.doubts(self.embeddings, labels, self.originals)
        columns = rows.tolist(), labels[rows].tolist(), suggested.tolist(), _rounded(confidence)
        return [
            {"id": self.ids[row], "label": classes[old], "suggested": classes[new], "confidence": x}
            for row, old, new, x in zip(*columns, strict=True)
        ]


class Run(runs.Snapshot):
    """Public: `config`, `step`, `ids`, `bank`, `embed`, `gallery` and `evaluate`."""

    def __init__(self, opened: runs.Snapshot):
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
        from instdisc_jax.evaluate import features, protocols

        names = [field.name for field in dataclasses.fields(protocols.Request)]
        for name in sorted(options.keys() - set(names)):
            raise InputError(f"evaluate has no option {name}; it has {', '.join(names)}.")
        request = protocols.Request(protocol, None if data is None else os.fspath(data), **options)
        return protocols.evaluate(self, request, features.embedded)


def load(workdir: Source, step: int | None = None, *, trust_code: bool = False) -> Run:
    """Opens the run at `step`, or at its newest sound checkpoint.

    Without `trust_code`, a run that names outside code gives its config, ids and bank alone.
    """
    return Run(runs.load(workdir, step, trust_code=trust_code))
