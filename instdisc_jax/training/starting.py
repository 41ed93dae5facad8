"""The state that training starts from: restored, untrained, or another run's."""

import dataclasses

import numpy as np
from etils import epath

from instdisc_jax import devices
from instdisc_jax.method.arithmetic import pack
from instdisc_jax.method.step import State
from instdisc_jax.runs import checkpoint, layout
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.runs.run import load
from instdisc_jax.training import recipe
from instdisc_jax.training.planning import Plan, same_images


def start(plan: Plan, path: epath.Path) -> tuple[int, State]:
    """Gives the step and the mapped state, and records the plan in the run."""
    config, count = plan.config, len(plan.split)
    if plan.resuming:
        step, state = checkpoint.restore(path, plan.shapes)
    else:
        step, state = 0, _from_run(plan) if config.init else recipe.initial_state(config, count)
    if devices.is_first_host():
        layout.write_manifest(path, layout.Manifest(config, count, plan.fingerprint))
        if not plan.resuming:
            layout.write_ids(path, plan.split.ids)
    return step, state


def _from_run(plan: Plan) -> State:
    """The backbone carries over; the head if it has the same form; the bank if the images too."""
    config, parent = plan.config, load(plan.config.init)
    same_head = all(config.model[key] == parent.config.model[key] for key in ("head", "dim"))
    weights = []
    for new, old in zip(recipe.untrained(config), (parent.params, parent.stats), strict=True):
        weights.append(new | {k: x for k, x in old.items() if same_head or k == "backbone"})
        checkpoint.require_fit(weights[-1], new, parent.path)
    state = recipe.initial_state(config, len(plan.split), weights)
    random = devices.joined(state["bank"].shard)
    if same_head and same_images(plan.split, parent.path):
        rows = pack(devices.take_share(parent.bank), random)
    else:  # Unreadable images keep their random rows, and padding stays zero.
        rows, valid = Embedder.of(config, (state["params"], state["stats"]))(plan.split)
        rows = np.where(valid[:, None], pack(rows, random), random)
    return state | {"bank": dataclasses.replace(state["bank"], shard=devices.split(rows))}
