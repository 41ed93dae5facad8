"""`train`, and what follows it: the run's gallery, and comparisons with baselines or a teacher."""

import logging
import os
from typing import Any

import jax
from etils import epath

from instdisc_jax import devices
from instdisc_jax.api.run import Run
from instdisc_jax.config import Config, flatten, updated, validate
from instdisc_jax.convert import importing
from instdisc_jax.data import paths
from instdisc_jax.data.split import Dataset
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import baselines
from instdisc_jax.runs import agreement, hosts, naming
from instdisc_jax.settings.keys import PARTS, is_outside
from instdisc_jax.training import adapting, budget, resuming
from instdisc_jax.training import train as training

log = logging.getLogger(__name__)

_MOST_EMBEDDED = 100_000  # Pictures. More are left to the first command that needs them.


def train(
    config: Config,
    workdir: str | os.PathLike[str],
    data: Any = None,
    *,
    trust_code: bool = False,
    backbone: Any = None,
    augment: Any = None,
    loss: Any = None,
    optimizer: Any = None,
    bank: Any = None,
    extras: Any = None,
) -> Run:
    """Trains a run in `workdir`, or goes on with the one that is there, and returns it.

    `data` stands in for `data.source`: images, or a dict of `images` and, if wanted, `labels` and
    `splits`. `trust_code` allows outside code that only a stored run names. These stand in for the
    config's keys, and docs/extending.md has their forms:

    backbone    model.name      an `nnx.Module`, or `factory(rngs)`
    augment     augment.name    `change(key, view)`
    loss        loss.name       a `method.Loss`, or a factory of one
    optimizer   optim.name      an Optax optimiser, or a factory of one
    bank        bank.init       the first rows, [N, D]
    extras      data.extras     arrays [N, ...] for the loss's factory, by its parameters' names

    Raises InputError for wrong input. On Ctrl-C, SIGTERM or SIGHUP, saves and raises
    KeyboardInterrupt.
    """
    began = budget.clock()
    parts = zip(PARTS.values(), (backbone, augment, loss, optimizer, bank, extras), strict=True)
    objects = {key: x for key, x in parts if x is not None}
    with hosts.together():
        config, path = updated({}, config), paths.locate(workdir)
        config = updated(config, _names(objects, config, path))
        validate(config)
    with training.session(path):
        dataset = training.open_data(config, path, data)
        count = sum(map(len, dataset.splits.values()))
        embeds = bool(dataset.folder) and count <= _MOST_EMBEDDED and jax.process_count() == 1
        finished = training.train(
            dataset, config, path, trust_code, budget.Time(began, embeds * count), objects
        )
        # Training has checked that the user named any code.
        run = Run.load(path, trust_code=True, backbone=backbone)
        if finished:
            dataset = dataset.with_white(run.settings.data.white_level)
            adapting.store_gallery(run)
            if embeds:
                run.gallery(dataset, lazy=True).require(["embedding"])
            if run.settings.eval.baselines:
                _print_baselines(run, dataset)
            if run.settings.teacher:
                _print_agreement(run, dataset)
    return run


def _names(objects: dict[str, Any], config: Config, path: epath.Path) -> dict[str, str]:
    """Returns the names to record. A config with a stored run's own name vouches for the object."""
    stored, values = resuming.stored_run(path) if objects else None, flatten(config)
    known = stored.settings.flat() if stored else {}
    vouched = [key for key in objects if is_outside(values[key]) and values[key] == known.get(key)]
    return {key: naming.name_of(x) for key, x in objects.items() if key not in vouched}


def import_run(source: str | os.PathLike[str], workdir: str | os.PathLike[str]) -> Run:
    """Does what `instdisc import` does with hf:OWNER/NAME, a folder or a file; returns the run."""
    importing.import_run(os.fspath(source), os.fspath(workdir), {}, None, None)
    return Run.load(workdir)


def _print_agreement(run: Run, dataset: Dataset) -> None:
    try:
        found = agreement.measure(run, dataset.train)
    except InputError as error:
        log.warning("The student is not compared with its teacher. %s", error)
        return
    if devices.is_first_host():
        print(found)


def _print_baselines(run: Run, dataset: Dataset) -> None:
    try:
        comparison = baselines.compare(run, dataset)
    except InputError as error:
        log.warning("There is no comparison. %s", error)
        return
    if devices.is_first_host():
        print(comparison)
