"""The path for CPUs with bfloat16 instructions. On any other, it rounds as they do."""

import shutil

import pytest
from support import assert_same, flags, scene, stored

import instdisc_jax
from instdisc_jax.method import hardware
from instdisc_jax.models.onednn import library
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


@pytest.mark.skipif(not library.loads(), reason="oneDNN is built for Linux on x86")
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
