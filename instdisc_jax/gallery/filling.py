"""Brings a stored gallery up to date: reuses what the run has, and saves the rest as it goes."""

import contextlib
import dataclasses
import logging
import os
import tempfile
import time
import uuid
from collections.abc import Callable

import numpy as np
from etils import epath
from jaxtyping import Bool, Float, Int

from instdisc_jax.data import loading, paths
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Split
from instdisc_jax.gallery import archive, sketches
from instdisc_jax.gallery.archive import Assembly, Key, Names
from instdisc_jax.runs.embedding import Embedder

log = logging.getLogger(__name__)

_SAVE_SECONDS, _SAVE_ROWS = 15, 32_768  # Whichever comes first.
_MOST_PROBED = 1000  # Up to so many missing pictures may all be damaged, and are decoded first.

# The rows of the readable pictures, their embeddings, and their notes.
Filled = tuple[Int[np.ndarray, " n"], Float[np.ndarray, "n D"], np.ndarray]


@dataclasses.dataclass
class Slot:
    """Where one gallery is stored: its file, and a folder of parts while it is unfinished."""

    run: epath.Path
    name: str  # Of the file, within the run.
    key: Key
    saving: bool = True

    @property
    def file(self) -> epath.Path:
        return self.run / self.name

    @property
    def parts(self) -> epath.Path:
        return self.run / "galleries" / f"{self.file.stem}.parts"

    def candidates(self) -> list[epath.Path]:
        """Returns every file of the run that may hold some of the gallery, its own first."""
        files = [self.file, self.run / "embeddings.npz"]
        for child in paths.children(self.run / "galleries"):
            files += paths.children(child) if child.suffix == ".parts" else [child]
        return [file for file in dict.fromkeys(files) if file.suffix == ".npz"]

    def _write(
        self, file: epath.Path, names: Names, embeddings: np.ndarray, notes: np.ndarray
    ) -> None:
        try:
            if self.saving:
                with archive.replacing(file) as partial:
                    archive.write(partial, self.key, names, embeddings, archive.released(notes))
        except OSError as error:  # A read-only run still searches.
            log.warning("Cannot store the embeddings in %s: %s.", self.run, loading.reason(error))
            self.saving = False

    def save_part(self, names: Names, embeddings: np.ndarray, notes: np.ndarray) -> None:
        self._write(self.parts / f"{uuid.uuid4().hex}.npz", names, embeddings, notes)

    def save(self, names: Names, embeddings: np.ndarray, notes: np.ndarray) -> None:
        """Stores the whole gallery, and deletes its parts."""
        self._write(self.file, names, embeddings, notes)
        with contextlib.suppress(OSError):
            for part in paths.children(self.parts) if self.saving else []:
                part.unlink()
            if not paths.is_url(self.run):
                os.removedirs(self.parts)  # And galleries/, if that is empty then.


def _matcher(wanted: Names) -> Callable[[Names], Int[np.ndarray, " n"]]:
    """Returns a function that finds stored pictures' rows in `wanted`: -1 if gone or changed."""
    rows: dict[str, int] = {}

    def match(stored: Names) -> Int[np.ndarray, " n"]:
        if stored == wanted:
            return np.arange(len(wanted.ids))
        if not rows:
            rows.update((name, row) for row, name in enumerate(wanted.absolute()))
        found = zip((rows.get(name, -1) for name in stored.absolute()), stored.stamps, strict=True)
        same = (row if row >= 0 and wanted.stamps[row] == stamp else -1 for row, stamp in found)
        return np.fromiter(same, np.int64)

    return match


def _need_encoder(split: Split, rows: Int[np.ndarray, " n"], embedder: Embedder) -> bool:
    """Returns False if none of these pictures can be decoded. Those that cannot are named."""
    if not 0 < len(rows) <= _MOST_PROBED:
        return bool(len(rows))

    def probe(photo: Photo) -> np.ndarray:
        notes, photo.advice = sketches.notes(photo), ""  # Embedding will give any advice.
        return notes[:1]

    pieces = loading.each(split, rows.tolist(), (32, 1), embedder.workers, probe)
    with contextlib.closing(pieces):
        return any(piece.valid.any() for piece in pieces)


def _ready(
    slot: Slot, split: Split, match: Callable[[Names], np.ndarray], embedder: Embedder
) -> Filled | None:
    """Returns the slot's own file, if it holds just the pictures that can be read."""
    with contextlib.suppress(*archive.DAMAGE), archive.opened(slot.file) as stored:
        if stored.key != slot.key:
            return None
        rows = match(stored.names())
        if (np.diff(rows, prepend=-1) <= 0).any():
            return None
        missing = np.flatnonzero(np.bincount(rows, minlength=len(split)) == 0)
        if not _need_encoder(split, missing, embedder):
            return rows, stored.embeddings(), stored.notes()
    return None


def _reuse(
    file: epath.Path, key: Key, match: Callable[[Names], np.ndarray], into: Assembly
) -> None:
    """Copies the rows that are still wanted. A damaged file gives none."""
    with contextlib.suppress(*archive.DAMAGE), archive.opened(file) as stored:
        rows = match(stored.names()) if stored.key == key else np.zeros(0, int)
        wanted: Bool[np.ndarray, " n"] = (rows >= 0) & ~into.filled[rows]
        if not wanted.any():
            return
        chunks = zip(stored.chunks("embeddings"), stored.chunks("notes"), strict=True)
        for number, (embeddings, notes) in enumerate(chunks):
            part = slice(number * archive.CHUNK, (number + 1) * archive.CHUNK)
            into.put(rows[part][wanted[part]], embeddings[wanted[part]], notes[wanted[part]])
        into.filled[rows[wanted]] = True  # Only now has the file's checksum been compared.


def _embed(slot: Slot, split: Split, names: Names, embedder: Embedder, into: Assembly) -> None:
    missing, done = np.flatnonzero(~into.filled), 0
    unsaved: list[tuple[np.ndarray, np.ndarray]] = []  # Rows, and their notes.

    def save() -> None:
        rows, notes = map(np.concatenate, zip(*unsaved, strict=True))
        if len(rows):
            slot.save_part(names.take(rows), into.embeddings[rows], notes)
        unsaved.clear()

    saved_at, saved = time.monotonic(), 0
    batches = embedder.batches(split.subset(missing), sketches.notes, sketches.NOTES.itemsize)
    try:
        for loaded, values in batches:
            valid = np.flatnonzero(loaded.valid)
            rows, notes = missing[done + valid], loaded.pixels.view(sketches.NOTES)[valid, 0]
            into.put(rows, values[valid], notes)
            into.filled[rows], done = True, done + len(values)
            unsaved.append((rows, notes))
            if time.monotonic() - saved_at >= _SAVE_SECONDS or done - saved >= _SAVE_ROWS:
                save()
                saved_at, saved = time.monotonic(), done
    except BaseException:  # Such as Ctrl-C.
        if unsaved:
            save()
        raise


def fill(slot: Slot, split: Split, names: Names, embedder: Embedder) -> Filled:
    """Returns the split's embeddings, making only those that the run does not have."""
    match = _matcher(names)
    if ready := _ready(slot, split, match, embedder):
        return ready
    # The usual folder for temporary files is often held in memory.
    folder = slot.run if os.access(slot.run, os.W_OK) else None
    with (
        paths.named_if_full(folder or tempfile.gettempdir()),
        tempfile.TemporaryFile(dir=folder) as scratch,
    ):
        assembly = Assembly(len(split), scratch)
        for file in slot.candidates():
            if not assembly.filled.all():
                _reuse(file, slot.key, match, assembly)
        if _need_encoder(split, np.flatnonzero(~assembly.filled), embedder):
            _embed(slot, split, names, embedder, assembly)
        loading.require_most(split, assembly.filled)
        rows, (embeddings, notes) = np.flatnonzero(assembly.filled), assembly.finish()
    slot.save(names.take(rows), embeddings, notes)
    return rows, embeddings, notes
