"""The part of a gallery that holds: pictures, their labels, and an encoder's outputs for them."""

import collections
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from instdisc_jax.data import crops, loading, loose, paths
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.split import Dataset, Picture, Split
from instdisc_jax.errors import InputError
from instdisc_jax.gallery import catalog, copies, filling, neighbors, once, sketches
from instdisc_jax.gallery.columns import Column, Digests, lookup
from instdisc_jax.gallery.derived import Derived, Extended
from instdisc_jax.gallery.encoder import EMBEDDING, Encoder
from instdisc_jax.gallery.rows import Rows
from instdisc_jax.gallery.store import NOTES, Store

log = logging.getLogger(__name__)

_DERIVED = 1024  # Pictures at a time.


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
        dataset = loose.open_pictures(self._given, self.encoder.framing.channels)
        return dataset.with_white(self.store.white_level)

    @property
    def _kept(self) -> bool:
        return self._keep or self.dataset.away or self.dataset.source != loose.SOURCE

    def _columns(self, output: str) -> list[Column]:
        """Returns the columns that may hold the output. New rows go to the last."""
        stored = self.store.column(self.encoder, output)
        return [stored] if self._kept else [stored, self._private[output]]

    def _lacking(self, outputs: Sequence[str], digests: Digests) -> Bool[np.ndarray, " n"]:
        return np.any([lookup(self._columns(x), digests) < 0 for x in outputs], axis=0)

    def _pass(
        self,
        outputs: Sequence[str],
        rows: np.ndarray,
        encoder: Encoder,
        unstored: Sequence[str] = (),
    ) -> Iterator[filling.Outputs]:
        columns = {name: self._columns(name)[-1] for name in (NOTES, *outputs)}
        notes = sketches.notes, sketches.NOTES.itemsize
        batches = self.store.loader.batches(self._whole, rows.tolist(), encoder.framing, *notes)
        return filling.passing(columns, encoder, batches, unstored)

    def _fill(
        self, outputs: Sequence[str], digests: Digests, encoder: Encoder | None = None
    ) -> Digests:
        """Makes the outputs that are lacking, once for each content. Returns the digests now.

        `digests` has one for each picture of the source; those with 0 are passed over.
        """
        lacking = np.flatnonzero(self._lacking(outputs, digests) & (digests > 0))
        digests = digests.copy()
        while len(lacking) and not self.away:  # If a file turns out damaged, its twin is tried.
            rows = np.sort(lacking[np.unique(digests[lacking], return_index=True)[1]])
            digests[rows] = 0
            for made in self._pass(outputs, rows, encoder or self.encoder):
                digests[made["row"]] = made["digest"]
            lacking = np.setdiff1d(lacking, rows)
            lacking = lacking[self._lacking(outputs, digests[lacking])]
        return digests

    @functools.cached_property
    def _whole(self) -> Split:
        return self.dataset.whole()

    @functools.cached_property
    def _identified(self) -> tuple[catalog.Catalog, bool]:
        if self._kept:
            return self.store.identify(self.dataset)
        seen = catalog.listed(self.dataset)
        catalog.read_digests(seen, self._whole, self.store.loader.workers)
        return seen, False

    @property
    def listed(self) -> catalog.Catalog:
        """All pictures of the source, readable or not. It needs no encoder."""
        return self._identified[0]

    @property
    def away(self) -> bool:
        return self._identified[1]

    @functools.cached_property
    def _usable(self) -> _Usable:
        seen, split = self.listed, self._whole
        if self.away:
            usable = self._usable_while_away(seen.digests)
        else:
            digests = self._fill(self._outputs, seen.digests)
            loading.require_most(split, usable := digests > 0)
            if not np.array_equal(digests, seen.digests):
                seen.digests[:] = digests
                if self._kept:
                    self.store.save_catalog(seen)
        rows, ids = np.flatnonzero(usable), seen.ids
        if not usable.all():
            split, ids = split.subset(rows), [ids[row] for row in rows.tolist()]
        return _Usable(
            ids, seen.digests[rows], seen.labels[rows], rows, None if self.away else split
        )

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

    def prepare(self, outputs: Sequence[str], wanted: Bool[np.ndarray, " listed"]) -> None:
        """Makes these outputs in the pass that makes the embeddings, for some of the `listed`."""
        digests = np.where(wanted, self.listed.digests, np.uint64(0))
        digests[~self._lacking(self._outputs, digests)] = 0
        self._fill([*self._outputs, *outputs], digests)

    def embeddings_of(
        self, split: Split
    ) -> tuple[Float[np.ndarray, "n D"], Bool[np.ndarray, " n"]]:
        """Returns the embeddings of some of the source's pictures, and which could be read.

        No other picture is embedded.
        """
        rows, digests = self._whole.rows_of(split.ids), np.zeros_like(self.listed.digests)
        digests[rows] = self.listed.digests[rows]
        digests = self._fill(self._outputs, digests)[rows]
        if not (valid := digests > 0).any():
            return np.zeros((len(rows), 0), np.float32), valid
        stand_in = digests[valid.argmax()]  # For the unreadable.
        found = self._found(self._outputs[0], np.where(valid, digests, stand_in))
        return np.asarray(found, np.float32), valid

    def lacks_embeddings(self) -> bool:
        digests = self.listed.digests
        return not self.away and bool(self._lacking(self._outputs, digests[digests > 0]).any())

    def has(self, outputs: Sequence[str], rows: Any = slice(None)) -> bool:
        """Returns whether the outputs are stored for these rows, or can be made."""
        return not (self.away and outputs and self._lacking(outputs, self.digests[rows]).any())

    def require(self, outputs: Sequence[str], rows: Any = slice(None)) -> None:
        """Makes those of the outputs that are not stored for these rows, in one pass."""
        if not (outputs and self._lacking(outputs, self.digests[rows]).any()):
            return
        digests = np.zeros_like(self.listed.digests)
        digests[self._usable.listed[rows]] = self.digests[rows]
        self._fill(list(dict.fromkeys([*self._outputs, *outputs])), digests)
        self._stored(outputs[0], rows)

    def column(self, output: str, rows: Any = slice(None)) -> Rows:
        """Returns an output of the encoder for these rows, mapped from the disk."""
        if (found := self._found(output, self.digests[rows])) is None:
            self.require([output], rows)
            return self._stored(output, rows)
        return found

    def _found(self, output: str, digests: Digests) -> Rows | None:
        places = lookup(columns := self._columns(output), digests)
        parts = (part for column in columns for part in column.parts)
        return Rows(*parts, chosen=places) if (places >= 0).all() else None

    def _stored(self, output: str, rows: Any) -> Rows:
        if (found := self._found(output, digests := self.digests[rows])) is None:
            row = np.arange(len(self.ids))[rows][self._lacking([output], digests).argmax()]
            raise InputError(f"{self.ids[row]} is gone or has changed, and must be read for this.")
        return found

    def derive(self, output: Derived) -> Rows:
        """Returns the output for every row. What it needs is not stored, but is used if it was."""
        digests = self.listed.digests
        ready = digests[
            self._lacking([output.name], digests) & ~self._lacking(output.needs, digests)
        ]
        made = []
        for part in np.array_split(ready, len(ready) // _DERIVED + 1) if len(ready) else []:
            made.append(output.compute({x: np.asarray(self._found(x, part)) for x in output.needs}))
        if made:
            self._columns(output.name)[-1].add(ready, np.concatenate(made))
        self._fill([*self._outputs, output.name], digests, Extended(self.encoder, output))
        return self._stored(output.name, slice(None))

    def stream(
        self, outputs: Sequence[str], rows: Int[np.ndarray, " n"]
    ) -> Iterator[filling.Outputs]:
        """Yields batches of outputs, with their `digest`, for rows of `listed`. It stores only the
        embeddings, which the same pass makes.
        """
        digests = self.listed.digests[rows]
        if self.away or not self._lacking(outputs, digests).any():
            digests = digests[~self._lacking(outputs, digests)]
            found = {x: np.asarray(self._found(x, digests)) for x in outputs if len(digests)}
            return iter([found | {"digest": digests}] if found else [])
        return self._pass(self._outputs, rows, self.encoder, outputs)

    @property
    def ids(self) -> list[str]:
        return self._usable.ids

    @property
    def digests(self) -> Digests:
        """The number that stands for each row's content."""
        return self._usable.digests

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
        photo = Photo(self.pictures.read(row), self.pictures.white_level)
        return crops.fitted(self.encoder.framing.viewed(photo), long_side)
