"""What a run is given for each image, put in the bank's order: first rows, and the loss's data."""

import dataclasses
import io
import logging
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from instdisc_jax.data import paths
from instdisc_jax.data.split import Split
from instdisc_jax.errors import InputError
from instdisc_jax.runs import code, layout
from instdisc_jax.settings.keys import GIVEN, Settings, Values, is_outside

log = logging.getLogger(__name__)

_MOST_EXTRAS = 2**26  # Numbers. They become constants of the compiled step, on every device.
_ROWS = "embeddings"  # Their name in the file that `embed` writes.


def loaded(s: Settings, objects: Values, listed: Split, split: Split, new_run: bool) -> Settings:
    """Returns the settings with the `objects`, and with arrays that have a row for each of `split`.

    They are given with a row for each of `listed`, the source's training split, or with `ids`.
    """
    s = dataclasses.replace(s, given=objects)
    given = {**objects, "data.extras": _extras(s, listed, split)}
    if s.bank.init and new_run:
        given["bank.init"] = _first_rows(s, listed, split)
    return dataclasses.replace(s, given=given)


def checksums(s: Settings, stored: layout.Manifest | None) -> dict[str, int]:
    """Returns those of the loss's arrays, and warns of any that a stored run had otherwise."""
    found = {k: zlib.crc32(np.asarray(x).tobytes()) for k, x in s.given["data.extras"].items()}
    if stored and (changed := [k for k, x in stored.extras.items() if found.get(k) != x]):
        log.warning("The loss's %s have changed since the run began.", " and ".join(changed))
    return found


def _read(s: Settings, key: str) -> dict[str, Any]:
    name, content = s.flat()[key], s.given.get(key)
    if content is None and name.startswith(GIVEN):
        raise code.missing(key, name)
    try:
        if content is None:
            content = np.load(io.BytesIO(paths.locate(name).read_bytes()))
        return dict(content) if isinstance(content, Mapping) else {_ROWS: content}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{key}={name} is no .npy or .npz file of arrays: {error}") from error


def _aligned(key: str, arrays: Values, name: str, listed: Split, split: Split) -> np.ndarray:
    values = np.asarray(arrays[name])
    ids = [str(x) for x in arrays["ids"]] if "ids" in arrays else listed.ids
    if values.shape[:1] != (len(ids),) or values.dtype.kind not in "buif":
        raise InputError(
            f"{key} must have numbers for each of the {len(ids)} "
            f"{'ids' if 'ids' in arrays else 'training images'}, but {name} is {values.dtype} "
            f"{list(values.shape)}."
        )
    if ids == split.ids:
        return values
    rows = dataclasses.replace(listed, ids=ids).rows_of(split.ids)
    if -1 in rows:
        raise InputError(f"{key} has nothing for {split.ids[rows.index(-1)]}.")
    return values[rows]


def _first_rows(s: Settings, listed: Split, split: Split) -> Float[np.ndarray, "N D"]:
    if _ROWS not in (arrays := _read(s, "bank.init")):
        raise InputError(f"bank.init={s.bank.init} has no {_ROWS}.")
    rows = np.asarray(_aligned("bank.init", arrays, _ROWS, listed, split), np.float32)
    if rows.shape[1:] != (s.model.dim,):
        raise InputError(f"bank.init is {list(rows.shape)}, but model.dim={s.model.dim}.")
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    if len(bad := np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))):
        raise InputError(f"bank.init's row for {split.ids[bad[0]]} is zero or not finite.")
    return rows / lengths


def _extras(s: Settings, listed: Split, split: Split) -> dict[str, Any]:
    """Returns the arrays that the loss's factory has parameters for."""
    wanted = code.parameters(code.part(s, "loss.name")) if is_outside(s.loss.name) else {}
    arrays = _read(s, "data.extras") if s.data.extras else {}
    found = {k: _aligned("data.extras", arrays, k, listed, split) for k in arrays if k in wanted}
    if s.data.extras and not found:
        raise InputError(
            f"loss.name={s.loss.name} has no parameter for any of data.extras: {', '.join(arrays)}."
        )
    if "labels" in wanted and "labels" not in found:
        found["labels"] = split.labels()
        if found["labels"].max() < 0:
            raise InputError(f"loss.name={s.loss.name} takes labels, but {s.data.source} has none.")
    if (count := sum(x.size for x in found.values())) > _MOST_EXTRAS:
        raise InputError(f"data.extras has {count} numbers, above the limit of {_MOST_EXTRAS}.")
    return {name: jnp.asarray(x) for name, x in found.items()}
