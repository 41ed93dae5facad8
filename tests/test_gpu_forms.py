"""The forms that save a GPU kernels and traffic, run on CPU devices against the plain ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import PartitionSpec
from support import assert_same

from instdisc_jax.method import activations, bundles, colour, hardware, step
from instdisc_jax.models.layers import Layers

RNG = np.random.default_rng(0)


@pytest.fixture
def compare(monkeypatch):
    """Checks that a function is another program on a GPU than on a TPU, with the same results."""

    def run(function, *arguments, tolerance=0.0):
        programs, results = [], []
        for backend in "gpu", "tpu":
            monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
            lowered = jax.jit(lambda *x: function(*x)).lower(*arguments)
            programs.append(lowered.as_text())
            results.append(lowered.compile()(*arguments))
        assert programs[0] != programs[1]
        assert_same(*results, tolerance)

    return run


def with_gradient(function):
    def both(*arguments):
        y, back = jax.vjp(function, *arguments)
        return y, back(jnp.cos(y + jnp.arange(y.size).reshape(y.shape)))

    return both


def on_four_devices(function):
    mesh, split = jax.sharding.Mesh(jax.devices(), ("devices",)), PartitionSpec("devices")
    return jax.shard_map(function, mesh=mesh, in_specs=split, out_specs=split)


def test_a_cpu_keeps_the_plain_forms():
    assert not hardware.current().gpu_forms


@pytest.mark.parametrize("channels", [1, 3])
def test_colours_in_every_order(compare, channels):
    planes, orders = RNG.random((channels, 6, 6), "f4"), list(itertools.permutations(range(4)))
    jitter = jax.vmap(colour.jitter, (None, None, 0))
    compare(jitter, planes, np.float32([0.3, -0.35, 0.4, 0.27]), np.int32(orders), tolerance=1e-5)


@pytest.mark.parametrize("axis_name", [None, "devices"])
def test_batch_norm_and_its_gradients(compare, axis_name):
    graph, params, stats = nnx.split(Layers(None, False, "xla", axis_name).norm(5), nnx.Param, ...)
    params = jax.tree.map(lambda x: RNG.standard_normal(x.shape, "f4"), params)

    def on_a_device(x):
        normalise = with_gradient(lambda p, x: nnx.merge(graph, p, stats, copy=True)(x))
        return jax.tree.map(lambda y: y[None], normalise(params, x))

    compare(
        on_four_devices(on_a_device), 1 + RNG.standard_normal((8, 3, 3, 5), "f4"), tolerance=5e-5
    )


@pytest.mark.parametrize(("size", "padding", "side"), [(3, 1, 8), (3, 0, 7), (2, 0, 5)])
def test_max_pool_and_its_gradient_with_ties(compare, size, padding, side):
    x = np.float32(RNG.integers(-4, 2, (2, side, side + 1, 3)))
    compare(with_gradient(lambda x: activations.max_pool(x, size, padding)), x, tolerance=1e-6)


def test_relu_and_its_gradient_with_zeros(compare):
    compare(
        with_gradient(activations.relu_of_sum), *np.float32(RNG.integers(-2, 3, (2, 1, 4, 4, 3)))
    )


def test_descent_in_bundles(compare, monkeypatch):
    monkeypatch.setattr(bundles, "_FULL", 10)
    shapes = [(3, 4), (4,), (2, 2), (2, 3), (), (5, 1)]
    params, sgd = [RNG.standard_normal(shape, "f4") for shape in shapes], optax.sgd(1.0, 0.9)
    assert [len(x) for x in bundles.bundle(params)[0]] == [12, 10, 5, 5]

    def on_a_device(x):
        def loss_of(params):
            stats = {"mean": x.mean(), "count": jnp.int32(2**24 + 1)}
            return sum(jnp.sin(p * x.sum()).sum() for p in params), ({"stats": stats}, None)

        state = step.init_descent(0, params, {"mean": 0.0, "count": 0}, sgd)
        return step.descend(state, loss_of, sgd, lambda _: 0.1, "devices")[:2]

    compare(
        lambda x: jax.vmap(on_a_device, axis_name="devices")(x),
        RNG.random((4, 2), "f4"),
        tolerance=1e-6,
    )
