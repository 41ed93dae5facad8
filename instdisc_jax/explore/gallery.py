"""Clean embeddings of a source's images. Those of a run's own images are kept in the run."""

import io
import logging
import os
import zipfile
import zlib
from typing import NamedTuple

import cv2
import jax
import numpy as np
from jaxtyping import Float, Int, UInt8

from instdisc_jax.data import loading
from instdisc_jax.data.sources import MAX_IMAGES, open_source
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.runs import checkpoint, layout
from instdisc_jax.runs.run import Run

log = logging.getLogger(__name__)

SKETCH = 24


class Gallery(NamedTuple):
    """Readable images only."""

    ids: list[str]
    embeddings: Float[np.ndarray, "n D"]
    sketches: UInt8[np.ndarray, "n 24 24"]  # Tiny grey copies, by which duplicates are confirmed.
    stamps: list[str]
    pictures: Split | None = None  # The same rows; None if the source is gone.
    left_out: int = 0  # By sampling.


def sample(count: int, most: int) -> Int[np.ndarray, "n"]:
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def of(run: Run, source: str | None = None, most: int = MAX_IMAGES) -> Gallery:
    """The images of `source`, or the run's own; a random `most` of them if there are more."""
    own = run.config.data.source
    if source is None and not own:
        raise InputError(f"{run.path} holds imported weights and no images; give --gallery=FOLDER.")
    try:
        dataset = open_source(own if source is None else source, run.config.data.tfds_dir)
    except InputError as error:  # An unmounted disk leaves no folder, or an empty one.
        if source is not None or not os.path.isabs(own):
            raise
        return _stored_only(run, most, error)
    split, is_own = dataset.whole(), dataset.source == own
    if is_own and len(split) <= most:
        return refresh(run, dataset)
    part = split.subset(sample(len(split), most))
    return _embed(run, part, _read(run) if is_own else None)._replace(
        left_out=len(split) - len(part)
    )


def _stored_only(run: Run, most: int, why: InputError) -> Gallery:
    stored, own = _read(run), run.config.data.source
    if stored is None:
        raise InputError(
            f"{run.path / 'embeddings.npz'} has no embeddings for step {run.step}, and the "
            f"pictures are gone: {why} Name them with --gallery."
        )
    log.info("The pictures of %s are gone; using the embeddings stored in the run.", own)
    rows = sample(len(stored.ids), most)
    ids, stamps = ([texts[row] for row in rows] for texts in (stored.ids, stored.stamps))
    left_out = len(stored.ids) - len(rows)
    return Gallery(ids, stored.embeddings[rows], stored.sketches[rows], stamps, None, left_out)


def refresh(run: Run, dataset: Dataset) -> Gallery:
    """Embeds the run's new and changed images, or all if the weights have changed."""
    stored = _read(run)
    gallery = _embed(run, dataset.whole(), stored)
    changed = stored is None or (gallery.ids, gallery.stamps) != (stored.ids, stored.stamps)
    if changed and [run.step] == checkpoint.steps(run.path)[-1:]:  # An older step's are not kept.
        file = io.BytesIO()
        arrays = {name: getattr(gallery, name) for name in Gallery._fields[:4]}
        # Names are stored as one string, since an array would pad each to the longest.
        arrays |= {name: _pack(arrays[name]) for name in ("ids", "stamps")}
        np.savez(file, weights=_checksum(run), **arrays)
        try:
            layout.write_whole(run.path / "embeddings.npz", file.getvalue())
        except OSError as error:  # A read-only run still searches.
            log.warning("Cannot store the embeddings in %s: %s.", run.path, loading.reason(error))
    return gallery


def _pack(texts: list[str]) -> UInt8[np.ndarray, "bytes"]:
    return np.frombuffer("\0".join(texts).encode(errors="surrogateescape"), np.uint8)


def _unpack(packed: UInt8[np.ndarray, "bytes"]) -> list[str]:
    return packed.tobytes().decode(errors="surrogateescape").split("\0")


def _checksum(run: Run) -> int:
    checksum = 0
    for leaf in jax.tree.leaves((run.params, run.stats)):
        checksum = zlib.crc32(leaf.tobytes(), checksum)
    return checksum


def _read(run: Run) -> Gallery | None:
    try:
        with np.load(io.BytesIO((run.path / "embeddings.npz").read_bytes())) as x:
            if x["weights"] != _checksum(run):
                return None
            return Gallery(_unpack(x["ids"]), x["embeddings"], x["sketches"], _unpack(x["stamps"]))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):  # They can be made again.
        return None


def _sketch(pixels: UInt8[np.ndarray, "S S 3"]) -> UInt8[np.ndarray, "24 24"]:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (SKETCH, SKETCH), interpolation=cv2.INTER_AREA)


def _embed(run: Run, split: Split, stored: Gallery | None) -> Gallery:
    stamps = [split.stamp(row) for row in range(len(split))]
    known, embeddings, sketches = {}, [], []
    if stored:
        known = {key: row for row, key in enumerate(zip(stored.ids, stored.stamps, strict=True))}
        embeddings, sketches = [stored.embeddings], [stored.sketches]
    # Each image's place among the stored rows and those about to be appended.
    places = np.array([known.get(key, -1) for key in zip(split.ids, stamps, strict=True)])
    fresh = np.flatnonzero(places < 0)
    if len(fresh):
        valid = []
        for loaded, values in run.embedder().batches(split.subset(fresh)):
            embeddings.append(values)
            sketches.append(np.stack([_sketch(pixels) for pixels in loaded.pixels]))
            valid.append(loaded.valid)
        appended = len(known) + np.arange(len(fresh))
        places[fresh] = np.where(np.concatenate(valid)[: len(fresh)], appended, -1)
    loading.require_most(split, places >= 0)
    rows = np.flatnonzero(places >= 0)
    pictures, places = split.subset(rows), places[rows]
    arrays = np.concatenate(embeddings)[places], np.concatenate(sketches)[places]
    return Gallery(list(pictures.ids), *arrays, [stamps[row] for row in rows], pictures)
