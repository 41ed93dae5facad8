"""A run, with all that can be done with it. Each command is one of its methods or a gallery's."""

import contextlib
import dataclasses
import functools
import logging
import os
from typing import Any

import numpy as np

from instdisc_jax.api.classifier import Classifier, wanted_grids
from instdisc_jax.api.gallery import Gallery, Owner, Pictures
from instdisc_jax.api.inspector import Inspector, checked, key_of
from instdisc_jax.data import loose, paths
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import pruning
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.jobs import classifier, fitted, inspector, inspector_fitting
from instdisc_jax.runs import layout, old_galleries
from instdisc_jax.runs.embedding import as_vector
from instdisc_jax.runs.snapshot import Snapshot

log = logging.getLogger(__name__)

Path = str | os.PathLike[str]

_LAST, _FITTED = "galleries/last.json", "fitted"


class Run(Snapshot):
    """Methods import what only they need, so that a search starts quickly."""

    def gallery(self, pictures: Pictures = None, *, lazy: bool = False) -> Gallery:
        """Returns the gallery of these pictures, or the run's own. Embeds only what is new: at once
        or, if `lazy`, on first use.

        A run with no pictures of its own remembers the last source that it was given here.
        """
        gallery = self.features(self._default_source() if pictures is None else pictures)
        if not self.settings.data.source and loose.is_source(pictures):
            source = gallery.dataset.source
            if source != layout.read_derived(self.path / _LAST, "source").get("source"):
                with contextlib.suppress(OSError):  # The run may be read-only.
                    layout.write_json(self.path / _LAST, {"source": source})
        if not lazy:
            labelled = gallery.listed.labels >= 0
            if labelled.any() and gallery.lacks_embeddings():  # This spares `classifier` a pass.
                gallery.prepare(wanted_grids(gallery, int(labelled.sum())), labelled)
            gallery.require([EMBEDDING])
        return gallery

    def features(self, pictures: Pictures, layer: str = EMBEDDING, whole: bool = True) -> Gallery:
        """Returns a lazy gallery whose `embeddings` are of any layer, or of the run's own crop."""
        encoder = self.encoder if whole else self.embedder()
        gallery = Gallery(encoder, pictures, self.store, outputs=[as_vector(layer)])
        gallery.owner = Owner(
            functools.partial(self.gallery, lazy=True),
            self._current_classifier,
            self.path / _FITTED,
            (self.settings.eval.k, self.settings.eval.temperature),
            # Adapting suits the embedding to groups, and would hide defects.
            "pooled" if self.settings.model.head == "adapter" else EMBEDDING,
        )
        return gallery

    def _default_source(self) -> str:
        source = self.settings.data.source
        if not source:
            if not (source := layout.read_derived(self.path / _LAST, "source").get("source", "")):
                raise InputError(
                    f"{self.path} holds imported weights and no images; give --gallery=FOLDER."
                )
            log.info("Using the last gallery, %s.", source)
        return self.store.successor(source)

    def _gallery_of(self, pictures: Pictures) -> Gallery:
        """Also takes a gallery, if it is of this run's encoder."""
        return self.features([]).other(pictures)

    def _fitted(self, name: str, command: str) -> dict[str, Any]:
        if not (path := self.path / _FITTED / f"{name}.npz").exists():
            raise InputError(f"{self.path} has no {name} yet; {command} fits one.")
        if (values := fitted.read(path))["encoder"] != self.encoder.fingerprint:
            raise InputError(f"{path} was fitted to other weights; {command} fits it again.")
        return values

    def classifier(self) -> Classifier:
        """Returns the classifier that was last fitted. It needs none of its pictures."""
        values = self._fitted("classifier", "`classify --gallery=LABELLED`")
        return Classifier(classifier.Model.of(values), self._gallery_of)

    def inspector(self, false_alarms: float | None = None) -> Inspector:
        """Returns the inspector that was last fitted. It needs none of its pictures."""
        values = self._fitted("inspector", "`outliers --against=GOOD`")
        model = inspector.Model.of(values)
        if false_alarms is not None:
            model = inspector_fitting.with_threshold(model, checked(false_alarms))
        return Inspector(model, self._gallery_of)

    def _inspector_for(self, against: Gallery | None) -> Inspector | None:
        """Returns the kept one, unless `against` is another set than it was fitted to."""
        stored = fitted.read_if_sound(self.path / _FITTED / "inspector.npz")
        if stored.get("encoder") != self.encoder.fingerprint:
            return None
        if against and stored["key"] != key_of(against):
            return None
        return Inspector(inspector.Model.of(stored), self._gallery_of, against)

    def _current_classifier(self) -> Classifier:
        """Returns the last one, fitted again if its labels have changed; or else the run's own."""
        if not (stored := fitted.read_if_sound(self.path / _FITTED / "classifier.npz")):
            return self.gallery(lazy=True).classifier()
        if (source := stored["source"]) not in ("", loose.SOURCE):
            log.info("Using the labels of %s.", source)
            try:
                labelled = self.features(self.store.successor(source))
                if not labelled.listed.about.away:  # Else it would forget those pictures' classes.
                    return labelled.classifier()
            except InputError as error:
                log.warning("%s Using the classifier as it was fitted.", error)
        return self.classifier()

    def prune(self, away: bool = False) -> pruning.Pruned:
        """Drops what is stored of deleted pictures and of other weights.

        With `away`, also of sources and subfolders that are missing, as an unmounted drive is.
        """
        store = self.store  # Opening it copies any galleries of older formats.
        pruned = pruning.prune(store, self.encoder, away)
        for file in [] if store.failed else old_galleries.files(self.path):
            file.unlink()
        return pruned

    def evaluate(self, protocol: str = "knn", data: Any = None, **options: Any) -> dict[str, Any]:
        """Returns what `instdisc eval --json` prints. `options` are that command's flags."""
        from instdisc_jax.evaluate import protocols

        names = [field.name for field in dataclasses.fields(protocols.Request)]
        if unknown := options.keys() - set(names):
            raise InputError(f"evaluate has no option {min(unknown)}; it has {', '.join(names)}.")
        return protocols.evaluate(self, protocols.Request(protocol, data, **options))

    def report(
        self,
        out: Path,
        pictures: Pictures = None,
        against: Pictures = None,
        threshold: float | None = None,
        flags: tuple[str, ...] = (),
    ) -> None:
        """Writes the report. The commands that it suggests open the run with these `flags`."""
        from instdisc_jax.duplicates import groups
        from instdisc_jax.report import build, findings

        threshold, gallery = groups.checked(threshold), self.gallery(pictures, lazy=True)
        other, inspection = None if against is None else self.features(against), None
        if (kept := self._inspector_for(other)) and not gallery.away:
            scores = np.array([row["score"] for row in kept(gallery)])
            drawn = kept.drawer(gallery) if kept.model.describer else None
            inspection = findings.Inspection(scores, kept.threshold, drawn)
        request = build.Request(threshold, flags, inspection)
        paths.write_atomic(paths.locate(out), build.render(self, gallery, other, request).encode())

    def export(
        self, format: str, out: Path, *, classifier: bool = False, inspector: bool = False
    ) -> str:
        """Writes the encoder as "onnx" or for "torchvision", or as "onnx" with a fitted model.

        Returns a program that uses the file.
        """
        from instdisc_jax.convert import exporting

        if classifier and inspector or (classifier or inspector) and format != "onnx":
            raise InputError("Give one of --classifier and --inspector, with --format=onnx.")
        kept = self.classifier() if classifier else self.inspector() if inspector else None
        return exporting.export(self, format, paths.locate(out), kept.model if kept else None)


load = Run.load
