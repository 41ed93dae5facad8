"""The train step: pure, and made to run under pmap with the state donated."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Num, PRNGKeyArray, PyTree, Scalar

from instdisc_jax.method import axis, hardware
from instdisc_jax.method.bank import Bank
from instdisc_jax.method.bundles import bundle
from instdisc_jax.method.losses import Loss, batch_mean

Weights = dict[str, Any]  # Nested dicts of arrays.
State = dict[str, Any]  # Everything that changes. All but the bank is the same on every device.
Metrics = dict[str, Array]
# `index` [b]; `valid` [b], false for unreadable images and for repeats that fill the batch; and
# `images` [b, ...], or else a `table` of all N images that stays on the device.
Batch = dict[str, Array]
# Gives views [V, b, S, S, C], or a list of such arrays with one for each size.
Augment = Callable[[PRNGKeyArray, Num[Array, "b ..."], axis.Name], Array | list[Array]]
# From params, stats, pixels and a key for dropout: unit vectors, and the new stats.
Encode = Callable[[Weights, Weights, Array, PRNGKeyArray], tuple[Float[Array, "n D"], Weights]]


def init_descent(
    seed: Any, params: Weights, stats: Weights, optimizer: optax.GradientTransformation
) -> State:
    counters = {name: jnp.int32(0) for name in ("step", "skipped", "skipped_in_a_row")}
    weights = {"params": params, "stats": stats, "optimizer": optimizer.init(params)}
    return counters | weights | {"seed": jnp.int32(seed)}


def init_state(
    seed: Any,
    params: Weights,
    stats: Weights,
    bank: Bank,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    momentum_encoder: bool = False,
) -> State:
    """Returns the state at step 0. What the loss learns goes in `params["loss"]`."""
    more: State = {"average": params} if momentum_encoder else {}
    loss_state = dict(loss.init(jax.random.fold_in(jax.random.key(seed), 2**32 - 2), bank))
    params = params | {"loss": loss_state.pop("params", {})}
    loss_state.pop("metrics", None)
    more |= {"bank": bank, "loss": loss_state}
    return init_descent(seed, params, stats, optimizer) | more


def step_keys(state: State, axis_name: axis.Name) -> tuple[PRNGKeyArray, ...]:
    """Returns this step's keys for augmentation, for the loss, and for this device's dropout."""
    key = jax.random.fold_in(jax.random.key(state["seed"]), state["step"])
    dropout = jax.random.fold_in(jax.random.fold_in(key, 2), axis.device_number(axis_name))
    return *jax.random.split(key), dropout


def images_of(batch: Batch) -> Num[Array, "b ..."]:
    return batch["table"][batch["index"]] if "table" in batch else batch["images"]


def _mean_and_norm(tree: PyTree, axis_name: axis.Name) -> tuple[PyTree, Scalar]:
    """Returns the mean over devices, and its length. Both take fewer kernels in bundles."""
    if axis.size(axis_name) == 1 or not hardware.current().gpu_forms:
        tree = axis.mean(tree, axis_name)
        return tree, optax.tree.norm(tree)
    bundles, unbundle = bundle(tree)
    bundles = axis.mean(bundles, axis_name)
    return unbundle(bundles), optax.tree.norm(bundles)


def descend(
    state: State,
    loss_of: Callable[[Weights], tuple[Scalar, tuple[State, Any]]],
    optimizer: optax.GradientTransformation,
    schedule: optax.Schedule,
    axis_name: axis.Name,
) -> tuple[State, Metrics, Any]:
    """Takes one step of the optimiser, or none if the loss or its gradient is not finite.

    Beside the loss, `loss_of` gives new parts of the state, and anything to hand back.
    """
    (loss, (new, rest)), grads = jax.value_and_grad(loss_of, has_aux=True)(state["params"])
    grads, norm = _mean_and_norm(grads, axis_name)
    (loss, new), _ = _mean_and_norm((loss, new), axis_name)
    updates, new["optimizer"] = optimizer.update(grads, state["optimizer"], state["params"])
    rate = jnp.float32(schedule(state["step"]))
    new["params"] = jax.tree.map(lambda p, u: p + rate * u, state["params"], updates)
    finite = jnp.isfinite(loss) & jnp.isfinite(norm)
    new = jax.tree.map(lambda x, y: jnp.where(finite, x, y), new, {k: state[k] for k in new})
    new |= {"step": state["step"] + 1, "skipped": state["skipped"] + ~finite}
    new["skipped_in_a_row"] = jnp.where(finite, 0, state["skipped_in_a_row"] + 1)
    return state | new, {"loss": loss, "gradient_norm": norm, "learning_rate": rate}, rest


def _averaged(state: State, momentum: float) -> Weights:
    """Returns the average moved towards the params, unless the step was skipped."""
    share = jnp.where(state["skipped_in_a_row"], 0, 1 - momentum)
    params = {name: state["params"][name] for name in state["average"]}
    return jax.tree.map(lambda old, new: old + share * (new - old), state["average"], params)


def train_step(
    state: State,
    batch: Batch,
    *,
    augment: Augment,
    encode: Encode,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    bank_momentum: float,
    schedule: optax.Schedule = lambda step: 1.0,
    encoder_momentum: float = 0,
) -> tuple[State, Metrics]:
    """Augments, encodes, descends and updates the bank. `schedule` scales the updates.

    With `encoder_momentum`, a running average of the weights encodes the last full-size view. These
    *keys* come last among the features, have no gradient, and alone go to the bank.
    """
    bank, name = state["bank"], state["bank"].axis_name
    index = jnp.where(batch.get("valid", True), batch["index"], -1)
    augment_key, loss_key, dropout_key = step_keys(state, name)
    views, keys = jax.tree.leaves(augment(augment_key, images_of(batch), name)), []
    if encoder_momentum:
        key = jax.random.fold_in(dropout_key, len(views))
        keys = [encode(state["average"], state["stats"], views[0][-1], key)[0][None]]
        views[0] = views[0][:-1]

    def loss_of(params: Weights) -> tuple[Scalar, Any]:
        params, stats, by_size = dict(params), state["stats"], []
        loss_state = state["loss"] | {"params": params.pop("loss")}
        for number, pixels in enumerate(views):
            key = jax.random.fold_in(dropout_key, number) if number else dropout_key
            found, new_stats = encode(params, stats, pixels.reshape(-1, *pixels.shape[2:]), key)
            by_size.append((found.reshape(*pixels.shape[:2], -1), new_stats))
        # Running statistics follow the first size, which is the nearest to what is embedded.
        features, stats = jnp.concatenate([x for x, _ in by_size] + keys), by_size[0][1]
        value, new = loss.apply(loss_state, loss_key, features, index, bank)
        kept = {key: new.get(key, old) for key, old in state["loss"].items()}
        rows = new.get("rows", keys[0] if keys else features)
        return value, ({"stats": stats, "loss": kept}, (features, rows, new.get("metrics", {})))

    state, metrics, (features, rows, logged) = descend(state, loss_of, optimizer, schedule, name)
    if encoder_momentum:
        state["average"] = _averaged(state, encoder_momentum)
    to_own_row = batch_mean((features * bank.read(index)).sum(-1), index, name)
    to_own_row, centre, logged = axis.mean((to_own_row, features.mean((0, 1)), logged), name)
    # The mean similarity of all pairs is the squared length of the mean feature.
    metrics |= {"bank_similarity": to_own_row, "batch_similarity": jnp.square(centre).sum()}
    if not (isinstance(bank_momentum, int | float) and bank_momentum == 1):
        state["bank"] = bank.update(index, rows, bank_momentum, if_finite=metrics)
    return state, logged | metrics
