"""The file of a fitted model: an .npz of its arrays, with its other values as JSON."""

import contextlib
import json
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash
from etils import epath
from jaxtyping import Int

from instdisc_jax.data import loading, paths
from instdisc_jax.errors import InputError
from instdisc_jax.gallery.collection import Collection
from instdisc_jax.gallery.columns import Digests
from instdisc_jax.gallery.store import DAMAGE

log = logging.getLogger(__name__)


def checksum(*parts: Any) -> str:
    """Returns a text that changes with these arrays and plain values."""
    found = xxhash.xxh3_64()
    for part in parts:
        found.update(part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
    return found.hexdigest()


def places(digests: Digests, among: Digests) -> Int[np.ndarray, " n"]:
    """Returns each digest's place among a model's examples, or -1."""
    order = np.argsort(among)
    found = order[np.searchsorted(among[order], digests).clip(max=len(among) - 1)]
    return np.where(among[found] == digests, found, -1)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def keep(path: epath.Path | None, gallery: Collection, values: Mapping[str, Any]) -> None:
    """Writes the values, with which encoder and pictures they were fitted to."""
    if not path:
        return
    arrays: dict[str, Any] = {k: x for k, x in values.items() if isinstance(x, np.ndarray)}
    rest = {k: x for k, x in values.items() if k not in arrays}
    rest = {"encoder": gallery.encoder.fingerprint, "away": gallery.away} | rest
    try:
        with paths.replacing(path) as file:
            np.savez(file, json=json.dumps(rest, default=_plain), **arrays)
    except OSError as error:  # It still serves this once.
        log.warning("Cannot keep %s: %s.", path, loading.reason(error))


def read(path: epath.Path) -> dict[str, Any]:
    with paths.open_locally(path) as file:
        try:
            arrays = dict(np.load(file))
            return json.loads(str(arrays.pop("json"))) | arrays
        except DAMAGE as error:
            raise InputError(f"{path} is damaged; fit it again.") from error


def read_if_sound(path: epath.Path | None) -> dict[str, Any]:
    with contextlib.suppress(InputError):
        return read(path) if path and path.exists() else {}
    return {}
