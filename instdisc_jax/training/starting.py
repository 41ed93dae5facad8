"""The state that a new run starts from: untrained, or a parent's weights."""

import dataclasses

import numpy as np
from etils import epath

from instdisc_jax import devices
from instdisc_jax.convert import importing
from instdisc_jax.data.split import Dataset, Split
from instdisc_jax.method.arithmetic import pack
from instdisc_jax.method.step import State, Weights
from instdisc_jax.models import vit
from instdisc_jax.models.resnet import RESNETS
from instdisc_jax.runs import checkpoint
from instdisc_jax.runs.embedding import Embedder, Features
from instdisc_jax.runs.snapshot import Pretrained, Snapshot
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import adapting, recipe
from instdisc_jax.training.resuming import same_images


def parent(init: str) -> Snapshot | Pretrained | None:
    """Returns the run or the pretrained model that `init` names."""
    if not init:
        return None
    return importing.read(init) if importing.is_model(init) else Snapshot.load(init)


def _inherited_weights(
    s: Settings, parent: Snapshot | Pretrained, with_head: bool
) -> list[Weights]:
    """Returns params and stats: the parent's backbone, and its head or a new one."""
    weights = []
    for new, old in zip(recipe.untrained(s), (parent.params, parent.stats), strict=True):
        kept = old.keys() - {"readout"} if with_head else old.keys() & {"backbone"}
        weights.append(new | {name: old[name] for name in kept})
        if s.model.name in RESNETS:  # It may have fewer stages.
            weights[-1]["backbone"] = {name: old["backbone"][name] for name in new["backbone"]}
        if s.model.name in vit.VITS and "backbone" in new and s.data.aspect == 1:
            count = len(new["backbone"]["positions"])
            positions = vit.positions_for(old["backbone"]["positions"], count)
            weights[-1]["backbone"] = old["backbone"] | {"positions": positions}
        checkpoint.require_fit(weights[-1], new, s.init)
    return weights


def first_state(
    s: Settings,
    path: epath.Path,
    dataset: Dataset,
    split: Split,
    parent: Snapshot | Pretrained | None,
    taught: Features | None = None,
) -> State:
    """Returns the mapped state of a new run.

    From a parent, the backbone carries over; the head if it has the same form and is to be trained
    further; and then the bank, if the images are the same too. `bank.init` or a teacher's
    rows, `taught`, overrule its rows.
    """
    weights, rows, valid = None, None, np.ones(1, bool)
    if parent:
        theirs = parent.settings.model
        same = all(getattr(s.model, x) == getattr(theirs, x) for x in ("head", "dim", "stages"))
        keeps_head = same and s.train.epochs > 0
        weights = _inherited_weights(s, parent, keeps_head)
        if keeps_head and isinstance(parent, Snapshot) and same_images(split, parent.path):
            rows = devices.take_share(parent.bank)
        elif s.model.head == "adapter" and not keeps_head:
            weights[1]["head"], rows, valid = adapting.adapt(s, path, dataset, split, weights)
        elif not (s.bank.init or taught):
            rows, valid = Embedder.of(s, devices.replicate(weights)).features(split)
    if s.bank.init:
        rows, valid = devices.take_share(s.given["bank.init"]), np.ones(1, bool)
    if taught:
        rows, valid = taught
    state = recipe.initial_state(s, len(split), weights)
    if rows is None:
        return state
    random = devices.joined(state["bank"].shard)  # For unreadable images. Padding stays zero.
    rows = np.where(valid[:, None], pack(rows, random), random)
    bank = dataclasses.replace(state["bank"], shard=devices.split(rows))
    return state | {"bank": bank}
