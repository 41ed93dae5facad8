"""A stored run, opened on any machine and without its training data."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float, UInt8
from ml_collections import ConfigDict

from instdisc_jax import checkpoint, devices, layout
from instdisc_jax.data.split import Split, Stored
from instdisc_jax.embedding import Embedder
from instdisc_jax.errors import InputError
from instdisc_jax.method.bank import unpack
from instdisc_jax.models.encoder import Weights

_EAGER_BANK_BYTES = 2**28  # A larger bank is read only if it is asked for.

Image = str | os.PathLike[str] | UInt8[np.ndarray, "H W ..."]


class Run:
    """Public: `config`, `step`, `ids`, `bank` and `embed`."""

    def __init__(self, path: epath.Path, manifest: layout.Manifest, step: int):
        self.path, self.step = path, step
        self.config: ConfigDict = manifest.config
        self.num_instances = manifest.num_instances
        eager = 0 < 4 * self.num_instances * self.config.model.dim <= _EAGER_BANK_BYTES
        self._stored = checkpoint.read(path, step, ["params", "stats"] + ["bank"] * eager)
        self.params: Weights = self._stored["params"]
        self.stats: Weights = self._stored["stats"]
        self.params.pop("classifier", None)

    @functools.cached_property
    def ids(self) -> list[str]:
        return list(layout.read_ids(self.path))

    @functools.cached_property
    def bank(self) -> Float[np.ndarray, "N D"]:
        """Row i belongs to ids[i]. A run of imported weights has no rows."""
        if not self.num_instances:
            return np.zeros((0, self.config.model.dim), np.float32)
        if "bank" not in self._stored:
            self._stored |= checkpoint.read(self.path, self.step, ["bank"])
        return unpack(self._stored.pop("bank")[: self.num_instances])

    @functools.cached_property
    def _mapped(self) -> tuple[Weights, Weights]:
        return devices.replicate((self.params, self.stats))

    def embedder(self, layer: str = "embedding") -> Embedder:
        return Embedder(self.config, self._mapped, layer)

    def embed(self, images: Iterable[Image], layer: str = "embedding") -> Float[np.ndarray, "n D"]:
        """Takes paths of image files, or uint8 arrays [H, W], [H, W, 1], [H, W, 3] or [H, W, 4]."""
        items: list[Any] = [images] if isinstance(images, str | os.PathLike) else list(images)
        if not items:
            return self.embed([np.zeros((1, 1), np.uint8)], layer)[:0]

        def read(row: int) -> Stored:
            item = items[row]
            return Path(item).read_bytes() if isinstance(item, str | os.PathLike) else _pixels(item)

        names = [str(x) if isinstance(x, str | os.PathLike) else "an array" for x in items]
        features = self.embedder(layer)(_Strict(names, read))
        return devices.from_all_hosts(features.values)[: len(items)]


class _Strict(Split):
    def note(self, failures: dict[int, str]) -> None:
        for row, reason in failures.items():
            raise InputError(f"Cannot read {self.ids[row]}: {reason}.")


def _pixels(image: Any) -> Stored:
    array = np.asarray(image)
    pixels = array[..., None] if array.ndim == 2 else array
    if (
        array.dtype != np.uint8
        or pixels.ndim != 3
        or pixels.shape[2] not in (1, 3, 4)
        or not array.size
    ):
        raise InputError(
            f"An image must be a path or a uint8 array [H, W] or [H, W, 3], not {array.dtype} "
            f"{list(array.shape)}. Put a single image in a list."
        )
    return pixels[..., :3]


def load(workdir: str | os.PathLike[str], step: int | None = None) -> Run:
    """Opens the run at `step`, or at its newest sound checkpoint."""
    path = layout.locate(workdir)
    manifest = layout.read_manifest(path)
    if step is None:
        return checkpoint.newest(path, lambda step: Run(path, manifest, step))[1]
    if step not in (kept := checkpoint.steps(path)):
        raise InputError(f"{path} has no checkpoint of step {step}; it has {kept}.")
    return Run(path, manifest, step)
