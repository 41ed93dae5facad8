"""Settles a run's config and images, or refuses them, before anything is compiled or written."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from instdisc_jax.config import AUTO, HUB, flatten, for_resuming, updated, validate
from instdisc_jax.data import loading, order, paths
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.errors import InputError
from instdisc_jax.method.step import State
from instdisc_jax.runs import checkpoint, code, layout
from instdisc_jax.runs.run import Pretrained
from instdisc_jax.training import automatic, limits, recipe

log = logging.getLogger(__name__)

_MOST_LEARNED = 2**28  # Numbers that a loss learns, which every device holds whole.
_INHERITED, _WHITE = ("data.mean", "data.std", "model.patch", "model.epsilon"), "data.white_level"


class Plan(NamedTuple):
    config: ConfigDict  # With nothing left as "auto".
    split: Split  # In the bank's order.
    fingerprint: dict[str, int]
    channels: int
    resuming: bool
    shapes: State  # To restore into.
    pretrained: Pretrained | None  # If `init` names a model, and not a run.


def plan(
    config: ConfigDict,
    path: epath.Path,
    dataset: Dataset,
    trust_code: bool,
    fetch: Callable[[str], Pretrained | None],
) -> Plan:
    """`fetch` reads the model that `config.init` names, unless that is a run."""
    named = config.model.name, config.loss.name
    init = config.init
    if init and not init.startswith(HUB):
        init = str(paths.locate(init))
    config = updated(config, {"data.source": dataset.source, "init": init})
    if config.train.minutes:  # `budget` has the last word.
        config = updated(config, {"train.epochs": AUTO})
    if dataset.folder and str(dataset.folder) == str(path.resolve()):
        raise InputError(f"--workdir={path} is the picture folder; choose a folder inside it.")
    if paths.is_url(config.data.cache_dir):
        raise InputError(f"data.cache_dir={config.data.cache_dir} must be a folder on each host.")
    split = sample(dataset.train, config)
    stored = layout.read_manifest(path) if (path / "run.json").exists() else None
    resuming = stored is not None and bool(checkpoint.steps(path))
    if stored and resuming:
        config = _resumed_config(config, stored, path)
        split, fingerprint = _resumed_split(dataset, split, stored, path), stored.fingerprint
    given, survey = config, loading.survey(split)
    pretrained = fetch(init) if init and not resuming else None
    if not resuming:
        automatic.suggest_pretrained(config, len(split))
        config = automatic.resolve(_inherit(config, pretrained), len(split), survey.short_side)
        fingerprint = split.checksums()
        limits.require_meant(config, len(dataset.train), len(split))
    if not trust_code:  # With "auto", a model's name may have come from a stored run.
        code.refuse(path if resuming else paths.locate(init), config, named)
    shapes = _checked_shapes(config, len(split))
    automatic.announce(given, config)
    return Plan(config, split, fingerprint, survey.channels, resuming, shapes, pretrained)


def sample(split: Split, config: ConfigDict) -> Split:
    if config.data.fraction == 1:
        return split
    places = np.arange(math.ceil(config.data.fraction * len(split)))
    return split.subset(np.sort(order.shuffled(places, len(split), config.seed, 2**32 - 1)))


def _checked_shapes(config: ConfigDict, num_instances: int) -> State:
    validate(config)
    size, count = config.train.batch_size, jax.device_count()
    if size % count:
        near = " or ".join(str(n) for n in (size - size % count, size + -size % count) if n)
        raise InputError(
            f"train.batch_size={size} cannot be split over {count} devices; try {near}."
        )
    if config.model.head == "none":
        raise InputError("model.head=none is for imported weights; train with linear or mlp.")
    limits.require_room(config, num_instances)
    shapes = recipe.state_shapes(config, num_instances)
    if (learned := sum(x.size for x in jax.tree.leaves(shapes["params"]["loss"]))) > _MOST_LEARNED:
        raise InputError(
            f"loss.name={config.loss.name} would learn {learned} numbers for these images, above "
            f"the limit of {_MOST_LEARNED}; use softmax or nce."
        )
    return shapes


def _inherit(config: ConfigDict, pretrained: Pretrained | None) -> ConfigDict:
    """Takes over what the weights of `config.init` depend on."""
    if not config.init:
        if config.model.dim == AUTO or config.model.frozen:
            raise InputError("There is nothing to adapt; give --init=RUN or --init=hf:OWNER/NAME.")
        return config
    parent = pretrained or layout.read_manifest(paths.locate(config.init))
    ours, theirs = flatten(config), flatten(parent.config)
    if not pretrained and not checkpoint.steps(paths.locate(config.init)):
        raise InputError(f"--init={config.init} has no checkpoint yet; train it first.")
    for key in ("model.name", "model.stem"):
        matters = key == "model.name" or automatic.has_stem(theirs["model.name"])
        if matters and ours[key] not in (AUTO, theirs[key]):
            raise InputError(f"--init={config.init} has {key}={theirs[key]}, not {ours[key]}.")
    wanted = "data.image_size", "data.eval_crop", "data.eval_fit", "data.eval_filter", "model.dim"
    keys = ["model.name", "model.stem", *_INHERITED, *(k for k in wanted if ours[k] == AUTO)]
    keys += [_WHITE] * (not ours[_WHITE])
    return updated(config, {key: theirs[key] for key in keys})


def _resumed_config(config: ConfigDict, stored: layout.Manifest, path: epath.Path) -> ConfigDict:
    if not stored.config.data.source:
        raise InputError(f"{path} holds imported weights; give it as --init, with a new --workdir.")
    if stored.config.init:  # As `_inherit` did.
        config = updated(config, {key: stored.config[key] for key in _INHERITED})
        config = updated(config, {_WHITE: config[_WHITE] or stored.config[_WHITE]})
    config, changes = for_resuming(stored.config, config)
    if len(changes) == 1 and (more := config.train.epochs - stored.config.train.epochs) > 0:
        raise InputError(
            f"{path} has a schedule of {stored.config.train.epochs} epochs, which cannot grow. To "
            f"go on from its weights and bank, give --init={path} --config.train.epochs={more} "
            "and another --workdir."
        )
    if changes:
        rest = f"; and {len(changes) - 3} more" if len(changes) > 3 else ""
        raise InputError(
            f"{path} was trained with {'; '.join(changes[:3])}{rest}. Resume with the same "
            "settings, or choose another --workdir."
        )
    return config


def same_images(split: Split, run: epath.Path) -> bool:
    """The run's ids in its order, and the same content in most that it has checksums of."""
    stored = layout.read_manifest(run).fingerprint
    rows = list(map(int, stored)) if split.ids == layout.read_ids(run) else []
    found = split.checksums(rows)
    return 2 * len(found.items() & stored.items()) >= max(len(stored), 1)


def _resumed_split(
    dataset: Dataset, listed: Split, stored: layout.Manifest, path: epath.Path
) -> Split:
    """A folder may have moved, and gained and lost some files. Elsewhere, all ids must match."""
    ids, split = layout.read_ids(path), listed
    if listed.ids != ids and dataset.folder:
        split = dataset.train.select(ids)
    if not same_images(split, path):
        raise InputError(
            f"{path} was trained on other data, the {len(ids)} images of "
            f"{stored.config.data.source}. Choose another --workdir; --init={path} keeps the "
            "weights."
        )
    comparable = split is not listed and stored.config.data.fraction == 1
    if comparable and (added := len(set(listed.ids) - set(ids))):
        advice = f"To train on them, give --init={path} and another --workdir."
        log.warning("%d pictures were added after this run began. %s", added, advice)
    return split
