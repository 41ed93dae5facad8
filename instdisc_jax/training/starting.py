"""The state that a new run starts from: untrained, or a parent's weights."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from instdisc_jax import devices
from instdisc_jax.convert import importing
from instdisc_jax.data.split import Split
from instdisc_jax.evaluate.components import principal
from instdisc_jax.method.arithmetic import pack
from instdisc_jax.method.step import State, Weights
from instdisc_jax.models import vit
from instdisc_jax.runs import checkpoint
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.runs.run import Pretrained, Run, load
from instdisc_jax.settings.keys import Settings
from instdisc_jax.training import recipe
from instdisc_jax.training.resuming import same_images

_POWER, _FLOOR = 0.3, 1.0


def parent(init: str) -> Run | Pretrained | None:
    """Returns the run or the pretrained model that `init` names."""
    if not init:
        return None
    return importing.read(init) if importing.is_model(init) else load(init)


def first_state(settings: Settings, split: Split, parent: Run | Pretrained | None) -> State:
    """Returns the mapped state of a new run.

    From a parent, the backbone carries over; the head if it has the same form; and the bank if the
    images are the same too.
    """
    if not parent:
        return recipe.initial_state(settings, len(split))
    same_head = (settings.model.head, settings.model.dim) == (
        parent.settings.model.head,
        parent.settings.model.dim,
    )
    weights = []
    for new, old in zip(recipe.untrained(settings), (parent.params, parent.stats), strict=True):
        weights.append(new | {k: x for k, x in old.items() if same_head or k == "backbone"})
        if settings.model.name in vit.VITS and "backbone" in new:
            count = len(new["backbone"]["positions"])
            positions = vit.positions_for(old["backbone"]["positions"], count)
            weights[-1]["backbone"] = old["backbone"] | {"positions": positions}
        checkpoint.require_fit(weights[-1], new, settings.init)
    if same_head and isinstance(parent, Run) and same_images(split, parent.path):
        rows, valid = devices.take_share(parent.bank), np.ones(1, bool)
    elif settings.model.head == "adapter" and not same_head:
        rows, valid = Embedder.of(settings, devices.replicate(weights), "pooled")(split)
        head = weights[1]["head"] = _whitening(rows, valid)
        rows = (rows - head["centre"]) @ head["whitening"] @ weights[0]["head"]["kernel"]
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12
    else:
        rows, valid = Embedder.of(settings, devices.replicate(weights))(split)
    state = recipe.initial_state(settings, len(split), weights)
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
