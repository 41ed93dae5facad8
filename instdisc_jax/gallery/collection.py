"""The part of a gallery that holds: pictures, their labels, and an encoder's outputs for them."""

import collections
import functools
import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from instdisc_jax.data import crops, loading, loose, paths
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Dataset, Picture, Split
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import catalog, copies, filling, neighbors, once, sketches
from instdisc_jax.gallery.columns import Column, Digests, lookup
from instdisc_jax.gallery.encoder import EMBEDDING, Encoder
from instdisc_jax.gallery.rows import Rows
from instdisc_jax.gallery.store import NOTES, Store

log = logging.getLogger(__name__)


class _Usable(NamedTuple):
    """The pictures that have their outputs."""

    ids: list[str]
    digests: Digests
    labels: Int[np.ndarray, " N"]
    listed: Int[np.ndarray, " N"]  # Their rows among all of the source's.
    pictures: Split | None


class Collection:
    """The readable pictures of a source, one to a row. They are embedded on first use.

    `pictures` is a source, or files and images in memory; nothing is stored of the latter, unless
    `keep` says so. All `outputs` are made in one pass, and the first is `embeddings`.
    """

    def __init__(
        self,
        encoder: Encoder,
        pictures: Any,
        folder: Store | str | os.PathLike[str] | None = None,
        *,
        outputs: Sequence[str] = (EMBEDDING,),
        keep: bool = False,
    ):
        self.encoder, self._outputs, self._given, self._keep = encoder, outputs, pictures, keep
        self.store = (
            folder if isinstance(folder, Store) else Store(paths.locate(folder) if folder else None)
        )
        self._private: dict[str, Column] = collections.defaultdict(Column)

    @functools.cached_property
    def dataset(self) -> Dataset:
        if isinstance(self._given, Dataset):
            return self._given
        if loose.is_source(self._given):
            return self.store.open(os.fspath(self._given))
        return loose.open_pictures(self._given).with_white(self.store.white_level)

    @property
    def _kept(self) -> bool:
        return self._keep or self.dataset.away or self.dataset.source != loose.SOURCE

    def _columns(self, output: str) -> list[Column]:
        """Returns the columns that may hold the output. New rows go to the last."""
        stored = self.store.column(self.encoder, output)
        return [stored] if self._kept else [stored, self._private[output]]

    def _lacking(self, outputs: Sequence[str], digests: Digests) -> Bool[np.ndarray, " n"]:
        return np.any([lookup(self._columns(x), digests) < 0 for x in outputs], axis=0)

    def _fill(self, outputs: Sequence[str], split: Split, digests: Digests) -> Digests:
        """Makes the outputs that are lacking, once for each content. Returns the digests now."""
        lacking = np.flatnonzero(self._lacking(outputs, digests) & (digests > 0))
        digests = digests.copy()
        while len(lacking):  # If a file turns out damaged or changed, its twin is tried.
            columns = {name: self._columns(name)[-1] for name in (NOTES, *outputs)}
            rows = np.sort(lacking[np.unique(digests[lacking], return_index=True)[1]])
            loader = self.store.loader
            digests[rows] = filling.fill(columns, self.encoder, loader, split, rows.tolist())
            lacking = np.setdiff1d(lacking, rows)
            lacking = lacking[self._lacking(outputs, digests[lacking])]
        return digests

    @functools.cached_property
    def _usable(self) -> _Usable:
        dataset, split = self.dataset, self.dataset.whole()
        if self._kept:
            seen, away = self.store.identify(dataset)
        else:
            seen, away = catalog.listed(dataset), False
            catalog.read_digests(seen, split, self.store.loader.workers)
        if away:
            usable = self._usable_while_away(seen.digests)
        else:
            digests = self._fill(self._outputs, split, seen.digests)
            loading.require_most(split, usable := digests > 0)
            if not np.array_equal(digests, seen.digests):
                seen = seen._replace(digests=digests)
                if self._kept:
                    self.store.save_catalog(seen)
        rows, ids = np.flatnonzero(usable), seen.ids
        if not usable.all():
            split, ids = split.subset(rows), [ids[row] for row in rows.tolist()]
        return _Usable(ids, seen.digests[rows], seen.labels[rows], rows, None if away else split)

    def _usable_while_away(self, digests: Digests) -> Bool[np.ndarray, " n"]:
        usable, source = ~self._lacking(self._outputs, digests), self.dataset.source
        lost = np.count_nonzero(digests) - usable.sum()
        if lost > usable.sum():
            raise InputError(
                f"The pictures of {source} are gone, and {self.store.folder} has no embeddings of "
                f"{lost} of them by this encoder. Name them with --gallery."
            )
        log.info("The pictures of %s are gone; using the stored embeddings.", source)
        if lost:
            log.warning("%d of them are left out, having no stored embedding.", lost)
        return usable

    def column(self, output: str) -> Rows:
        """Returns an output of the encoder for every row, mapped from the disk."""
        self.require([output])
        columns = self._columns(output)
        rows = lookup(columns, self._usable.digests)
        return Rows(*(part for column in columns for part in column.parts), chosen=rows)

    def require(self, outputs: Sequence[str]) -> None:
        """Makes those of the outputs that are not stored, in one pass."""
        digests = self._usable.digests
        if self.pictures:
            self._fill(outputs, self.pictures, digests)
        if (lacking := self._lacking(outputs, digests)).any():
            raise InputError(
                f"{self.ids[lacking.argmax()]} is gone or has changed, and its "
                f"{' and '.join(outputs)} must be made from the picture."
            )

    def put(self, encoder: Encoder, output: str, values: np.ndarray) -> None:
        """Stores what another encoder gives for every row, where that is known without a pass."""
        self.store.column(encoder, output).add(self._usable.digests, values)

    @property
    def ids(self) -> list[str]:
        return self._usable.ids

    @property
    def pictures(self) -> Split | None:
        """The same rows, or None if they are away."""
        return self._usable.pictures

    @functools.cached_property
    def embeddings(self) -> Float[np.ndarray, "N D"]:
        return np.asarray(self.column(self._outputs[0]), np.float32)

    @functools.cached_property
    def notes(self) -> Rows:
        """A record of `sketches.NOTES` for each row."""
        return self.column(NOTES)

    @functools.cached_property
    def index(self) -> neighbors.Index:
        return neighbors.Index(self.embeddings)

    @functools.cached_property
    def originals(self) -> once.Originals:
        originals = copies.originals(self)
        if count := np.count_nonzero(originals != np.arange(len(originals))):
            log.info("Each picture counts once: %d of %d are copies.", count, len(originals))
        return originals

    def labels(self) -> Int[np.ndarray, " N"]:
        """Returns each row's place in `dataset.classes`, or -1."""
        return self._usable.labels

    def rows_of(self, split: Split) -> Int[np.ndarray, " n"]:
        """Returns the row of each picture in one of the data set's splits; -1 if unreadable."""
        rows = np.full(sum(map(len, self.dataset.splits.values())), -1)
        rows[self._usable.listed] = np.arange(len(self.ids))
        for other in self.dataset.splits.values():
            if other is split:
                break
            rows = rows[len(other) :]
        return rows[: len(split)]

    def path(self, row: int) -> str:
        return self.path_of(self.ids[row])

    def path_of(self, name: str) -> str:
        """Returns the file of the picture with that id, or "" if it is stored inside another."""
        return os.path.join(self.dataset.folder, name) if self.dataset.folder else ""

    def picture(self, row: int, long_side: int) -> Picture:
        """Returns the picture's pixels, or its sketch if it is away."""
        if self.pictures is None:
            return self.notes[row]["sketches"][sketches.WHOLE, ..., None]
        return crops.fitted(Photo(self.pictures.read(row), self.pictures.white_level), long_side)
