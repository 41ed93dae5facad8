"""The folder in which galleries are kept: columns by content, and a catalog of each source.

columns/ENCODER/OUTPUT/*.npy    what an encoder gave, whatever the source
sources/*.npz                   which content each source's pictures have
"""

import contextlib
import functools
import hashlib
import itertools
import logging
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from etils import epath

from instdisc_jax.data import loading, loose, names, paths, readings
from instdisc_jax.data.sources import folder as folders
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Dataset
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import catalog
from instdisc_jax.gallery.catalog import Catalog
from instdisc_jax.gallery.columns import Column
from instdisc_jax.gallery.encoder import Encoder, Loader

log = logging.getLogger(__name__)

DAMAGE = OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile  # Of an .npz file.
NOTES = "notes"  # The column of `sketches.NOTES`, which needs no encoder.
_DECODING = "sRGB"  # Change it when pictures decode or are sketched otherwise.


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


class Store:
    """Without a `folder` it lives in memory. `opener` takes a source, and whether to be strict."""

    def __init__(
        self,
        folder: epath.Path | None = None,
        loader: Loader = Loader(),  # noqa: B008
        opener: Callable[..., Dataset] = open_source,
        white_level: float = 0,
    ):
        self.folder, self.loader, self._opener = folder, loader, opener
        self.white_level = white_level  # As the config's.
        self.failed = False  # To save something.
        self._columns: dict[str, Column] = {}
        self._unsaved: dict[str, Catalog] = {}  # By source.
        if folder and not paths.is_url(folder):
            _delete_unfinished(Path(folder))

    def save(self, path: epath.Path, write: Callable[[IO[bytes]], Any]) -> IO[bytes]:
        """Returns the written file, open. If it cannot be kept at `path`, it is a temporary one."""
        try:
            with paths.replacing(path) as file:
                write(file)
            return paths.open_locally(path)
        except OSError as error:  # A read-only run still searches.
            if not self.failed:
                reason = loading.reason(error)
                log.warning("Cannot store the embeddings in %s: %s.", self.folder, reason)
            self.failed = True
        with paths.named_if_full(tempfile.gettempdir()):
            write(file := tempfile.TemporaryFile())  # noqa: SIM115
            file.flush()
        return file

    def column(self, encoder: Encoder, output: str) -> Column:
        framing = () if output == NOTES else tuple(encoder.framing)
        recipe = short_hash((_DECODING, float(self.white_level), output, framing))
        owner = NOTES if output == NOTES else short_hash(encoder.fingerprint)
        return self._column(f"{owner}/{re.sub(r'[^a-z0-9]+', '-', output)}-{recipe}")

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(self.folder and self.folder / "columns" / name, self.save)
        self._columns[name].open_new_parts()
        return self._columns[name]

    def columns(self) -> Iterator[tuple[str, Column]]:
        """Yields each stored column, with the name of its encoder's folder."""
        for owner in paths.children(self.folder / "columns") if self.folder else []:
            for output in paths.children(owner) if owner.is_dir() else []:
                if output.is_dir():
                    yield owner.name, self._column(f"{owner.name}/{output.name}")

    def drop(self, owner: str) -> None:
        """Deletes all columns in that encoder's folder."""
        self._columns = {k: x for k, x in self._columns.items() if not k.startswith(owner)}
        if self.folder and (self.folder / "columns" / owner).exists():
            (self.folder / "columns" / owner).rmtree()

    def catalog_path(self, source: str) -> epath.Path | None:
        return self.folder and self.folder / "sources" / f"{short_hash(source)}.npz"

    def catalog(self, source: str) -> Catalog | None:
        return self._unsaved.get(source) or _read(self.catalog_path(source))

    def catalogs(self, but: str = "") -> Iterator[Catalog]:
        """Yields the catalog of every source that has been seen, but for that one."""
        yield from (x for source, x in list(self._unsaved.items()) if source != but)
        passed = {str(self.catalog_path(source)) for source in (but, *self._unsaved)}
        for path in paths.children(self.folder / "sources") if self.folder else []:
            if path.suffix == ".npz" and str(path) not in passed and (found := _read(path)):
                yield found

    def save_catalog(self, new: Catalog) -> None:
        if path := self.catalog_path(new.about.source):
            self.save(path, functools.partial(catalog.write, new)).close()
        if not path or self.failed:
            self._unsaved[new.about.source] = new._replace(digests=new.digests.copy())

    def open(self, source: str, strict: bool = False) -> Dataset:
        """Returns the source's pictures or, if they are away, what it was last seen to hold."""
        try:
            return self._opener(source, strict=strict).with_white(self.white_level)
        except InputError:
            reading, path = readings.parse(source)
            path = os.path.expanduser(path)
            if _holds_pictures(path):  # Then it must be mended.
                raise
            spellings = (
                source,
                *(reading.value + x(path) for x in (os.path.realpath, os.path.abspath)),
            )
            if not (last := next(filter(None, map(self.catalog, spellings)), None)):
                raise
            return last.dataset()

    def identify(self, dataset: Dataset) -> tuple[Catalog, bool]:
        """Returns the data set's catalog, and whether its pictures are away.

        It reads only the files that no catalog has with their present stamps.
        """
        old = self.catalog(dataset.source)
        if dataset.away and old:
            return old, True
        new = catalog.listed(dataset)
        old = None if dataset.source == loose.SOURCE else old  # Those have no stamps to go by.
        # A list can be there while its files are not.
        absent = bool(dataset.folder) and 2 * new.stamps.count("") > len(new.ids)
        others = self.catalogs(but=dataset.source) if dataset.folder else ()
        catalog.recognise(new, itertools.chain([old] if old else [], others), absent)
        absent = absent and new.is_mostly_known()
        if not absent:
            if dataset.folder:
                new.digests[[not stamp for stamp in new.stamps]] = 0
            catalog.read_digests(new, dataset.whole(), self.loader.workers)
        if old and (away := catalog.away(new, old)):
            new.about.away.update(away)
            log.warning(
                "%d pictures are left out, since their folders are empty or missing: %s. Their "
                "embeddings are kept until `instdisc prune --away`.",
                sum(map(len, away.values())),
                names.abridged(away),
            )
        if not new.same_as(old) and new.is_mostly_known():
            self.save_catalog(new)
        return new, absent

    def successor(self, source: str) -> str:
        """Returns the source or, if it is gone, where its pictures have been seen since."""
        path = readings.parse(source)[1]
        if not os.path.isabs(path) or not _is_empty(path) or not (old := self.catalog(source)):
            return source
        shares = {source: 0.5}  # Of the pictures of the larger, which both have.
        for other in self.catalogs(but=source):
            place = readings.parse(other.about.source)[1]
            if not _is_empty(place) and other.is_list() == old.is_list():
                common = np.isin(other.digests, old.digests).sum()
                shares[other.about.source] = common / max(len(other.ids), len(old.ids))
        if (best := max(shares, key=shares.__getitem__)) != source:
            log.info("The pictures of %s have moved to %s.", source, best)
        return best


def _delete_unfinished(folder: Path) -> None:
    """Deletes what a kill left. A process that is writing just now goes on without that file."""
    for file in [*folder.glob("columns/*/*/.*.partial"), *folder.glob("sources/.*.partial")]:
        with contextlib.suppress(OSError):
            file.unlink()


def _read(path: epath.Path | None) -> Catalog | None:
    if not path or not path.exists():
        return None
    with paths.open_locally(path) as file, contextlib.suppress(*DAMAGE):
        return catalog.read(file)
    log.warning("%s is damaged; going on without it.", path)
    return None


def _is_empty(path: str) -> bool:
    """A drive that is not mounted leaves no folder, or an empty one."""
    return not (os.path.isfile(path) or os.path.isdir(path) and any(Path(path).iterdir()))


def _holds_pictures(path: str) -> bool:
    if not os.path.isdir(path):
        return os.path.exists(path)
    found = folders.scan(Path(path))
    return bool(found.pictures or found.shards or found.unsupported)
