"""The gallery that programs and commands get: a collection, and the questions asked of it."""

import copy
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from etils import epath
from jaxtyping import Float

from instdisc_jax.api import classifier, inspector
from instdisc_jax.api.classifier import Classifier
from instdisc_jax.api.inspector import FALSE_ALARMS, Inspector
from instdisc_jax.data import loose, paths
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import once
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.gallery.rows import chosen
from instdisc_jax.jobs import classifying, clustering, labelling, outliers, search
from instdisc_jax.runs import agreement
from instdisc_jax.runs.snapshot import Snapshot

log = logging.getLogger(__name__)

Rows = list[dict[str, Any]]  # `pandas.DataFrame` takes them.
Pictures = Any  # A gallery, a source, or files and images in memory.


def _require_within(name: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and least <= value <= most):
        raise InputError(f"--{name}={value} must be from {least} to {most}.")


def _rounded(values: Float[np.ndarray, " n"], most: float = 1) -> list[float]:
    return np.minimum(values, most).astype(np.float64).round(6).tolist()


class Owner(NamedTuple):
    """What a gallery takes from the run that opened it."""

    gallery: Callable[[], "Gallery"] | None = None  # The run's own.
    classifier: Callable[[], Classifier] | None = None
    folder: epath.Path | None = None  # Where fitted models are kept.
    voting: tuple[int, float] = 200, 0.1  # The most neighbours that vote, and the temperature.
    whole: str = EMBEDDING  # The output by which the inspector compares whole pictures.

    def path(self, name: str) -> epath.Path | None:
        return self.folder and self.folder / f"{name}.npz"


class Gallery(Collection):
    """`Gallery(encoder, pictures, folder=None)`. Row i of `embeddings` belongs to `ids[i]`."""

    given_labels: Mapping[str, Any] | None = None  # In place of the source's.
    owner = Owner()

    def with_labels(self, labels: Mapping[str, Any]) -> Self:
        """Returns this gallery with labels by id, for `classify` and `doubtful_labels`.

        None, NaN and "" mean that a picture has no label.
        """
        if unknown := dict(labels).keys() - set(self.ids):
            raise InputError(f"{min(unknown, key=str)} is not the id of a gallery picture.")
        labelled = copy.copy(self)
        labelled.given_labels = dict(labels)
        return labelled

    def other(self, given: Pictures) -> "Gallery":
        """Returns a gallery of other pictures, with the same encoder and store."""
        if not isinstance(given, Gallery):
            given = Gallery(self.encoder, given, self.store)
            given.owner = self.owner
        if (given.encoder.fingerprint, given.encoder.framing) != (
            self.encoder.fingerprint,
            self.encoder.framing,
        ):
            raise InputError("The two galleries are of different runs or steps; use one for both.")
        return given

    def _require_count(self, count: int | None, seed: int) -> None:
        _require_within("count", count, 1, clustering.MOST_CLUSTERS)
        _require_within("seed", seed, 0, 2**32 - 1)
        if count is not None and count > len(self.ids):
            raise InputError(f"--count={count} is more than the {len(self.ids)} pictures.")

    def search(self, queries: Any, k: int = 10, student: Snapshot | None = None) -> Rows:
        """Returns rows of query, id and similarity: each query's k nearest, the nearest first.

        A query is an image file, a folder of them, pixels, or the id of a gallery picture. A
        `student` is a run that this gallery's taught, and embeds the queries more quickly.
        """
        _require_within("k", k, 1, 10_000)
        asker: Collection = self
        if student:
            agreement.require_taught(student, self.encoder)
            asker = Collection(student.encoder, [], student.store)
        asked = search.embed_queries(asker, loose.as_list(queries, self.encoder.framing.channels))
        return [
            {"query": query.name, "id": self.ids[row], "similarity": value}
            for query, similarity, rows in zip(asked, *search.search(self, asked, k), strict=True)
            for row, value in zip(rows.tolist(), _rounded(similarity), strict=True)
        ]

    def duplicates(self, threshold: float | None = None, against: Pictures = None) -> Rows:
        """Returns a row for each picture that has a copy, with its group, action and reason."""
        from instdisc_jax.duplicates import groups

        threshold = groups.checked(threshold)
        other = None if against is None else self.other(against)
        return groups.table(groups.groups(self, threshold, other))

    def select(self, count: int, seed: int = 0) -> Rows:
        """Returns rows of id and path: varied pictures to label, the most common kinds first."""
        self._require_count(count, seed)
        distinct, _ = once.distinct(self.originals)
        rows = distinct[labelling.select(chosen(self.embeddings, distinct), count, seed)].tolist()
        return [{"id": self.ids[row], "path": self.path(row)} for row in rows]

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

    def outliers(self, against: Pictures = None, false_alarms: float = FALSE_ALARMS) -> Rows:
        """Returns rows of id, score and the nearest picture's id, the strangest first.

        The score says how unlike the gallery's other pictures each is. With `against`, the rows are
        those of an `inspector` of these good pictures.
        """
        if against is not None:
            rows = self.other(against).inspector(false_alarms)(self)
            return sorted(rows, key=lambda row: -row["score"])
        known, places = once.distinct(self.originals)
        if len(known) < 2:
            raise InputError("The gallery has one picture and none to compare; give --against.")
        scores, nearest = outliers.score(chosen(self.embeddings, known))
        order = np.lexsort((places, -scores[places]))
        scores, nearest = scores[places[order]], known[nearest[places[order], 0]]
        columns = order.tolist(), _rounded(scores, 2), nearest.tolist()
        return [
            {"id": self.ids[row], "score": score, "nearest": self.ids[other]}
            for row, score, other in zip(*columns, strict=True)
        ]

    def inspector(self, false_alarms: float = FALSE_ALARMS) -> Inspector:
        """Takes these pictures for good, and fits what tells others from them. A run keeps it.

        At most that share of new good pictures should fail.
        """
        model = inspector.fit(self, self.owner.whole, false_alarms, self.owner.path("inspector"))
        return Inspector(model, self.other, self)

    def classifier(self) -> Classifier:
        """Fits the classifier that suits this gallery's labels best. A run keeps it."""
        path = self.owner.path("classifier")
        return Classifier(
            classifier.fit(self, self.given_labels, self.owner.voting, path), self.other, self
        )

    def classify(self, labelled: Pictures = None, k: int | None = None) -> Rows:
        """Returns the rows of a `classifier` of `labelled` or, given `k`, of the paper's vote.

        By default `labelled` is this gallery if it comes from `with_labels`. Else it is the run's
        own pictures or, without `k`, those that the run's classifier was last fitted to.
        """
        _require_within("k", k, 1, 1000)
        of_run = labelled is None and self.given_labels is None
        examples = self if labelled is None else self.other(labelled)
        if k is None and not self.away:
            fitted = (of_run and self.owner.classifier or examples.classifier)()
            log.info("%s", fitted.summary)
            return fitted(self)
        examples = self.owner.gallery() if of_run and self.owner.gallery else examples
        if k is None:  # Of pictures that are away, only the embeddings are known.
            model = classifier.fit(
                examples, examples.given_labels, self.owner.voting, None, grids=False
            )
            return Classifier(model, self.other, examples)(self)
        known = classifying.examples(examples, examples.given_labels)
        asked = classifying.labelled(self, self.given_labels)
        return classifying.by_vote(asked, known, k, self.owner.voting[1])

    def doubtful_labels(self) -> Rows:
        """Returns rows of id, label, suggested and confidence, the most doubtful first, for the
        pictures that a classifier fitted to the others puts in another class.
        """
        _, labels, classes = classifying.examples(self, self.given_labels)
        rows, suggested, confidence = labelling.doubts(self.embeddings, labels, self.originals)
        columns = rows.tolist(), labels[rows].tolist(), suggested.tolist(), _rounded(confidence)
        return [
            {"id": self.ids[row], "label": classes[old], "suggested": classes[new], "confidence": x}
            for row, old, new, x in zip(*columns, strict=True)
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the embeddings as .npz or, with a map and neighbours, as .parquet."""
        from instdisc_jax.jobs import export

        export.write(self, paths.locate(path))
