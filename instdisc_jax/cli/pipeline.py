"""`train` as users get it: training, with evaluation beside it and embeddings after it."""

import contextlib
import logging
import os
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.config import updated, validate
from instdisc_jax.convert import importing
from instdisc_jax.data import paths
from instdisc_jax.data.sources import arrays, open_source
from instdisc_jax.data.split import Dataset
from instdisc_jax.errors import InputError
from instdisc_jax.evaluate import baselines
from instdisc_jax.evaluate.monitor import Monitor
from instdisc_jax.gallery import store
from instdisc_jax.runs import checkpoint, hosts, layout
from instdisc_jax.runs.run import Pretrained, load
from instdisc_jax.training import budget, planning, pretraining

log = logging.getLogger(__name__)

_MOST_EMBEDDED = 100_000  # Pictures. More are left to the first command that needs them.


def train(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    data: Any = None,
    *,
    trust_code: bool = False,
) -> None:
    """Trains a run in `workdir`, or goes on with the one that is there.

    `data` stands in for `data.source`: uint8 images, or a dict of `images` and, if wanted, `labels`
    and `splits`. `trust_code` allows outside code that only a stored run names.
    Raises InputError for wrong input. On SIGTERM or Ctrl-C, saves and raises KeyboardInterrupt.
    """
    began = budget.clock()
    with hosts.together():
        config, path = updated({}, config), paths.locate(workdir)
        validate(config)
        source = config.data.source, config.data.tfds_dir
        dataset = open_source(*source) if data is None else arrays.open_arrays(data)
    train_on(dataset, config, path, trust_code, began)


def _pretrained(init: str) -> Pretrained | None:
    return importing.read(init) if importing.is_model(init) else None


def train_on(
    dataset: Dataset,
    config: ConfigDict,
    path: epath.Path,
    trust: bool = False,
    began: float | None = None,
) -> None:
    began = began or budget.clock()
    hosts.require_same_setup(config, dataset)
    with hosts.together():
        plan = planning.plan(config, path, dataset, trust, _pretrained)
        kept = checkpoint.steps(path)
    # What was left as "auto" depends on the machine.
    hosts.require_same_config(
        plan.config, {"the work directory": str(path), "its checkpoints": kept}
    )
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if devices.is_first_host():
                stack.enter_context(layout.claim(path))
        count = sum(map(len, dataset.splits.values()))
        embeds = bool(dataset.folder) and count <= _MOST_EMBEDDED and jax.process_count() == 1
        plan = budget.sized(plan, config, began, count * embeds)
        if not pretraining.train(plan, path, Monitor(plan.config, dataset, plan.split)):
            return
        if embeds:
            store.refresh(load(path, trust_code=True), dataset)
    if config.eval.baselines:
        try:
            comparison = baselines.compare(load(path, trust_code=True), dataset)
        except InputError as error:
            log.warning("There is no comparison. %s", error)
            return
        if devices.is_first_host():
            print(comparison)
