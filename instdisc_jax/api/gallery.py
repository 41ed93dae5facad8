"""The gallery that programs and commands get: a collection, and the questions asked of it."""

import copy
import os
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from instdisc_jax.data import loose, paths
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import copies, once
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.rows import chosen
from instdisc_jax.jobs import classifying, clustering, labelling, outliers, search

Rows = list[dict[str, Any]]  # `pandas.DataFrame` takes them.
Pictures = Any  # A gallery, a source, or files and images in memory.


def _require_within(name: str, value: int | None, least: int, most: int) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and least <= value <= most):
        raise InputError(f"--{name}={value} must be from {least} to {most}.")


def _rounded(values: Float[np.ndarray, " n"], most: float = 1) -> list[float]:
    return np.minimum(values, most).astype(np.float64).round(6).tolist()


class Gallery(Collection):
    """`Gallery(encoder, pictures, folder=None)`. Row i of `embeddings` belongs to `ids[i]`."""

    _labels: Mapping[str, Any] | None = None  # In place of the source's.
    _default: Callable[[], "Gallery"] | None = None  # Gives the labelled pictures for `classify`.
    _voting = 200, 0.1  # The most neighbours that vote, and the temperature.

    def with_labels(self, labels: Mapping[str, Any]) -> Self:
        """Returns this gallery with labels by id, for `classify` and `doubtful_labels`.

        None, NaN and "" mean that a picture has no label.
        """
        if unknown := dict(labels).keys() - set(self.ids):
            raise InputError(f"{min(unknown, key=str)} is not the id of a gallery picture.")
        labelled = copy.copy(self)
        labelled._labels = dict(labels)
        return labelled

    def _other(self, given: Pictures) -> "Gallery":
        if not isinstance(given, Gallery):
            return Gallery(self.encoder, given, self.store)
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

    def search(self, queries: Any, k: int = 10) -> Rows:
        """Returns rows of query, id and similarity: each query's k nearest, the nearest first.

        A query is an image file, a folder of them, pixels, or the id of a gallery picture.
        """
        _require_within("k", k, 1, 10_000)
        asked = search.embed_queries(self, loose.as_list(queries))
        return [
            {"query": query.name, "id": self.ids[row], "similarity": value}
            for query, similarity, rows in zip(asked, *search.search(self, asked, k), strict=True)
            for row, value in zip(rows.tolist(), _rounded(similarity), strict=True)
        ]

    def duplicates(self, threshold: float | None = None, against: Pictures = None) -> Rows:
        """Returns a row for each picture that has a copy, with its group, action and reason."""
        from instdisc_jax.duplicates import groups

        threshold = groups.checked(threshold)
        other = None if against is None else self._other(against)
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

    def outliers(self, against: Pictures = None) -> Rows:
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
            found = copies.compared(self, normal)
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

    def classify(self, labelled: Pictures = None, k: int | None = None) -> Rows:
        """Returns rows of id, label, confidence and, for pictures that have one, the actual label.

        `labelled` is a gallery or a source with labels. By default it is this gallery if it comes
        from `with_labels`, and else the run's.
        """
        _require_within("k", k, 1, 1000)
        examples = self
        if labelled is not None:
            examples = self._other(labelled)
        elif self._labels is None and self._default:
            examples = self._default()
        known = classifying.examples(examples, examples._labels)
        asked = classifying.labelled(self, self._labels)
        return classifying.classify(asked, known, k, *self._voting)

    def doubtful_labels(self) -> Rows:
        """Returns rows of id, label, suggested and confidence, the most doubtful first, for the
        pictures whose neighbours vote for another label.
        """
        _, labels, classes = classifying.examples(self, self._labels)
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
