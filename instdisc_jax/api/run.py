"""A run, with all that can be done with it. Each command is one of its methods or a gallery's."""

import contextlib
import dataclasses
import functools
import logging
import os
from typing import Any

from instdisc_jax.api.gallery import Gallery, Pictures
from instdisc_jax.data import loose, paths
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import pruning
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.runs import layout, old_galleries
from instdisc_jax.runs.embedding import as_vector
from instdisc_jax.runs.snapshot import Snapshot

log = logging.getLogger(__name__)

Path = str | os.PathLike[str]

_LAST = "galleries/last.json"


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
            gallery.require([EMBEDDING])
        return gallery

    def features(self, pictures: Pictures, layer: str = EMBEDDING, whole: bool = True) -> Gallery:
        """Returns a lazy gallery whose `embeddings` are of any layer, or of the run's own crop."""
        encoder = self.encoder if whole else self.embedder()
        gallery = Gallery(encoder, pictures, self.store, outputs=[as_vector(layer)])
        gallery._default = functools.partial(self.gallery, lazy=True)
        gallery._voting = self.settings.eval.k, self.settings.eval.temperature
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
        from instdisc_jax.report import build

        request = build.Request(groups.checked(threshold), flags)
        gallery = self.gallery(pictures, lazy=True)
        other = None if against is None else self.features(against)
        paths.write_atomic(paths.locate(out), build.render(self, gallery, other, request).encode())

    def export(self, format: str, out: Path) -> str:
        """Writes the encoder as "onnx" or for "torchvision". Returns a program that uses it."""
        from instdisc_jax.convert import exporting

        return exporting.export(self, format, paths.locate(out))


load = Run.load
