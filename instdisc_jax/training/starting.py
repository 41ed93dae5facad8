"""The state that training starts from: restored, untrained, or with another run's weights."""

import numpy as np
from etils import epath

from instdisc_jax import checkpoint, devices, layout, recipe
from instdisc_jax.embedding import Embedder
from instdisc_jax.method import bank
from instdisc_jax.method.step import State
from instdisc_jax.run import load
from instdisc_jax.training.planning import Plan


def start(plan: Plan, path: epath.Path) -> tuple[int, State]:
    """Records the plan in the run, and gives the step and the mapped state."""
    config, count = plan.config, len(plan.split)
    if devices.is_first_host():
        layout.write_manifest(path, layout.Manifest(config, count, plan.fingerprint))
        if not plan.resuming:
            layout.write_ids(path, plan.split.ids)
    if plan.resuming:
        return checkpoint.restore(path, recipe.outline(config, count))
    return 0, _from_run(plan) if config.init else recipe.initial_state(config, count)


def _from_run(plan: Plan) -> State:
    """The backbone always carries over, and the head if it has the same form."""
    config, parent = plan.config, load(plan.config.init)
    same_head = all(config.model[key] == parent.config.model[key] for key in ("head", "dim"))
    params, stats = (
        tree if same_head else {"backbone": tree["backbone"]}
        for tree in (parent.params, parent.stats)
    )
    state = recipe.initial_state(config, len(plan.split), (params, stats))
    rows, valid = Embedder(config, (state["params"], state["stats"]))(plan.split)
    # Unreadable images keep their random rows, and padding stays zero.
    random = devices.joined(state["bank"])
    state["bank"] = devices.split(np.where(valid[:, None], bank.pack(rows, random), random))
    return state
