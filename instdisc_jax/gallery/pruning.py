"""Drops from a store what no source needs any more."""

import contextlib
from typing import NamedTuple

import numpy as np

from instdisc_jax.errors import InputError
from instdisc_jax.gallery.encoder import Encoder
from instdisc_jax.gallery.store import NOTES, Store, short_hash


class Pruned(NamedTuple):
    kept: int  # Pictures.
    dropped: int
    away: list[str]  # The sources that are away, whole or in part.


def prune(store: Store, encoder: Encoder, away: bool) -> Pruned:
    """Drops other encoders' columns, and deleted pictures. With `away`, also absent ones."""
    needed, absent = [np.zeros(0, np.uint64)], []
    for seen in list(store.catalogs()):
        source, is_away = seen.about.source, True
        with contextlib.suppress(InputError):  # A list with a mistake keeps what it had.
            seen, is_away = store.identify(store.open(source))
        if is_away or seen.about.away:
            absent.append(source)
        if away and is_away and (path := store.catalog_path(source)):
            path.unlink()
            continue
        if away and seen.about.away:
            seen.about.away.clear()
            store.save_catalog(seen)
        needed += [seen.digests, *(np.array(x, np.uint64) for x in seen.about.away.values())]

    kept, before = np.unique(np.concatenate(needed)), [np.zeros(0, np.uint64)]
    for owner, column in list(store.columns()):
        if owner in (NOTES, short_hash(encoder.fingerprint)):
            before += [part.digests for part in column.parts]
            column.keep_only(kept)
        else:
            store.drop(owner)
    stays = np.isin(np.unique(np.concatenate(before)), kept)
    return Pruned(int(stays.sum()), int((~stays).sum()), absent)
