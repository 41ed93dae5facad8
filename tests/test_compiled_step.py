"""What the compiler makes of the step that users run."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import FOUR_CARDS, resolved, small

import instdisc_jax
from instdisc_jax import devices
from instdisc_jax.training import recipe

CHEAP = {"augment.color_strength": 0.0, "data.stored_size": 0, "loss.soft_weight": 1.0}


def cheap(changes):
    return resolved(small(CHEAP | changes))


def arguments(config, num_instances):
    """The shapes of the step's mapped arguments, with no memory behind them."""
    count, size, side = jax.device_count(), config.train.batch_size, config.data.image_size
    state = recipe.state_shapes(config, num_instances)
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), state)
    _, rows, dim = state["bank"].shard.shape
    shard = state["bank"].shard.update(shape=(count, rows // count, dim))
    state["bank"] = dataclasses.replace(state["bank"], shard=shard)
    images = np.zeros((size, config.augment.views, side, side, 3), np.uint8)
    batch = {"images": images, "index": np.zeros(size, np.int32), "valid": np.ones(size, bool)}
    return state, devices.split(batch)


@pytest.mark.parametrize(
    "changes",
    [
        {"loss.soft_weight": 1.0},
        {"loss.name": "nce", "loss.shared_negatives": False},
        {"loss.name": "softmax"},
        {"bank.dtype": "bfloat16"},
    ],
    ids=str,
)
def test_the_bank_is_donated_and_neither_temporary_memory_nor_traffic_grows_with_it(changes):
    config = cheap({"model.dim": 128, "loss.negatives": 4096} | changes)
    memory, traffic = [], []
    for rows in 128_000, 1_281_167:
        compiled = recipe.build_step(config, rows).compile(*arguments(config, rows))
        donated = rows // 4 * 128 * jnp.dtype(config.bank.dtype).itemsize  # A device's rows.
        memory.append(compiled.memory_analysis().temp_size_in_bytes)
        assert compiled.memory_analysis().alias_size_in_bytes > donated
        collectives = r"= (.*) (?:all-gather|all-reduce|reduce-scatter|all-to-all|collective-\w+)\("
        shapes = re.findall(r"\[([\d,]*)\]", " ".join(re.findall(collectives, compiled.as_text())))
        traffic.append(sum(np.prod([int(n) for n in x.split(",") if n]) for x in shapes))
    assert memory[1] <= 1.05 * memory[0]
    # Which negatives a device scores may shift by one with the rows.
    assert 0 < traffic[1] == traffic[0]


def test_each_device_holds_a_quarter_of_a_bank_of_unit_rows():
    shards = recipe.initial_state(cheap({}), 203)["bank"].shard.addressable_shards
    assert len({shard.device for shard in shards}) == 4
    assert [shard.data.shape for shard in shards] == [(1, 51, 32)] * 4
    rows = np.concatenate([shard.data[0] for shard in map(jax.device_get, shards)])
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), [1] * 203 + [0], atol=1e-6)
    assert len(np.unique(rows, axis=0)) == 204


def test_an_accelerator_never_holds_all_the_rows_that_a_batch_draws(accelerator):
    changes = {"model.dim": 128, "loss.negatives": 4096, "train.batch_size": 256}
    changes |= {"loss.batch_weight": 0.0}
    config = cheap(changes | {"loss.shared_negatives": False, "augment.views": 1})
    compiled = recipe.build_step(config, 1_281_167).compile(*arguments(config, 1_281_167))
    assert compiled.memory_analysis().temp_size_in_bytes < 0.6 * 1024 * 256 * 128 * 4


@pytest.fixture
def tpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")


def lowered_for_a_tpu(config, rows, operation):
    step = jax.jit(recipe.build_step(config, rows).function)
    exported = jax.export.export(step, platforms=["tpu"])(*arguments(config, rows))
    assert exported.platforms == ("tpu",) and exported.nr_devices == 4
    return [line for line in exported.mlir_module().splitlines() if operation in line]


@pytest.mark.parametrize("name", ["imagenet", "cifar10_best"])
def test_the_step_lowers_for_a_tpu_in_bfloat16(name, tpu):
    config = resolved(instdisc_jax.preset(name), 1_281_167, 32, FOUR_CARDS)
    convolutions = lowered_for_a_tpu(config, 1_281_167, ".convolution")
    assert convolutions and all("bf16" in line and "f32" not in line for line in convolutions)


@pytest.mark.parametrize(
    "changes",
    [
        {"loss.soft_weight": 1.0},
        {"loss.name": "nce", "loss.shared_negatives": False},
        {"loss.name": "softmax"},
        {"loss.name": "parametric"},
    ],
    ids=str,
)
def test_every_score_asks_for_full_float32(changes, tpu):
    products = lowered_for_a_tpu(cheap(changes), 1000, ".dot_general")
    scores = [line for line in products if "bf16" not in line]
    assert scores and all("[HIGHEST, HIGHEST]" in line for line in scores)
