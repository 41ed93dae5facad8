"""The layers by oneDNN against XLA's. Without AVX-512, bfloat16 is float32 rounded at each step."""

import importlib.metadata
import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import finish, spawn

from instdisc_jax.models import kernels, vit
from instdisc_jax.models.layers import Layers, Unit, grouped, max_pool, ungrouped
from instdisc_jax.models.onednn import convolutions, handler, library
from instdisc_jax.models.resnet import Block

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="oneDNN has no build"
)


class Stem(nnx.Module):
    def __init__(self, layers):
        self.unit, self.kernels = Unit(layers, layers.conv(3, 24, 4, 2, 1)), layers.kernels

    def __call__(self, x):
        return max_pool(self.unit(x), 3, 1, self.kernels)


class Transformer(nnx.Module):
    def __init__(self, layers):
        self.block, self.last = vit.Block(layers, 128, 1e-6), layers.linear(128, 8, bias=False)

    def __call__(self, x):
        return self.last(self.block(x, x.shape[1]) - x)


# How to make each from `Layers`, and its input's shape.
MODULES = {
    "stem": (Stem, (3, 12, 10, 3)),
    "stem, grouped": (Stem, (16, 12, 10, 3)),
    "bottleneck": (lambda layers: Block(layers, 24, 16, 2, True), (3, 7, 7, 24)),
    "wide block, grouped": (lambda layers: Block(layers, 128, 128, 1, False), (40, 2, 2, 128)),
    "transformer": (Transformer, (2, 17, 128)),
}


def passes(name, kind, training):
    """Returns the output, the new statistics, and the gradients for the input and the weights."""
    make, shape = MODULES[name]
    rng = np.random.default_rng(0)
    module = make(Layers(rng, True, kind, None))
    (module.train if training else module.eval)()
    graph, *state = nnx.split(module, nnx.Param, ...)
    state = jax.tree.map(lambda x: x * rng.uniform(1, 2, x.shape) + 0.2 * (x.ndim == 1), state)
    params, stats = jax.tree.map(np.float32, state)

    def apply(params, x):
        merged = nnx.merge(graph, params, stats, copy=True)
        if x.ndim == 3:
            return merged(x), None
        y = ungrouped(merged(grouped(x.astype(kernels.KERNELS[kind].dtype), kind)))
        return y.astype(jnp.float32), nnx.state(merged, nnx.BatchStat)

    def every(params, x):
        y, backward, new = jax.vjp(apply, params, x, has_aux=True)
        dparams, dx = backward(y + jnp.cos(jnp.arange(y.size, dtype="f4")).reshape(y.shape))
        return apply(params, x)[0], [y, new], dx, dparams

    found = jax.jit(every)(params, rng.standard_normal(shape, np.float32))
    return [np.concatenate([np.ravel(x) for x in jax.tree.leaves(part)]) for part in found]


@pytest.mark.parametrize(
    ("name", "training"),  # A transformer has no BatchNorm, and is the same program in both modes.
    [(name, True) for name in MODULES] + [(x, False) for x in MODULES if x != "transformer"],
)
def test_values_statistics_and_gradients_are_xlas(name, training):
    exact = passes(name, "xla", training)

    def errors(kind):
        pairs = zip(passes(name, kind, training), exact, strict=True)
        return [np.linalg.norm(found - x) / np.linalg.norm(x) for found, x in pairs]

    assert max(errors("cpu") + errors("onednn")) < 2e-5
    rounded = errors("onednn_bfloat16")
    # Rounding changes which inputs pass a ReLU or win a pool, so gradients move more than values.
    assert min(rounded) > 1e-4 and max(rounded[:2]) < 0.02 and max(rounded[2:]) < 0.15


def test_onednn_is_not_left_to_pad_for_the_gradient_of_a_kernel_larger_than_the_maps():
    """It errs there only with AVX-512, where the 2 × 2 maps above show it too."""
    x, kernel = jnp.zeros((1, 2, 2, 8, 4), jnp.bfloat16), jnp.zeros((3, 3, 4, 4))
    gradient = jax.grad(lambda w: convolutions.convolve(x, w, 1, 1).astype(jnp.float32).sum())
    assert "[1,4,4,8,4]" in str(jax.make_jaxpr(gradient)(kernel))


def test_only_many_small_images_are_grouped():
    def shape(count, side, kind="onednn_bfloat16"):
        return jax.eval_shape(lambda x: grouped(x, kind), np.zeros((count, side, side, 3))).shape

    assert shape(100, 28) == (4, 28, 28, 25, 3)
    for arguments in (37, 28), (7, 28), (32, 96), (32, 28, "onednn"):
        assert len(shape(*arguments)) == 4


def test_a_step_with_a_nan_gives_a_gradient_that_shows_it():
    """The fused ReLU may turn a NaN into 0, but the step must still be skipped."""
    unit = Stem(Layers(np.random.default_rng(0), True, "onednn_bfloat16", None))
    graph, params, stats = nnx.split(unit, nnx.Param, ...)
    x = np.ones((2, 8, 8, 3), np.float32)
    x[0, 0, 0] = np.nan
    gradient = jax.jit(jax.grad(lambda p: nnx.merge(graph, p, stats, copy=True)(x).sum()))(params)
    assert not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


@pytest.mark.parametrize("error", [importlib.metadata.PackageNotFoundError, OSError])
def test_without_onednn_or_libgomp_the_layers_are_xlas(monkeypatch, error):
    assert kernels.usable("onednn") == "onednn"

    def missing():
        raise error

    monkeypatch.setattr(library, "_library", missing)
    assert [kernels.usable(x) for x in ("onednn", "onednn_bfloat16", "xla")] == ["cpu"] * 2 + [
        "xla"
    ]


def test_programs_that_run_on_the_main_thread_do_not_call_python():
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    try:
        assert kernels.usable("onednn") == "cpu"
    finally:
        jax.config.update("jax_cpu_enable_async_dispatch", True)


def test_a_failure_is_raised_and_not_passed_over():
    def fail(addresses):
        raise RuntimeError(f"It got {len(addresses)} arrays")

    handler.register("failing", fail)
    x = np.zeros(3, np.float32)
    with pytest.raises(jax.errors.JaxRuntimeError, match="It got 2 arrays"):
        jax.jit(jax.ffi.ffi_call("failing", x))(x).block_until_ready()
    mismatched = library.layout(x), library.layout(x[:2])
    with pytest.raises(RuntimeError, match="reorder_primitive_desc_create failed"):
        library.opaque(library.Primitive("reorder", mismatched), library.DST)


LEAVING = """
import signal, sys, threading, time
import jax, numpy as np
from instdisc_jax.models.onednn import handler

def slow(addresses):
    if sys.argv[1] == "interrupted":
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.3)
    print("finished", flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
handler.register("slow", slow)
x = np.zeros((300, 300), np.float32)
call = jax.ffi.ffi_call("slow", x)
try:
    # Without a product XLA takes the program for trivial, and may run it on the main thread.
    y = jax.jit(lambda x: call(x @ x))(x)
    if sys.argv[1] == "interrupted":
        y.block_until_ready()
        time.sleep(5)
except KeyboardInterrupt:
    print("stopped", flush=True)
"""


@pytest.mark.parametrize("how", ["unawaited", "interrupted"])
def test_python_can_leave_while_a_program_runs(how):
    ((out, err),) = finish(spawn(how, program=LEAVING, devices=1))
    assert not err
    assert set(out.split()) == {"finished"} | ({"stopped"} if how != "unawaited" else set())
