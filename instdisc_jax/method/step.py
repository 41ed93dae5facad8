"""The train step: pure, and run under pmap with the state donated."""

from collections.abc import Callable
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Scalar, UInt8

from instdisc_jax import devices
from instdisc_jax.method import bank
from instdisc_jax.method.objective import Memory, Objective, batch_mean, total_loss
from instdisc_jax.models.encoder import Weights, normalize


class State(TypedDict):
    """Everything that changes. All but the bank is the same on every device."""

    step: Int[Array, ""]
    seed: Int[Array, ""]
    params: Weights
    stats: Weights
    optimizer: PyTree
    bank: bank.Shard
    log_z: Scalar
    skipped: Int[Array, ""]  # Steps that were not finite,
    skipped_in_a_row: Int[Array, ""]  # and how many of them came last.


class Batch(TypedDict):
    # One picture or V crops of each image; or, for data that lives on the device, of all N.
    images: UInt8[Array, "b V S S C"]
    index: Int[Array, "b"]
    valid: Bool[Array, "b"]  # False for unreadable images and for repeats that fill the batch.


def train_step(
    state: State,
    batch: Batch,
    *,
    augment: Callable[[PRNGKeyArray, Batch], Float[Array, "V b S S C"]],
    encode: Callable[..., tuple[dict[str, Array], Weights]],
    objective: Objective,
    optimizer: optax.GradientTransformation,
    schedule: optax.Schedule,
    bank_momentum: float,
) -> tuple[State, dict[str, Array]]:
    index, valid = batch["index"], batch["valid"]
    key = jax.random.fold_in(jax.random.key(state["seed"]), state["step"])
    augment_key, negatives_key = jax.random.split(key)
    views = augment(augment_key, batch)
    own = bank.read(state["bank"], index)

    def loss_of(params: Weights) -> tuple[Scalar, Any]:
        outputs, stats = encode(params, state["stats"], views.reshape(-1, *views.shape[2:]))
        features = outputs["embedding"].reshape(len(views), len(index), -1)
        memory = Memory(state["bank"], index, valid, own, state["log_z"], params.get("classifier"))
        loss, term = total_loss(objective, negatives_key, features, memory)
        return loss, (features, stats, term)

    (loss, (features, stats, term)), grads = jax.value_and_grad(loss_of, has_aux=True)(
        state["params"]
    )
    loss, grads, stats = devices.mean((loss, grads, stats))
    updates, optimizer_state = optimizer.update(grads, state["optimizer"], state["params"])
    rate = schedule(state["step"])
    params = jax.tree.map(lambda p, u: p + rate * u, state["params"], updates)
    rows = normalize(bank_momentum * own + (1 - bank_momentum) * features.mean(0))

    gradient_norm = optax.tree.norm(grads)
    finite = jnp.isfinite(loss) & jnp.isfinite(gradient_norm)
    new = {"params": params, "stats": stats, "optimizer": optimizer_state, "log_z": term.log_z}
    old = {name: state[name] for name in new}  # type: ignore[literal-required]
    state = {
        **jax.tree.map(lambda x, y: jnp.where(finite, x, y), new, old),  # type: ignore[typeddict-item]
        "bank": bank.write(state["bank"], index, rows, valid & finite),
        "step": state["step"] + 1,
        "seed": state["seed"],
        "skipped": state["skipped"] + ~finite,
        "skipped_in_a_row": jnp.where(finite, 0, state["skipped_in_a_row"] + 1),
    }
    metrics = {"loss": loss, "gradient_norm": gradient_norm, "learning_rate": jnp.float32(rate)}
    return state, metrics | _diagnostics(features, own, batch, term.relatives)


def _diagnostics(
    features: Float[Array, "V b D"],
    own: Float[Array, "b D"],
    batch: Batch,
    relatives: Int[Array, "b K"] | None,
) -> dict[str, Array]:
    bank_similarity = batch_mean((features * own).sum(-1), batch["valid"])
    bank_similarity, centre = devices.mean((bank_similarity, features.mean((0, 1))))
    # The mean similarity of all pairs is the squared length of the mean feature.
    metrics = {"bank_similarity": bank_similarity, "batch_similarity": jnp.square(centre).sum()}
    if relatives is not None:
        metrics["relatives"] = devices.gather(jnp.c_[batch["index"], relatives])
    return metrics
