"""A stored run at one step, opened on any machine and without its training data."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from etils import epath
from jaxtyping import Float, Num
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.config import refuse_code, updated
from instdisc_jax.data import loose, paths, readings
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Dataset, Numbered
from instdisc_jax.errors import InputError
from instdisc_jax.gallery.store import Store
from instdisc_jax.method.arithmetic import unpack
from instdisc_jax.models import encoder
from instdisc_jax.models.encoder import Weights
from instdisc_jax.runs import checkpoint, hosts, layout, metrics, old_galleries
from instdisc_jax.runs.embedding import Embedder, architecture
from instdisc_jax.settings.keys import Settings

_EAGER_BANK_BYTES = 2**28  # A larger bank is read only if it is asked for.

Image = str | os.PathLike[str] | Num[np.ndarray, "H W ..."]


class Pretrained(NamedTuple):
    """Weights from elsewhere."""

    settings: Settings
    params: Weights
    stats: Weights
    bank: Float[np.ndarray, "N D"]  # Mostly of no rows.


class Snapshot:
    """What a run holds. `api.Run` adds what is done with it."""

    def __init__(self, path: epath.Path, manifest: layout.Manifest, step: int, trusted: bool):
        self.path, self.step, self._trusted = path, step, trusted
        self.settings, self.num_instances = manifest.settings, manifest.num_instances
        eager = 0 < 4 * self.num_instances * self.settings.model.dim <= _EAGER_BANK_BYTES
        parts = ["params", "stats", "readout", *(["bank"] if eager else [])]
        self._stored = checkpoint.read(path, step, parts)
        self.params: Weights = self._stored["params"]
        self.stats: Weights = self._stored["stats"]
        if readout := self._stored["readout"]:
            self.stats["readout"] = readout
        for name in "loss", "classifier":  # The latter in format 1.
            self.params.pop(name, None)

    @classmethod
    def load(
        cls,
        workdir: str | os.PathLike[str],
        step: int | None = None,
        *,
        trust_code: bool = False,
        backbone: Any = None,
    ) -> Self:
        """Opens the run at `step`, or at its newest sound checkpoint.

        Without `trust_code`, a run that names outside code gives its config, ids and bank alone.
        A run that was given its `backbone` as an object needs that again.
        """
        path = paths.locate(workdir)
        manifest = layout.read_manifest(path)
        if backbone is not None:
            settings = dataclasses.replace(manifest.settings, given={"model.name": backbone})
            manifest = manifest._replace(settings=settings)
        if step is None:
            return checkpoint.newest(path, lambda step: cls(path, manifest, step, trust_code))[1]
        if step not in (kept := checkpoint.steps(path)):
            raise InputError(f"{path} has no checkpoint of step {step}; it has {kept}.")
        return cls(path, manifest, step, trust_code)

    @functools.cached_property
    def config(self) -> ConfigDict:
        """The settings as a config, to read or to give to `train`."""
        return updated({}, self.settings.flat())

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The log up to this step, with a dict for each logged step."""
        return [row for row in metrics.read(self.path) if row["step"] <= self.step]

    @functools.cached_property
    def ids(self) -> list[str]:
        return list(layout.read_ids(self.path))

    @functools.cached_property
    def bank(self) -> Float[np.ndarray, "N D"]:
        """Row i belongs to ids[i], as the layer `head` embeds it. Imports may have no rows."""
        if not self.num_instances:
            return np.zeros((0, self.settings.model.dim), np.float32)
        if "bank" not in self._stored:
            self._stored |= checkpoint.read(self.path, self.step, ["bank"])
        return unpack(self._stored.pop("bank")[: self.num_instances])

    @functools.cached_property
    def architecture(self) -> encoder.Architecture:
        if not self._trusted:
            refuse_code(self.path, self.settings)
        found = architecture(self.settings)
        if found.factory:
            wanted = encoder.build(found, training=False)
            checkpoint.require_fit(self.params, wanted.params, self.path)
            checkpoint.require_fit(self.stats, wanted.stats, self.path)
        return found

    @functools.cached_property
    def _mapped(self) -> tuple[Weights, Weights]:
        _ = self.architecture  # Refused, unless it is trusted and fits.
        return devices.replicate((self.params, self.stats))

    def module(self) -> encoder.Encoder:
        """Returns a new `nnx.Module` with the run's weights, from framed images to embeddings."""
        bands = bool(self.settings.data.channels)
        return encoder.Encoder(self.architecture, self.params, self.stats, bands)

    def embedder(self, whole: bool = False) -> Embedder:
        return Embedder.of(self.settings, self._mapped, whole)

    @functools.cached_property
    def encoder(self) -> Embedder:
        """The encoder of the run's galleries, which sees each picture whole."""
        return self.embedder(whole=True)

    @functools.cached_property
    def store(self) -> Store:
        store, weights = store_of(self.path, self.settings, self.encoder), (self.params, self.stats)
        old_galleries.copy_into(store, self.path, self.settings.data.source, weights, self.encoder)
        return store

    def embed(
        self, images: Iterable[Image], layer: str = "embedding", *, whole: bool = False
    ) -> Float[np.ndarray, "n D"]:
        """Embeds paths of image files, or uint8 arrays [H, W] or [H, W, C] with C of 1, 3 or 4.
        A run on bands takes arrays of any numbers, with its own C.

        One such image by itself gives one row. With `whole` it sees all of each, as `search` does,
        and not the run's central crop.
        """
        pictures = loose.as_list(images, channels := self.settings.data.channels)
        if not pictures:
            return self.embed([np.zeros((2, 1, channels or 1), np.uint8)], layer)[:0]
        split = loose.all_or_error(pictures, self.settings.data.white_level)
        return devices.from_all_hosts(self.embedder(whole).features(split, layer).values)[
            : len(split)
        ]


def write_weights(path: epath.Path, settings: Settings, content: dict[str, Any]) -> None:
    """Writes a run that has no images. `content` has `params` and `stats`, and maybe a `bank`."""
    rows = len(content.get("bank", ()))
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if devices.is_first_host():
                stack.enter_context(layout.claim(path))
                layout.write_manifest(path, layout.Manifest(settings, rows, {}))
                layout.write_ids(path, Numbered("row/", rows))
        with checkpoint.Saver(path, keep=1) as saver:
            saver.write(0, {name: x for name, x in content.items() if len(x)})


def store_of(path: epath.Path, settings: Settings, embedder: Embedder) -> Store:
    """Returns the store of the run at `path`, which reads sources as that run does."""
    data = settings.data

    def opener(source: str, strict: bool) -> Dataset:
        return open_source(readings.remembered(source, data.source), data.tfds_dir, strict)

    return Store(path / "galleries", embedder.loader, opener, data.white_level)
