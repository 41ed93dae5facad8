"""A fitted classifier as programs get it: fit it, keep it, call it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from etils import epath

from instdisc_jax.gallery.collection import Collection
from instdisc_jax.jobs import classifier_fitting, classifying, fitted, layers
from instdisc_jax.jobs.classifier import Model


class Classifier:
    """Gives rows of id, label, confidence and familiar, and `actual` if pictures have labels."""

    def __init__(
        self, model: Model, gallery_of: Callable[[Any], Any], known: Collection | None = None
    ):
        self.model, self._gallery_of, self._known = model, gallery_of, known
        self.classes, self.summary = model.classes, model.summary

    def __call__(self, pictures: Any) -> list[dict[str, Any]]:
        gallery = self._gallery_of(pictures)
        self.model.derived(gallery)  # First, since its pass makes the embeddings too.
        asked = classifying.labelled(gallery, gallery.given_labels)
        return classifying.by_model(asked, self.model, self._known)


def wanted_grids(gallery: Collection, count: int) -> list[str]:
    """Returns the layers to try beside the embedding, for so many labelled pictures."""
    return layers.grids(gallery.encoder) if count <= classifier_fitting.MOST_WITH_GRIDS else []


def fit(
    gallery: Collection,
    given: Mapping[str, Any] | None,
    voting: tuple[int, float],
    path: epath.Path | None,
    grids: bool = True,
) -> Model:
    """Returns the model for the gallery's labels or those `given`, and keeps it at `path`.

    If the one that is there was fitted to the same pictures and labels, it returns that.
    """
    listed = gallery.listed
    if given is None:
        classifying.require_two(gallery, listed.labels)
    labels = (listed.labels, listed.about.classes) if given is None else (listed.ids, given)
    key = fitted.checksum(gallery.encoder.fingerprint, voting, listed.digests, *labels)
    stored = fitted.read_if_sound(path)
    if grids and stored.get("key") == key and (gallery.away or not stored["away"]):
        return Model.of(stored)

    tried = []
    if grids and given is None:
        tried = wanted_grids(gallery, int((listed.labels >= 0).sum()))
        gallery.prepare(tried, listed.labels >= 0)
    _, numbers, classes = classifying.examples(gallery, given)
    if grids and given is not None:
        tried = wanted_grids(gallery, int((numbers >= 0).sum()))
    tried = tried if gallery.has(tried, np.flatnonzero(numbers >= 0)) else []
    model = classifier_fitting.fit(gallery, numbers, classes, tried, *voting)
    if grids:
        source = gallery.dataset.source if given is None else ""
        fitted.keep(path, gallery, model.values() | {"key": key, "source": source})
    return model
