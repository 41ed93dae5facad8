"""The branches that an accelerator takes, run on the CPU against the CPU's own."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import FOUR_CARDS, assert_same, resolved, small, stored, unit

import instdisc_jax
from instdisc_jax.gallery import neighbors
from instdisc_jax.method import hardware, optim
from instdisc_jax.models import layers
from instdisc_jax.runs import metrics


def test_training_in_bfloat16_follows_float32_and_stores_float32(
    accelerator, pictures, trained, tmp_path
):
    instdisc_jax.train(small({"data.source": pictures}), tmp_path)
    half, full = (metrics.read(run) for run in (tmp_path, trained))
    assert 1e-5 < abs(half[0]["loss"] / full[0]["loss"] - 1) < 0.05
    assert half[-1]["bank_knn_top1"] > 50 and not half[-1]["skipped"]
    state = stored(tmp_path)
    assert {x.dtype.name for x in jax.tree.leaves(state) if x.ndim} == {"float32"}


@pytest.mark.parametrize(
    ("count", "side", "expected"),
    [
        (50_000, 32, [32, "compact", "small", 32, 256]),
        (5000, 80, [64, "compact", "small", 80, 256]),
        (500, 100, [96, "resnet18", "imagenet", 100, 128]),
        (500, 3000, [128, "resnet18", "imagenet", 0, 128]),
        (1_281_167, 375, [224, "resnet50", "imagenet", 0, 256]),
    ],
)
def test_automatic_choices(count, side, expected):
    config = resolved(instdisc_jax.preset("auto"), count, side, FOUR_CARDS).flat()
    keys = "data.image_size", "model.name", "model.stem", "data.stored_size", "train.batch_size"
    assert [config[key] for key in keys] == expected


def test_neighbours_are_exact(accelerator, monkeypatch):
    monkeypatch.setattr(hardware, "ACCELERATOR", hardware.ACCELERATOR._replace(searched_rows=256))
    monkeypatch.setattr(neighbors, "_on_host", neighbors._on_devices)
    rng = np.random.default_rng(0)
    gallery, queries = unit(rng, 2503, 8), unit(rng, 9, 8)
    found = neighbors.nearest(gallery, queries, 7)[1]
    np.testing.assert_array_equal(found, np.argsort(-queries @ gallery.T)[:, :7])


@pytest.mark.parametrize(("size", "padding", "side"), [(3, 1, 8), (3, 0, 7), (2, 0, 5)])
def test_both_max_pools_give_one_value_and_gradient(size, padding, side):
    x, results = np.random.default_rng(0).standard_normal((2, side, side, 3), np.float32), []
    for name in "cpu", "xla":
        y, back = jax.vjp(lambda x, name=name: layers.max_pool(x, size, padding, name), x)
        results.append((y, back(jnp.sin(y))))
    assert_same(*results, 1e-6)


@pytest.mark.parametrize("on_cpu", [True, False])
def test_muon_takes_the_steps_of_optax(monkeypatch, on_cpu):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu" if on_cpu else "gpu")
    rng, axes = np.random.default_rng(0), optax.contrib.MuonDimensionNumbers
    shapes = {"conv": (3, 3, 8, 16), "wide": (8, 40), "square": (12, 12), "bias": (16,)}
    params, *gradients = (
        {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        for _ in range(3)
    )
    matrices = {name: axes(tuple(range(x.ndim - 1)), x.ndim - 1) for name, x in params.items()}
    theirs = optax.contrib.muon(
        1.0,
        beta=0.9,
        weight_decay=0.1,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=matrices | {"bias": None},
    )
    results = []
    for optimizer in optim.optimizer("muon", 0.1, 0.9), theirs:
        state, update = optimizer.init(params), jax.jit(optimizer.update)
        for gradient in gradients:
            step, state = update(gradient, state, params)
        results.append(step)
    assert_same(*results, 1e-4)
