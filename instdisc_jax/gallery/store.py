"""A source's pictures with their embeddings. The run stores those of each source that it meets."""

import contextlib
import hashlib
import logging
import os
import zlib
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from jaxtyping import Float, Int

from instdisc_jax.data import crops, decode, readings
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Dataset, Picture, Split
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import archive, filling, sketches
from instdisc_jax.runs import checkpoint, layout
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.runs.snapshot import Snapshot

log = logging.getLogger(__name__)

_DECODING = "sRGB"  # Change it when all pictures decode or are sketched otherwise.
_LAST = "galleries/last.json"


class Gallery(NamedTuple):
    """The readable pictures of a source, one to a row."""

    ids: list[str]
    embeddings: Float[np.ndarray, "n D"]
    notes: np.ndarray  # [n] of `sketches.NOTES`, mapped from the disk.
    stamps: list[str]
    pictures: Split | None = None  # The same rows. None if the source is gone.
    dataset: Dataset | None = None  # None if the source is gone.

    def path(self, row: int) -> str:
        return self.path_of(self.ids[row])

    def path_of(self, name: str) -> str:
        """Returns the file of the picture with that id, or "" if it is stored inside another."""
        folder = self.dataset and self.dataset.folder
        return os.path.join(folder, name) if folder else ""

    def labels(self) -> Int[np.ndarray, " n"]:
        return self.pictures.labels() if self.pictures else np.full(len(self.ids), -1)

    def picture(self, row: int, long_side: int) -> Picture:
        """Returns the picture's pixels, or its sketch if the source is gone."""
        if self.pictures is None:
            return self.notes["sketches"][row, sketches.WHOLE, ..., None]
        return crops.fitted(Photo(self.pictures.read(row), self.pictures.white_level), long_side)


def sample(count: int, most: int) -> Int[np.ndarray, " n"]:
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def of(run: Snapshot, source: str | None = None) -> Gallery:
    """Returns the gallery of `source`. By default that is the run's pictures or, if it has none,
    the last source given here.
    """
    if own := run.settings.data.source:
        return other(run, own if source is None else source)
    last = layout.read_derived(run.path / _LAST, "source").get("source")
    if source is None:
        if not last:
            raise InputError(
                f"{run.path} holds imported weights and no images; give --gallery=FOLDER."
            )
        log.info("Using the last gallery, %s.", last)
        return other(run, last)
    gallery = other(run, source)
    if gallery.dataset and gallery.dataset.source != last:
        with contextlib.suppress(OSError):  # The run may be read-only.
            layout.write_json(run.path / _LAST, {"source": gallery.dataset.source})
    return gallery


def other(run: Snapshot, source: str) -> Gallery:
    """Returns the gallery of `source`, without making it an imported run's default."""
    try:
        dataset = run.open(source, strict=False)
    except InputError as error:
        own = source == run.settings.data.source
        reading, path = readings.parse(source)
        path = path if own else os.path.realpath(os.path.expanduser(path))
        # An unmounted disk leaves no folder, or an empty one. A list that is there must be mended.
        if os.path.isfile(path) or not own and os.path.isdir(path) and os.listdir(path):
            raise
        slot = _slot(run, reading.value + path)
        with contextlib.suppress(*archive.DAMAGE), archive.opened(slot.file) as stored:
            if stored.key.weights == slot.key.weights:
                _, ids, stamps = stored.names()
                gallery = Gallery(ids, stored.embeddings(), stored.notes(), stamps)
                log.info("The pictures of %s are gone; using the embeddings in the run.", source)
                return gallery
        if not own or not os.path.isabs(path):
            raise
        raise InputError(
            f"{slot.file} has no embeddings for step {run.step}, and the pictures are "
            f"gone: {error} Name them with --gallery."
        ) from error
    return refresh(run, dataset)


def refresh(run: Snapshot, dataset: Dataset, embedder: Embedder | None = None) -> Gallery:
    """Returns the dataset's gallery. Embeds new and changed pictures, or all for new weights.

    `embedder` may be one of the run's for another layer or framing, which is stored apart.
    """
    embedder = embedder or run.embedder(whole=True)
    return _fill(_slot(run, dataset.source, embedder), dataset, embedder)


def features(workdir: epath.Path, dataset: Dataset, embedder: Embedder, weights: Any) -> Gallery:
    """Returns the gallery of an embedder that belongs to no checkpoint yet, stored in `workdir`.

    `weights` is a tree of the host arrays that its output depends on.
    """
    # Arrays from Python have neither a name nor stamps to be told apart by.
    content = [] if dataset.folder else list(dataset.train.checksums().values())
    key = archive.Key(_checksum((weights, content), dataset.train.white_level), _recipe(embedder))
    return _fill(filling.Slot(workdir, "galleries/features.npz", key), dataset, embedder)


def adopt(run: Snapshot, features: Gallery, embeddings: Float[np.ndarray, "n D"]) -> None:
    """Stores the run's `embeddings` of the pictures of `features`, in place of those features."""
    assert features.dataset
    slot = _slot(run, features.dataset.source)
    slot.save(names(features), np.asarray(embeddings, np.float32), features.notes)
    if slot.saving:
        (run.path / "galleries/features.npz").unlink(missing_ok=True)


def names(gallery: Gallery) -> archive.Names:
    assert gallery.dataset
    return archive.Names(_root(gallery.dataset), gallery.ids, gallery.stamps)


def _root(dataset: Dataset) -> str:
    """Returns the folder that the dataset's ids are relative to, or else its source."""
    return os.path.realpath(dataset.folder) if dataset.folder else dataset.source


def _fill(slot: filling.Slot, dataset: Dataset, embedder: Embedder) -> Gallery:
    split = dataset.whole()
    stamps = [split.stamp(row) + decode.revision(name) for row, name in enumerate(split.ids)]
    listed = archive.Names(_root(dataset), list(split.ids), stamps)
    rows, embeddings, notes = filling.fill(slot, split, listed, embedder)
    if len(rows) < len(split):
        split, listed = split.subset(rows), listed.take(rows)
    return Gallery(listed.ids, embeddings, notes, listed.stamps, split, dataset)


def _recipe(embedder: Embedder) -> str:
    return " ".join(map(str, (_DECODING, embedder.layer, embedder.mirror, *embedder.framing)))


def _checksum(weights: Any, white_level: float) -> int:
    checksum = int(white_level * 256) % 2**32
    for leaf in jax.tree.leaves(weights):
        checksum = zlib.crc32(np.ravel(leaf).view(np.uint8).data, checksum)
    return checksum


def _slot(run: Snapshot, source: str, embedder: Embedder | None = None) -> filling.Slot:
    usual = _recipe(run.embedder(whole=True))
    recipe = _recipe(embedder) if embedder else usual
    if recipe == usual and source == run.settings.data.source:
        name = "embeddings.npz"
    else:
        text = ascii(source if recipe == usual else (source, recipe))
        name = f"galleries/{hashlib.sha256(text.encode()).hexdigest()[:16]}.npz"
    key = archive.Key(_checksum((run.params, run.stats), run.settings.data.white_level), recipe)
    newest = [run.step] == checkpoint.steps(run.path)[-1:]  # An older step's are not kept.
    return filling.Slot(run.path, name, key, saving=newest)
