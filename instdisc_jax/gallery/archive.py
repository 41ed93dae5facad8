"""The files in which a run stores embeddings: uncompressed .npz, read and written in pieces.

A million pictures have 2 GB of sketches, so those are mapped from the disk and never held whole.
"""

import contextlib
import mmap
import os
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float, Int, UInt8

from instdisc_jax.data import paths
from instdisc_jax.gallery import sketches

DAMAGE = OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile  # What reading may raise.
CHUNK = 8192  # Rows at a time.


class Key(NamedTuple):
    """What embeddings depend on, apart from the pictures."""

    weights: int  # A checksum.
    recipe: str  # How pictures are decoded and framed, and the layer. Empty in formats 1 and 2.


class Names(NamedTuple):
    """Which picture each row is of."""

    root: str  # The folder that ids are relative to, or else the source.
    ids: list[str]
    stamps: list[str]

    def take(self, rows: Int[np.ndarray, " n"]) -> "Names":
        chosen = rows.tolist()
        return Names(self.root, [self.ids[x] for x in chosen], [self.stamps[x] for x in chosen])

    def absolute(self) -> Iterator[str]:
        """Yields names that are equal for one file, whichever folder or list it was found by."""
        return (os.path.normpath(os.path.join(self.root, name)) for name in self.ids)


def _pack(texts: list[str]) -> UInt8[np.ndarray, "bytes"]:
    """Returns the texts as one string, since an array would pad each to the longest."""
    return np.frombuffer("\0".join(texts).encode(errors="surrogateescape"), np.uint8)


def _unpack(packed: UInt8[np.ndarray, "bytes"]) -> list[str]:
    return packed.tobytes().decode(errors="surrogateescape").split("\0")


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    np.lib.format.read_magic(member)
    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    return shape, dtype


class Archive:
    """An open file of embeddings."""

    def __init__(self, file: IO[bytes]):
        self._file = file
        self._arrays: Any = np.lib.npyio.NpzFile(file)
        self.key = Key(int(self._arrays["weights"]), str(self._arrays.get("recipe", "")))

    def names(self) -> Names:
        root = str(self._arrays.get("root", ""))
        return Names(root, _unpack(self._arrays["ids"]), _unpack(self._arrays["stamps"]))

    def embeddings(self) -> Float[np.ndarray, "n D"]:
        return self._arrays["embeddings"]

    def notes(self) -> np.ndarray:
        """Returns the records of `sketches.NOTES`, mapped from the file."""
        if "notes" not in self._arrays:
            return sketches.of_format_1(self._arrays["sketches"])
        # A ZIP member follows a header of 30 bytes, whose last four give the length of its rest.
        self._file.seek(self._arrays.zip.getinfo("notes.npy").header_offset + 26)
        self._file.seek(sum(struct.unpack("<HH", self._file.read(4))), os.SEEK_CUR)
        shape, dtype = _header(self._file)
        return np.memmap(self._file, dtype, "r", self._file.tell(), shape)

    def chunks(self, name: str) -> Iterator[np.ndarray]:
        """Yields an array's rows, `CHUNK` at a time."""
        with self._arrays.zip.open(f"{name}.npy") as member:
            shape, dtype = _header(member)
            while content := member.read(CHUNK * dtype.itemsize * int(np.prod(shape[1:]))):
                yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])


@contextlib.contextmanager
def opened(path: epath.Path) -> Iterator[Archive]:
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if paths.is_url(path):
            stack.enter_context(paths.named_if_full(tempfile.gettempdir()))
            remote, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(remote, file, 2**24)
            file.seek(0)
        yield Archive(file)


def write(
    file: IO[bytes],
    key: Key,
    names: Names,
    embeddings: Float[np.ndarray, "n D"],
    notes: Iterable[np.ndarray],
) -> None:
    """Writes an archive, taking its `notes` in pieces."""
    arrays: dict[str, Any] = key._asdict() | {"root": names.root, "embeddings": embeddings}
    arrays |= {"ids": _pack(names.ids), "stamps": _pack(names.stamps)}
    header = np.lib.format.header_data_from_array_1_0(np.zeros(0, sketches.NOTES))
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value))
        with archive.open("notes.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header | {"shape": (len(names.ids),)})
            for piece in notes:
                member.write(piece.tobytes())


@contextlib.contextmanager
def replacing(path: epath.Path) -> Iterator[IO[bytes]]:
    """Yields a file that replaces `path`, on a disk or in a bucket, once it is whole."""
    if paths.is_url(path):
        with paths.named_if_full(tempfile.gettempdir()), tempfile.NamedTemporaryFile() as file:
            yield file
            file.flush()
            epath.Path(file.name).copy(path, overwrite=True)
    else:
        with paths.atomic_file(path) as temporary, temporary.open("wb") as local:
            yield local


class Assembly:
    """Rows that arrive in any order: the embeddings in memory, the notes in a temporary file."""

    def __init__(self, count: int, scratch: IO[bytes]):
        self.filled, self._scratch = np.zeros(count, bool), scratch
        self.embeddings = np.zeros((count, 0), np.float32)

    def put(
        self, rows: Int[np.ndarray, " n"], embeddings: Float[np.ndarray, "n D"], notes: np.ndarray
    ) -> None:
        """Stores rows. The caller marks them as `filled`, once it knows them to be sound."""
        if not len(rows):
            return
        if not self.embeddings.shape[1]:
            self.embeddings = np.zeros((len(self.filled), embeddings.shape[1]), np.float32)
        self.embeddings[rows] = embeddings
        gaps = np.flatnonzero(np.diff(rows) != 1) + 1
        for first, adjacent in zip(rows[np.r_[0, gaps]], np.split(notes, gaps), strict=True):
            self._scratch.seek(int(first) * sketches.NOTES.itemsize)
            self._scratch.write(adjacent.tobytes())

    def finish(self) -> tuple[Float[np.ndarray, "n D"], np.ndarray]:
        """Returns the embeddings and notes of the filled rows, closing any gaps in place."""
        rows = np.flatnonzero(self.filled)
        for start in range(0, len(rows) if len(rows) < len(self.filled) else 0, CHUNK):
            moved = rows[start : start + CHUNK]
            self.put(start + np.arange(len(moved)), self.embeddings[moved], self._notes()[moved])
        return self.embeddings[: len(rows)], self._notes()[: len(rows)]

    def _notes(self) -> np.ndarray:
        self._scratch.flush()
        return np.memmap(self._scratch, sketches.NOTES, "r")


def released(notes: np.ndarray) -> Iterator[np.ndarray]:
    """Yields `notes` in pieces. If they are mapped, those that were read do not stay in memory."""
    mapping = getattr(notes, "_mmap", None)
    for start in range(0, len(notes), CHUNK):
        yield notes[start : start + CHUNK]
        if mapping:
            mapping.madvise(mmap.MADV_DONTNEED)
