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
    return bank.update(index, features, momentum=0.5), value, gradient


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


def read_and_update(bank, features, index):
    own, noise = bank.read(index), bank.sample(KEY, 4096)
    return bank.update(index, features, momentum=0.5), own, features @ noise.T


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
    with pytest.raises(ValueError, match="shared_negatives"):
        losses.nce(0.1, 64, relatives=3)
    with pytest.raises(TypeError, match="log_z"):
        losses.weighted_sum(*[(1, LOSSES["per image"])] * 2).init(KEY, None)


@pytest.mark.parametrize("name", ["bank_only", "own_encoder", "own_loss"])
def test_an_example_is_short_and_imports_only_public_names(name):
    text = (ROOT / f"examples/{name}.py").read_text()
    imported = re.findall(r"(?:from|import) instdisc_jax(\S*)(?: import ([\w, ]+))?", text)
    assert imported and text.count("\n") < 60
    for module, names in imported:
        assert module in ("", ".method") and set(re.findall(r"\w+", names)) <= {*method.__all__}
