"""`instdisc_jax.method` by itself, in a user's own jit or pmap."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import ROOT, unit

from instdisc_jax import method
from instdisc_jax.method import Bank, losses

KEY = jax.random.key(0)
LOSSES = {
    "per image": losses.nce(0.1, 64),
    "shared": losses.infonce(0.1, 64, shared_negatives=True),
    "softmax": losses.softmax(0.1),
}


def own_step(loss, rows, name, bank, features, index):
    if bank is None:
        bank = Bank.create(KEY, rows, features.shape[-1], name)
    state = loss.init(KEY, bank)
    value, gradient = jax.value_and_grad(lambda x: loss.apply(state, KEY, x, index, bank)[0])(
        features
    )
    return bank.update(index, features, 0.5, if_finite=(value, gradient)), value, gradient


@pytest.mark.parametrize("loss", LOSSES)
def test_two_of_four_devices_give_what_one_does(loss):
    features, index = unit(np.random.default_rng(0), 6, 8), np.int32([100, 0, -1, 50, 51, 7])
    bank, value, gradient = jax.jit(functools.partial(own_step, LOSSES[loss], 101, None))(
        None, features, index
    )
    step = functools.partial(own_step, LOSSES[loss], 101, "pair")
    halves = features.reshape(2, 3, 8), index.reshape(2, 3)
    pair, values, gradients = jax.pmap(step, "pair", devices=jax.devices()[1:3])(None, *halves)
    np.testing.assert_allclose(pair.to_numpy(), bank.to_numpy(), atol=1e-6)
    np.testing.assert_allclose(np.mean(values), value, rtol=1e-5)
    np.testing.assert_allclose(np.reshape(gradients, (6, 8)) / 2, gradient, atol=1e-5)
    changed = np.abs(bank.to_numpy() - Bank.create(KEY, 101, 8).to_numpy()).max(1) > 1e-4
    assert np.flatnonzero(changed).tolist() == [0, 7, 50, 51, 100]


@pytest.mark.parametrize("loss", LOSSES)
def test_shard_map_gives_what_pmap_does(loss):
    features, index = unit(np.random.default_rng(0), 6, 8), np.int32([100, 0, -1, 50, 51, 7])

    def step(features, index):
        bank, value, gradient = own_step(LOSSES[loss], 101, "pair", None, features, index)
        return bank.shard, value[None], gradient

    pair, split = jax.devices()[1:3], jax.sharding.PartitionSpec("pair")
    mesh = jax.sharding.Mesh(pair, ("pair",))
    found = jax.jit(jax.shard_map(step, mesh=mesh, in_specs=split, out_specs=split))(
        features, index
    )
    expected = jax.pmap(step, "pair", devices=pair)(features.reshape(2, 3, 8), index.reshape(2, 3))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.ravel(a), np.ravel(b), rtol=1e-5, atol=1e-6)


def test_four_views_of_two_sizes_give_one_bank_on_one_device_and_on_two():
    images = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8)
    sizes = [method.Augmentation(side, views=2, min_area=0.3, flip=True) for side in (8, 4)]
    loss = losses.weighted_sum((1, LOSSES["shared"]), (1, losses.fresh_keys(0.2)))
    params, optimizer, seen = {"matrix": jax.random.normal(KEY, (3, 8))}, optax.sgd(0.1), set()

    def encode(params, stats, pixels, key):
        seen.add(pixels.shape[1])
        return method.normalize(jnp.sin(9 * pixels @ params["matrix"]).mean((1, 2))), stats

    def three_steps(name, images, index):
        state = method.init_state(0, params, {}, Bank.create(KEY, 11, 8, name), loss, optimizer)
        parts = {"augment": method.multi_crop(*sizes), "encode": encode, "loss": loss}
        step = functools.partial(method.train_step, **parts, optimizer=optimizer, bank_momentum=0.5)
        return jax.lax.scan(
            lambda x, _: step(x, {"images": images, "index": index}), state, length=3
        )

    one, _ = jax.jit(functools.partial(three_steps, None))(images, np.arange(8))
    mapped = jax.pmap(functools.partial(three_steps, "pair"), "pair", devices=jax.devices()[:2])
    two, _ = mapped(images.reshape(2, 4, 8, 8, 3), np.arange(8).reshape(2, 4))
    assert seen == {8, 4} and not one["skipped"]
    assert np.abs(one["params"]["matrix"] - params["matrix"]).max() > 0.01
    np.testing.assert_allclose(two["bank"].to_numpy(), one["bank"].to_numpy(), atol=1e-4)


def test_nothing_private_in_jax_is_used():
    for path in (ROOT / "instdisc_jax").rglob("*.py"):
        assert not re.search(r"\b(jax|lax|jnp)\._|[\".]_trace\b", path.read_text()), path


def read_and_update(bank, features, index):
    own, noise = bank.read(index), bank.sample(KEY, 4096)
    found = own, features @ noise.T
    return bank.update(index, features, momentum=0.5, if_finite=found), found


@pytest.mark.parametrize("name", [None, "pair"])
@pytest.mark.parametrize("loss", [None, *LOSSES])
def test_an_update_with_every_row_kept_does_not_copy_the_shard(name, loss):
    rows, lead = 1_000_000, (2,) if name else ()
    step = functools.partial(own_step, LOSSES[loss], rows, name) if loss else read_and_update
    shard = jax.ShapeDtypeStruct((*lead, rows // 2 if name else rows, 128), np.float32)
    arguments = Bank(shard, rows, name), np.zeros((*lead, 8, 128), "f"), np.zeros((*lead, 8), "i")
    mapped = jax.pmap(step, name, donate_argnums=0) if name else jax.jit(step, donate_argnums=0)
    assert mapped.lower(*arguments).compile().memory_analysis().temp_size_in_bytes < rows * 64


def test_the_public_step_trains_a_plain_function_without_pmap():
    images = np.random.default_rng(0).integers(0, 256, (16, 4, 4, 3), np.uint8)
    params = {"matrix": jax.random.normal(KEY, (48, 8))}
    loss, optimizer = losses.softmax(0.2), optax.adam(0.05)
    state = method.init_state(0, params, {}, Bank.create(KEY, 16, 8), loss, optimizer)

    def encode(params, stats, pixels, key):
        return method.normalize((pixels.reshape(-1, 48) - 0.5) @ params["matrix"]), stats

    parts = {"encode": encode, "loss": loss, "optimizer": optimizer, "bank_momentum": 0.5}
    step = jax.jit(functools.partial(method.train_step, augment=method.Augmentation(4), **parts))
    values = []
    for _ in range(20):
        state, metrics = step(state, {"images": images, "index": jnp.arange(16)})
        values.append(metrics["loss"])
    assert values[-1] < values[0] / 10


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(TypeError, match="log_z"):
        losses.weighted_sum(*[(1, LOSSES["per image"])] * 2).init(KEY, None)


@pytest.mark.parametrize("name", ["bank_only", "own_encoder", "own_loss", "shard_map_loop"])
def test_an_example_is_short_and_imports_only_public_names(name):
    text = (ROOT / f"examples/{name}.py").read_text()
    imported = re.findall(r"(?:from|import) instdisc_jax(\S*)(?: import ([\w, ]+))?", text)
    assert imported and text.count("\n") < 60
    for module, names in imported:
        assert module in ("", ".method") and set(re.findall(r"\w+", names)) <= {*method.__all__}
