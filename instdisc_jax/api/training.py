"""`train`, and what follows it: the run's gallery, and the comparison with baselines."""

import logging
import os
from typing import Any

import jax

from instdisc_jax import devices
from instdisc_jax.api.run import Run
from instdisc_jax.config import Config, updated, validate
from instdisc_jax.data import paths
from instdisc_jax.data.split import Dataset
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import baselines
from instdisc_jax.runs import hosts
from instdisc_jax.training import adapting, budget
from instdisc_jax.training import train as training

log = logging.getLogger(__name__)

_MOST_EMBEDDED = 100_000  # Pictures. More are left to the first command that needs them.


def train(
    config: Config, workdir: str | os.PathLike[str], data: Any = None, *, trust_code: bool = False
) -> Run:
    """Trains a run in `workdir`, or goes on with the one that is there, and returns it.

    `data` stands in for `data.source`: uint8 images, or a dict of `images` and, if wanted, `labels`
    and `splits`. `trust_code` allows outside code that only a stored run names.
    Raises InputError for wrong input. On Ctrl-C, SIGTERM or SIGHUP, saves and raises
    KeyboardInterrupt.
    """
    began = budget.clock()
    with hosts.together():
        config, path = updated({}, config), paths.locate(workdir)
        validate(config)
    with training.session(path):
        dataset = training.open_data(config, path, data)
        count = sum(map(len, dataset.splits.values()))
        embeds = bool(dataset.folder) and count <= _MOST_EMBEDDED and jax.process_count() == 1
        finished = training.train(
            dataset, config, path, trust_code, budget.Time(began, embeds * count)
        )
        run = Run.load(path, trust_code=True)  # Training has checked that the user named any code.
        if finished:
            dataset = dataset.with_white(run.settings.data.white_level)
            adapting.store_gallery(run, dataset)
            if embeds:
                run.gallery(dataset)
            if run.settings.eval.baselines:
                _print_baselines(run, dataset)
    return run


def _print_baselines(run: Run, dataset: Dataset) -> None:
    try:
        comparison = baselines.compare(run, dataset)
    except InputError as error:
        log.warning("There is no comparison. %s", error)
        return
    if devices.is_first_host():
        print(comparison)
