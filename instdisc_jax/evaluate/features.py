"""Gives `eval` the features of its splits, and the copies among them."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Bool

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.evaluate import labelled
from instdisc_jax.evaluate.labelled import Examples
from instdisc_jax.gallery import copies, neighbors, once, sketches, store
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.runs.snapshot import Snapshot

_CHUNK = 1024  # Pictures opened at a time.


def embedded(
    run: Snapshot, dataset: Dataset, splits: list[Split], embedder: Embedder
) -> labelled.Embedded:
    """Takes the features from the gallery, if that sees pictures in the same way."""
    usual = embedder.layer == "embedding" and not embedder.mirror
    usual &= embedder.framing == run.embedder(whole=True).framing
    if usual and dataset.folder and jax.process_count() == 1:
        return _from_gallery(store.refresh(run, dataset), splits)
    examples = [labelled.examples(embedder, split) for split in splits]
    if len(splits) == 1:
        return labelled.Embedded(examples, _originals(splits[0], examples[0], embedder))
    return labelled.Embedded(examples, leaked=_leaked(splits, examples, embedder))


def _from_gallery(gallery: store.Gallery, splits: list[Split]) -> labelled.Embedded:
    places = {name: row for row, name in enumerate(gallery.ids)}
    originals, examples, readable = copies.originals(gallery), [], []
    for split in splits:
        rows = np.array([places.get(name, -1) for name in split.ids])
        labels = devices.take_share(np.where(rows >= 0, split.labels(), -1), -1)
        rows = devices.take_share(rows, -1)
        everything = np.array_equal(rows, np.arange(len(places)))  # Then a copy would be large.
        values = gallery.embeddings if everything else gallery.embeddings[rows]
        examples.append(Examples(values, labels))
        readable.append(rows)
    if len(splits) == 2:
        train, test = readable
        leaked = np.isin(originals[test], originals[train[train >= 0]])
        return labelled.Embedded(examples, leaked=leaked)
    (rows,) = readable
    own, present = np.arange(len(rows)), np.flatnonzero(rows >= 0)
    own[present] = present[once.within(originals, rows[present])]
    return labelled.Embedded(examples, own)


def _notes(split: Split, rows: Sequence[int], embedder: Embedder) -> np.ndarray:
    """Opens these pictures, and returns their `sketches.NOTES`."""
    shape = _CHUNK, sketches.NOTES.itemsize
    parts = loading.each(split, rows, shape, embedder.workers, sketches.notes)
    return np.concatenate([part.pixels for part in parts]).view(sketches.NOTES)[:, 0]


def _originals(split: Split, examples: Examples, embedder: Embedder) -> once.Originals:
    own = _notes(split, devices.host_share(len(split)), embedder)
    notes = devices.from_all_hosts(own[:, None].view(np.uint8)).view(sketches.NOTES)[:, 0]
    return copies.originals(copies.Noted(notes, devices.from_all_hosts(examples.values)))


def _leaked(
    splits: list[Split], examples: list[Examples], embedder: Embedder
) -> Bool[np.ndarray, " Q"]:
    """Marks the evaluation pictures whose nearest training picture is a copy.

    Only those pairs are opened, so the cost does not grow with the training split.
    """
    train, queries = examples[0], devices.from_all_hosts(examples[1].values)
    numbers = np.arange(len(splits[0]), dtype=np.int32)
    tags = devices.split(devices.take_share(numbers, -1))
    blocks = zip(*neighbors.in_blocks(train.mapped(), tags, queries, 1), strict=True)
    similarity, nearest = (devices.take_share(np.concatenate(x)[:, 0]) for x in blocks)
    own = devices.host_share(len(queries))
    notes = _notes(splits[0], nearest.tolist(), embedder), _notes(splits[1], own, embedder)
    test = copies.Noted(notes[1], examples[1].values)
    return devices.from_all_hosts(copies.matching(test, notes[0], 1 - similarity))
