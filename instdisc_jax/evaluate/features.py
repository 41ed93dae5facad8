"""Gives `eval` the features of its splits, and the copies among them."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from instdisc_jax import devices
from instdisc_jax.data import loading
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.evaluate import labelled
from instdisc_jax.evaluate.labelled import Examples
from instdisc_jax.gallery import copies, neighbors, once, sketches
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.encoder import EMBEDDING
from instdisc_jax.gallery.rows import Rows
from instdisc_jax.runs.embedding import Embedder, as_vector
from instdisc_jax.runs.snapshot import Snapshot

_CHUNK = 1024  # Pictures opened at a time.
_MOST_STORED = 100_000  # Pictures. Of more, only the embeddings that searches use are stored.


def embedded(
    run: Snapshot, dataset: Dataset, splits: list[Split], embedder: Embedder, layer: str
) -> labelled.Embedded:
    """Takes the features from a gallery. Where that would be too large, or there are several hosts,
    each host embeds its share and stores nothing.
    """
    usual = layer == EMBEDDING and not embedder.mirror and embedder.framing == run.encoder.framing
    few = sum(map(len, dataset.splits.values())) <= _MOST_STORED
    if dataset.away or (few or usual and dataset.folder) and jax.process_count() == 1:
        gallery = Collection(embedder, dataset, run.store, outputs=[as_vector(layer)])
        return _from_gallery(gallery, gallery.column(as_vector(layer)), splits)
    examples = [labelled.examples(embedder, split, layer) for split in splits]
    if len(splits) == 1:
        return labelled.Embedded(examples, _originals(splits[0], examples[0], embedder))
    return labelled.Embedded(examples, leaked=_leaked(splits, examples, embedder))


def _from_gallery(gallery: Collection, values: Rows, splits: list[Split]) -> labelled.Embedded:
    originals, examples, readable = copies.originals(copies.Noted(gallery.notes, values)), [], []
    for split in splits:
        loading.require_most(split, (rows := gallery.rows_of(split)) >= 0)
        rows = devices.take_share(rows, -1)
        large = 4 * len(split) * values.shape[1] > labelled.FLOAT32_BYTES
        own = np.asarray(Rows(values, chosen=rows.clip(0)), jnp.bfloat16 if large else np.float32)
        examples.append(Examples(own, np.where(rows >= 0, gallery.labels()[rows], -1)))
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
