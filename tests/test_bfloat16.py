"""The path for CPUs with bfloat16 instructions. XLA emulates them on any other."""

import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same, flags, scene, stored

import instdisc_jax
from instdisc_jax.method import hardware
from instdisc_jax.models.kernels import KERNELS
from instdisc_jax.runs import metrics


@pytest.fixture
def bfloat16(monkeypatch):
    monkeypatch.setenv("INSTDISC_CPU_BFLOAT16", "1")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("avx2 avx512_bf16", True), ("amx_bf16 amx_tile", True), ("avx512f", False), (None, False)],
)
def test_the_processors_flags_choose_the_path(tmp_path, monkeypatch, flags, expected):
    if flags:
        (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    found = hardware.has_bfloat16(tmp_path / "cpuinfo")
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: found)
    monkeypatch.delenv("INSTDISC_CPU_BFLOAT16")
    assert hardware.current() is (hardware.BFLOAT16_CPU if expected else hardware.CPU)


OPERATIONS = {
    "winograd": (lambda k, x, w: k.convolve(x, w, 1, 1), (2, 8, 8, 72), (3, 3, 72, 80)),
    "dense": (lambda k, x, w: k.convolve(x, w, 1, 1), (2, 2, 2, 72), (3, 3, 72, 80)),
    "patches": (lambda k, x, w: k.convolve(x, w, 2, 1), (2, 8, 8, 72), (3, 3, 72, 80)),
    "matmul": (lambda k, x, w: k.matmul(x, w), (20, 32), (32, 16)),
    "attention": (lambda k, q, v: k.attention(q, v, v), (2, 5, 2, 64), (2, 9, 2, 64)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_gradients_are_near_xlas_float32(name):
    operation, *shapes = OPERATIONS[name]
    inputs = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]

    def passes(kernels, *inputs):
        y, backward = jax.vjp(lambda *x: operation(KERNELS[kernels], *x), *inputs)
        return y, *backward(jnp.cos(jnp.arange(y.size, dtype="f4")).reshape(y.shape))

    run = jax.jit(passes, static_argnums=0)
    in_float32, rounded = (0, 1e-5), (1e-4, 0.02)  # The least error, and the most.
    for_weights = in_float32 if name in ("winograd", "patches") else rounded
    errors = {"cpu": [in_float32] * 3, "cpu_bfloat16": [rounded, rounded, for_weights]}
    for kernels, limits in errors.items():
        results = zip(run(kernels, *inputs), run("xla", *inputs), limits, strict=True)
        for found, exact, (least, most) in results:
            assert least <= np.linalg.norm(found - exact) / np.linalg.norm(exact) < most
    products = re.findall(r"dot_general.*", run.lower("cpu_bfloat16", *inputs).as_text())
    assert sum(bool(re.search(r"bf16>, .*bf16>\) -> .*f32>", x)) for x in products) >= 1


def test_a_narrow_convolution_stays_in_float32():
    x, kernel = np.zeros((1, 4, 4, 64), "f4"), np.zeros((1, 1, 64, 256), "f4")
    program = jax.make_jaxpr(lambda *given: KERNELS["cpu_bfloat16"].convolve(*given, 1, 0))
    assert "bf16" not in str(program(x, kernel)) and "bf16" in str(
        program(np.zeros((1, 4, 4, 65), "f4"), np.zeros((1, 1, 65, 256), "f4"))
    )


@pytest.mark.slow
def test_a_run_resumes_exactly_and_on_either_kind_of_cpu(
    cli, pictures, trained, bfloat16, monkeypatch
):
    cli("train", pictures, "--workdir=whole", *flags())
    cli("train", pictures, "--workdir=parts", *flags({"train.stop_after_steps": 7}))
    shutil.copytree("parts", "moved")
    cli("train", pictures, "--workdir=parts", *flags())
    assert_same(stored("parts"), stored("whole"))
    half, full = (metrics.read(instdisc_jax.load(x).path)[0]["loss"] for x in ("whole", trained))
    assert 1e-6 < abs(half / full - 1) < 0.05

    images = [scene(n) for n in range(8)]
    rounded = instdisc_jax.load(trained).embed(images)
    monkeypatch.setenv("INSTDISC_CPU_BFLOAT16", "0")
    exact = instdisc_jax.load(trained).embed(images)
    assert (rounded != exact).any() and (rounded * exact).sum(1).min() > 0.999
    assert "Resuming at step 7" in cli("train", pictures, "--workdir=moved", *flags()).err
