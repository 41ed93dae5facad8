"""The `longer` stage of benchmarks.pretrained: ways to spend more time on adapting."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks import features
from benchmarks.measuring import sized
from instdisc_jax.gallery.neighbors import others, unit
from instdisc_jax.gallery.whitening import whitening_matrix
from instdisc_jax.method import normalize
from instdisc_jax.training import adapting

BATCH, TEMPERATURE, BANK_MOMENTUM = sized(50, 10), 0.1, 0.5
HEAD_EPOCHS, BLOCK_EPOCHS = 10, 2


def trained(
    encode: Callable[[Any, jax.Array], jax.Array],
    params: Any,
    views: list[np.ndarray],
    bank: np.ndarray,
    positives: np.ndarray,
    optimizer: optax.GradientTransformation,
    epochs: int,
) -> Any:
    """Returns `params` after the full softmax against a bank. Epochs take the views in turn.

    `positives` [n, k] are each picture's target rows. Its own row is left out unless it is one.
    """

    def loss(params: Any, x: Any, bank: Any, rows: Any) -> tuple[jax.Array, jax.Array]:
        points, targets = normalize(encode(params, x)), jnp.asarray(positives)[rows]
        hidden = (jnp.arange(len(bank)) == rows[:, None]) & (targets[:, :1] != rows[:, None])
        chances = jax.nn.log_softmax(jnp.where(hidden, -1e4, points @ bank.T / TEMPERATURE))
        return -jnp.take_along_axis(chances, targets, 1).mean(), points

    @jax.jit
    def step(params: Any, state: Any, bank: Any, x: Any, rows: Any) -> tuple[Any, Any, Any]:
        gradients, points = jax.grad(loss, has_aux=True)(params, x, bank, rows)
        updates, state = optimizer.update(gradients, state)
        written = normalize(BANK_MOMENTUM * bank[rows] + (1 - BANK_MOMENTUM) * points)
        return optax.apply_updates(params, updates), state, bank.at[rows].set(written)

    state, random = optimizer.init(params), np.random.default_rng(0)
    for epoch in range(epochs):
        for rows in random.permutation(len(bank)).reshape(-1, BATCH):
            params, state, bank = step(params, state, bank, views[epoch % len(views)][rows], rows)
    return params


def last_stage(params: Any, stats: Any, x: jax.Array) -> jax.Array:
    """Returns ResNet-18's pooled features from its `conv4`, with BatchNorm's statistics frozen."""

    def layer(block: str, conv: str, norm: str, x: jax.Array, stride: int) -> jax.Array:
        kernel, side = params[block][conv]["kernel"], x.shape[1]
        size, pad = len(kernel), (len(kernel) // 2,) * 2
        x = jnp.pad(x, ((0, 0), pad, pad, (0, 0)))  # As one product, which a CPU does quickest.
        taps = [
            x[:, i : i + side : stride, j : j + side : stride] for i, j in np.ndindex(size, size)
        ]
        x = jnp.concatenate(taps, 3) @ kernel.reshape(-1, kernel.shape[3])
        learned, fixed = params[block][norm], stats[block][norm]
        x = (x - fixed["mean"]) / np.sqrt(fixed["var"] + 1e-5)
        return x * learned["scale"] + learned["bias"]

    for block, stride in ("layer4_0", 2), ("layer4_1", 1):
        shortcut = layer(block, "downsample_conv", "downsample_bn", x, 2) if stride == 2 else x
        x = jax.nn.relu(layer(block, "conv1", "bn1", x, stride))
        x = jax.nn.relu(layer(block, "conv2", "bn2", x, 1) + shortcut)
    return x.mean((1, 2))


def variants(folder: Path, model: str, name: str, source: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each variant's name, and its embeddings of the whole sample."""
    run, found = features.frozen(folder, model), features.sample(name, source)
    x, count = features.pooled(folder, model, name, source)["features"], features.SIZES[name][0]

    def cached(layer: str, view: str) -> np.ndarray:
        pictures = features.second_views(found) if view == "second" else found.pictures
        return features.cached(folder / f"{model}-{name}-{layer}-{view}.f32", run, pictures, layer)

    matrix, own = adapting.fit(x[:count]).matrix, np.arange(count)[:, None]
    adapted, second = unit(x @ matrix), unit(cached("pooled", "second") @ matrix)
    bank = adapted[:count]
    nearest = others(bank, own[:, 0], 10)[1]
    yield "adapted", adapted
    for words, views, positives in (
        ("instance discrimination, one view", [bank], own),
        ("neighbours as positives", [bank], nearest),
        ("instance discrimination, two views", [second, bank], own),
        ("two views, and neighbours", [second, bank], np.c_[own, nearest]),
    ):
        start, sgd = np.eye(len(matrix), dtype=np.float32), optax.sgd(0.03, 0.9)
        head = trained(lambda w, x: x @ w, start, views, bank, positives, sgd, HEAD_EPOCHS)
        yield words, adapted @ np.asarray(head)
    covariance = (bank - second).T @ (bank - second) / count
    floor = 5 * np.trace(covariance) / len(covariance)
    yield "the views' differences whitened", adapted @ whitening_matrix(covariance, 0.5, floor)

    if model == "resnet18":
        blocks = {k: x for k, x in run.params["backbone"].items() if k.startswith("layer4")}
        pooled = jax.jit(lambda blocks, maps: last_stage(blocks, run.stats["backbone"], maps))
        maps, positives = [cached("conv4", x) for x in ("second", "first")], np.c_[own, nearest]
        np.testing.assert_allclose(pooled(blocks, maps[1][:BATCH]), x[:BATCH], atol=1e-2)
        setup = maps, bank, positives, optax.adam(1e-4), BLOCK_EPOCHS
        blocks = trained(lambda w, maps: pooled(w, maps) @ matrix, blocks, *setup)
        parts = np.split(maps[1], len(x) // BATCH)
        x = np.concatenate([pooled(blocks, part) for part in parts])
        yield "the last two blocks, with two views and neighbours", x @ matrix
