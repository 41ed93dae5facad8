"""The state that training starts from: restored, untrained, or another run's."""

import dataclasses

import numpy as np
from etils import epath
from jaxtyping import Bool, Float

from instdisc_jax import devices
from instdisc_jax.evaluate.components import principal
from instdisc_jax.method.arithmetic import pack
from instdisc_jax.method.step import State, Weights
from instdisc_jax.models import vit
from instdisc_jax.runs import checkpoint, layout
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.runs.run import Run, load
from instdisc_jax.training import recipe
from instdisc_jax.training.planning import Plan, same_images

_POWER, _FLOOR = 0.3, 1.0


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
    config, parent = plan.config, plan.pretrained or load(plan.config.init)
    same_head = all(config.model[key] == parent.config.model[key] for key in ("head", "dim"))
    weights = []
    for new, old in zip(recipe.untrained(config), (parent.params, parent.stats), strict=True):
        weights.append(new | {k: x for k, x in old.items() if same_head or k == "backbone"})
        if config.model.name in vit.VITS and "backbone" in new:
            count = len(new["backbone"]["positions"])
            positions = vit.positions_for(old["backbone"]["positions"], count)
            weights[-1]["backbone"] = old["backbone"] | {"positions": positions}
        checkpoint.require_fit(weights[-1], new, config.init)
    if same_head and isinstance(parent, Run) and same_images(plan.split, parent.path):
        rows, valid = devices.take_share(parent.bank), np.ones(1, bool)
    elif config.model.head == "adapter" and not same_head:
        rows, valid = Embedder.of(config, devices.replicate(weights), "pooled")(plan.split)
        head = weights[1]["head"] = _whitening(rows, valid)
        rows = (rows - head["centre"]) @ head["whitening"] @ weights[0]["head"]["kernel"]
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12
    else:
        rows, valid = Embedder.of(config, devices.replicate(weights))(plan.split)
    state = recipe.initial_state(config, len(plan.split), weights)
    random = devices.joined(state["bank"].shard)  # For unreadable images. Padding stays zero.
    rows = np.where(valid[:, None], pack(rows, random), random)
    return state | {"bank": dataclasses.replace(state["bank"], shard=devices.split(rows))}


def _whitening(features: Float[np.ndarray, "n F"], valid: Bool[np.ndarray, "n"]) -> Weights:
    """Evens out the directions in which these pictures vary, the strongest first.

    Few pictures tell little of the faint directions, so a floor keeps those alike.
    """
    mean, variances, vectors, count = principal(features, valid)
    variances = np.maximum(variances, 0) + 1e-12
    scales = (variances + _FLOOR * variances.sum() / count) ** -_POWER
    scales /= np.sqrt(variances @ scales**2)
    return {"centre": mean, "whitening": np.ascontiguousarray((vectors * scales)[:, ::-1], "f4")}
