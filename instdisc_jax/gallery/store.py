"""Clean embeddings of a source's whole pictures. The run keeps those of each source."""

import hashlib
import io
import logging
import os
import zipfile
import zlib
from typing import NamedTuple

import jax
import numpy as np
from etils import epath
from jaxtyping import Float, Int, UInt8

from instdisc_jax.data import crops, loading, paths
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Dataset, Picture, Split
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import sketches
from instdisc_jax.runs import checkpoint
from instdisc_jax.runs.run import Run

log = logging.getLogger(__name__)


class Gallery(NamedTuple):
    """Readable images only."""

    ids: list[str]
    embeddings: Float[np.ndarray, "n D"]
    notes: np.ndarray  # [n] of `sketches.NOTES`.
    stamps: list[str]
    pictures: Split | None = None  # The same rows. None if the source is gone,
    dataset: Dataset | None = None  # as is this.

    def path(self, row: int) -> str:
        """Empty for a picture that is no file of its own."""
        folder = self.dataset and self.dataset.folder
        return os.path.join(folder, self.ids[row]) if folder else ""

    def labels(self) -> Int[np.ndarray, "n"]:
        return self.pictures.labels() if self.pictures else np.full(len(self.ids), -1)

    def picture(self, row: int, long_side: int) -> Picture:
        """Where the source is gone, the sketch stands in."""
        if self.pictures is None:
            return self.notes["sketches"][row, sketches.WHOLE, ..., None]
        return crops.fitted(Photo(self.pictures.read(row), self.pictures.white_level), long_side)


def sample(count: int, most: int) -> Int[np.ndarray, "n"]:
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def of(run: Run, source: str | None = None) -> Gallery:
    """The images of `source`, or the run's own."""
    own = run.settings.data.source
    if source is None and not own:
        raise InputError(f"{run.path} holds imported weights and no images; give --gallery=FOLDER.")
    try:
        dataset = open_source(own if source is None else source, run.settings.data.tfds_dir)
    except InputError as error:  # An unmounted disk leaves no folder, or an empty one.
        if source is not None or not os.path.isabs(own):
            raise
        if not (stored := _read(run, own)):
            raise InputError(
                f"{_file(run, own)} has no embeddings for step {run.step}, and the pictures are "
                f"gone: {error} Name them with --gallery."
            ) from error
        log.info("The pictures of %s are gone; using the embeddings stored in the run.", own)
        return stored
    return refresh(run, dataset)


def refresh(run: Run, dataset: Dataset) -> Gallery:
    """Embeds new and changed images, or all if the weights have changed."""
    stored = _read(run, dataset.source)
    gallery = _embed(run, dataset, stored)
    changed = stored is None or (gallery.ids, gallery.stamps) != (stored.ids, stored.stamps)
    if changed and [run.step] == checkpoint.steps(run.path)[-1:]:  # An older step's are not kept.
        file = io.BytesIO()
        arrays = {name: getattr(gallery, name) for name in Gallery._fields[:4]}
        # Names are stored as one string, since an array would pad each to the longest.
        arrays |= {name: _pack(arrays[name]) for name in ("ids", "stamps")}
        np.savez(file, weights=_checksum(run), **arrays)
        try:
            paths.write_atomic(_file(run, dataset.source), file.getvalue())
        except OSError as error:  # A read-only run still searches.
            log.warning("Cannot store the embeddings in %s: %s.", run.path, loading.reason(error))
    return gallery


def _file(run: Run, source: str) -> epath.Path:
    name = hashlib.sha256(ascii(source).encode()).hexdigest()[:16]
    own = source == run.settings.data.source
    return run.path / ("embeddings.npz" if own else f"galleries/{name}.npz")


def _pack(texts: list[str]) -> UInt8[np.ndarray, "bytes"]:
    return np.frombuffer("\0".join(texts).encode(errors="surrogateescape"), np.uint8)


def _unpack(packed: UInt8[np.ndarray, "bytes"]) -> list[str]:
    return packed.tobytes().decode(errors="surrogateescape").split("\0")


def _checksum(run: Run) -> int:
    checksum = int(run.settings.data.white_level * 256) % 2**32
    for leaf in jax.tree.leaves((run.params, run.stats)):
        checksum = zlib.crc32(leaf.tobytes(), checksum)
    return checksum


def _read(run: Run, source: str) -> Gallery | None:
    try:
        with np.load(io.BytesIO(_file(run, source).read_bytes())) as x:
            if x["weights"] != _checksum(run):
                return None
            ids = _unpack(x["ids"])
            if "notes" in x:
                return Gallery(ids, x["embeddings"], x["notes"], _unpack(x["stamps"]))
            # Of central squares, so they serve only while the pictures are gone.
            notes = sketches.of_format_1(x["sketches"])
            return Gallery(ids, x["embeddings"], notes, ["stale"] * len(ids))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):  # They can be made again.
        return None


def _embed(run: Run, dataset: Dataset, stored: Gallery | None) -> Gallery:
    split = dataset.whole().with_white(run.settings.data.white_level)
    stamps = [split.stamp(row) for row in range(len(split))]
    known, embeddings, notes = {}, [], []
    if stored:
        known = {key: row for row, key in enumerate(zip(stored.ids, stored.stamps, strict=True))}
        embeddings, notes = [stored.embeddings], [stored.notes]
    # Each image's place among the stored rows and those about to be appended.
    places = np.array([known.get(key, -1) for key in zip(split.ids, stamps, strict=True)])
    fresh = np.flatnonzero(places < 0)
    if len(fresh):
        valid, noting = [], (sketches.notes, sketches.NOTES.itemsize)
        for loaded, values in run.embedder(whole=True).batches(split.subset(fresh), *noting):
            embeddings.append(values)
            notes.append(loaded.pixels.view(sketches.NOTES)[:, 0])
            valid.append(loaded.valid)
        appended = len(known) + np.arange(len(fresh))
        places[fresh] = np.where(np.concatenate(valid)[: len(fresh)], appended, -1)
    loading.require_most(split, places >= 0)
    rows = np.flatnonzero(places >= 0)
    pictures, places = split.subset(rows), places[rows]
    arrays = np.concatenate(embeddings)[places], np.concatenate(notes)[places]
    return Gallery(list(pictures.ids), *arrays, [stamps[row] for row in rows], pictures, dataset)
