"""Copies the galleries of formats 1 to 3, an .npz file for each source, into a run's store.

The old files stay until the run is pruned.
"""

import contextlib
import dataclasses
import os
import zlib
from typing import Any

import cv2
import jax
import numpy as np
import xxhash
from etils import epath

from instdisc_jax.data import decode, paths, readings
from instdisc_jax.data.crops import Framing
from instdisc_jax.gallery import catalog, sketches
from instdisc_jax.gallery.store import DAMAGE, NOTES, Store, short_hash
from instdisc_jax.runs import layout
from instdisc_jax.runs.embedding import Embedder, as_vector

_COPIED = "galleries/copied.json"


def files(run: epath.Path) -> list[epath.Path]:
    found = [run / "embeddings.npz"]
    for child in paths.children(run / "galleries"):
        found += paths.children(child) if child.suffix == ".parts" else [child]
    return [file for file in found if file.suffix == ".npz" and file.exists()]


def copy_into(store: Store, run: epath.Path, own: str, weights: Any, embedder: Embedder) -> None:
    """Copies those that the `embedder` with these params and stats made, if not done before."""
    done = layout.read_derived(run / _COPIED, "files").get("files", [])
    if not (waiting := [x for x in files(run) if x.name not in done]):
        return
    checksum, count = int(store.white_level * 256) % 2**32, len(done)
    for leaf in jax.tree.leaves(weights):
        checksum = zlib.crc32(np.ravel(leaf).view(np.uint8).data, checksum)
    for path in waiting:
        with paths.open_locally(path) as file, contextlib.suppress(*DAMAGE), np.load(file) as old:
            if old["weights"] == checksum:
                _copy(store, old, embedder, own if path.stem == "embeddings" else "", path.stem)
                done.append(path.name)
    if len(done) > count and not store.failed:
        layout.write_json(run / _COPIED, {"files": done})


def _notes(old: Any) -> np.ndarray:
    if "notes" in old:
        return old["notes"]
    small = old["sketches"]  # Format 1 kept only a sketch of the central square.
    notes, side = np.zeros(len(small), sketches.NOTES), sketches.SIDE
    notes["sketches"] = np.array([cv2.resize(x, (side, side)) for x in small])[:, None]
    notes["digest"] = np.array([xxhash.xxh64_intdigest(x) for x in small], np.uint64)
    notes["box"], notes["size"] = (0, 0, 1, 1), side
    return notes


def _copy(store: Store, old: Any, embedder: Embedder, source: str, stem: str) -> None:
    ids, stamps = catalog.unpack(old["ids"]), catalog.unpack(old["stamps"])
    notes, root, layer = _notes(old), str(old.get("root", source)), "embedding"
    embeddings = old["embeddings"]
    # What an older decoder gave serves only while the pictures are gone. So it gets a digest that
    # no content has, and a stamp that no file has.
    stale = np.array(
        [not x.endswith(decode.revision(name)) for name, x in zip(ids, stamps, strict=True)]
    )
    if "recipe" in old:
        _, layer, mirror, size, crop, fit, smoothing = str(old["recipe"]).split()
        framing = Framing(int(size), float(crop), fit, smoothing)
        embedder = dataclasses.replace(embedder, framing=framing, mirror=mirror == "True")
    else:
        stale[:] = True
    digests = notes["digest"].copy()
    digests[stale] = np.array([xxhash.xxh64_intdigest(x) for x in embeddings[stale]], np.uint64)
    for name, values in (NOTES, notes), (as_vector(layer), embeddings):
        store.column(embedder, name).add(digests, values)

    # The file's name is a hash of its source, which it does not hold.
    guesses = [x.value + root for x in readings.Reading]
    source = source or next((x for x in guesses if short_hash(x) == stem), "")
    if source and not store.catalog(source):
        stamps = [
            "stale" if outdated else x.removesuffix(decode.revision(name))
            for name, x, outdated in zip(ids, stamps, stale, strict=True)
        ]
        are_files = os.path.isabs(root) and not os.path.isfile(root)
        about = catalog.Description(
            source, root if are_files else "", {"train": len(ids)}, [], "none", {}
        )
        store.save_catalog(catalog.Catalog(about, ids, stamps, digests, np.full(len(ids), -1)))
