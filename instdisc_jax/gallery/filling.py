"""Passes pictures through an encoder into columns, and saves as it goes."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from instdisc_jax.errors import InputError
from instdisc_jax.gallery import sketches
from instdisc_jax.gallery.columns import PART_BYTES, Column
from instdisc_jax.gallery.encoder import Batch, Encoder
from instdisc_jax.gallery.store import NOTES

_SAVE_SECONDS = 15  # Or sooner, if that fills a part.

Outputs = dict[str, np.ndarray]


def _outputs(encoder: Encoder, batch: Batch, names: Sequence[str]) -> Outputs:
    """Returns the outputs and the notes of the batch's readable pictures."""
    given = encoder(batch.pixels, names) if names else {}
    for name in names:
        if name not in given or len(given[name]) != len(batch.valid):
            raise InputError(f"The encoder must give {name}, with a row for each picture.")
    outputs = {name: np.asarray(given[name])[batch.valid] for name in names}
    return outputs | {NOTES: batch.notes[batch.valid].view(sketches.NOTES)[:, 0]}


def _save(columns: Mapping[str, Column], unsaved: list[Outputs]) -> None:
    joined = {name: np.concatenate([x[name] for x in unsaved]) for name in columns}
    unsaved.clear()
    digests = joined[NOTES]["digest"]
    for name, column in columns.items():
        column.add(digests, joined[name])


def passing(
    columns: Mapping[str, Column],
    encoder: Encoder,
    batches: Iterable[Batch],
    unstored: Sequence[str] = (),
) -> Iterator[Outputs]:
    """Adds the batches' outputs to the columns, of which `NOTES` is one, and yields them.

    Each is stored under the digest of the bytes that were decoded, in case its file has changed.
    """
    names = [name for name in dict.fromkeys([*columns, *unstored]) if name != NOTES]
    unsaved, held, saved_at = list[Outputs](), 0, time.monotonic()
    try:
        for batch in batches:
            if not batch.valid.any():  # Damaged files alone are no reason to start the encoder.
                continue
            outputs = _outputs(encoder, batch, names)
            unsaved.append({name: outputs[name] for name in columns})
            held += max(x.nbytes for x in unsaved[-1].values())
            if time.monotonic() - saved_at >= _SAVE_SECONDS or held > 0.8 * PART_BYTES:
                _save(columns, unsaved)
                held, saved_at = 0, time.monotonic()
            rows = np.asarray(batch.rows)[batch.valid]
            yield outputs | {"row": rows, "digest": outputs[NOTES]["digest"]}
    finally:  # Also on Ctrl-C.
        if unsaved:
            _save(columns, unsaved)
    for column in columns.values():
        column.merge_small_parts()
