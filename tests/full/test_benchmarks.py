"""Every benchmark's real code, and each piece of gpu.sh, at toy sizes and in this process."""

import contextlib
import importlib
import io
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from support import ROOT, flags, scene, write

from instdisc_jax import devices
from instdisc_jax.cli import _parse, main
from instdisc_jax.training import recipe

STUDENT = flags({"train.epochs": 1, "optim.weight_decay": 0})
# The arguments of each, and words that it prints at its end.
BENCHMARKS = {
    "bank": ("", "shared negatives:"),
    "classifiers": ("", "linear, 1,000 ×"),
    "classifying": ("accuracy {trained}", "position, 28 labels"),
    "distilling": (
        "{pictures} --workdir=student --timed --teacher={trained} " + shlex.join(STUDENT),
        "ONNX Runtime on one thread",
    ),
    "duplicates": ("{trained} {pictures}", "pairs found"),
    "embedding": ("--models resnet18 --sides 16 --eager", "times the fastest"),
    "exploring": ("jobs {trained} --only search cluster", "cluster"),
    "exporting": ("--models resnet18 --exporters torchscript", "times the time of the fastest"),
    "folder": (f"{{pictures}} {shlex.join(flags())}", "share the class"),
    "grouping": ("features.npz", "in 3 classes"),
    "host": ("", "Refusing a .png"),
    "inspecting": ("tiles --halves chosen", "PatchCore at 1%"),
    "knn": ("", "Memory beyond the bank"),
    "loading": ("{pictures}", "ours, processes"),
    "parity": ("{pictures}", "| 1 | "),
    "precision": ("{pictures} --models {trained}", "the least cosine is"),
    "pretrained": ("quality --clothes={pictures} --models resnet18", "clothes"),
    "report": ("{trained}", "Frames while panning"),
    "step": ("swift_deep --batch=4 --steps=1 --eager", "times the fastest peer"),
    "waiting": ("{pictures}/val/red/45.png --model=hf:timm/resnet18.a1_in1k", "among 20"),
}


def instdisc(command, **_):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        assert main(command[2:]) == 0
    return output.getvalue()


@pytest.fixture
def run_benchmark(monkeypatch, capsys, tmp_path):
    """Starting a process for each part, as the benchmarks do, would take most of the time."""
    monkeypatch.setattr(os, "environ", os.environ.copy() | {"REHEARSE": "1"})
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    measuring = importlib.import_module("benchmarks.measuring")
    monkeypatch.setattr(measuring, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(measuring, "subprocess", types.SimpleNamespace(check_output=instdisc))

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        importlib.import_module(module).main()
        return capsys.readouterr().out

    yield run
    torch.set_float32_matmul_precision("highest")  # The tuned peer lowers it.


def test_the_classifiers_time_is_measured(run_benchmark, pictures, trained):
    arguments = "time", str(trained), f"--source={pictures}", "--plain"
    assert "embeddings alone" in run_benchmark("benchmarks.classifying", *arguments)


def test_every_benchmark_is_listed():
    files = (ROOT / "benchmarks").glob("*.py")
    listed = {*BENCHMARKS, "h100"}  # `make test-gpu` runs the last.
    assert {x.stem for x in files if "parser(__doc__)" in x.read_text()} == listed


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_runs_to_its_end(run_benchmark, pictures, trained, name):
    arguments, words = BENCHMARKS[name]
    x = np.random.default_rng(0).standard_normal((60, 8), np.float32)
    np.savez("features.npz", features=x, labels=x[:, :3].argmax(1))
    for number in range(14 * (name == "inspecting")):
        kind, mask = "Free" if number < 12 else "Crack", np.zeros((48, 64, 3), np.uint8)
        mask[:9] = 255 * (kind == "Crack")
        file = write(Path(f"tiles/MT_{kind}/Imgs/exp1_num_{number}000.jpg"), scene(number) | mask)
        write(file.with_suffix(".png"), mask)
    arguments = shlex.split(arguments.format(pictures=pictures, trained=trained))
    assert words in run_benchmark(f"benchmarks.{name}", *arguments)


@pytest.mark.parametrize(
    ("is_cpu", "has_bfloat16", "float32", "kinds"),
    [
        (True, False, False, ["eager"]),
        (True, True, False, ["eager", "eager autocast"]),
        (False, True, False, ["eager autocast"]),
        (False, True, True, ["eager"]),
    ],
)
def test_peers_run_in_each_precision_that_may_be_quickest(
    monkeypatch, is_cpu, has_bfloat16, float32, kinds
):
    monkeypatch.syspath_prepend(ROOT)
    measuring = importlib.import_module("benchmarks.measuring")
    monkeypatch.setattr(measuring, "apart", lambda _: (is_cpu, has_bfloat16))
    given = types.SimpleNamespace(eager=True, float32=float32)
    assert measuring.peer_kinds(given) == (has_bfloat16 and not float32, kinds)


def train_without_compiling(arguments, trained):
    """Plans the run and traces its step. Then `trained` stands in for what it would have made."""
    h100, traced = importlib.import_module("benchmarks.h100"), []

    def trace(function, cards, *shapes):
        return jax.make_jaxpr(function.on_a_device, axis_env=[(devices.AXIS, cards)])(*shapes)

    def start(settings, count, *_):
        traced.append(h100.step(h100.Job(settings, count, jax.device_count())))
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(h100, "_compile", trace)
        patch.setattr(recipe, "initial_state", start)
        assert main(arguments) == 75 and traced, arguments
    (workdir,) = (x.removeprefix("--workdir=") for x in arguments if x.startswith("--workdir="))
    shutil.copytree(trained, workdir, dirs_exist_ok=True)


def test_the_commands_of_a_gpu_rehearsal_all_work(run_benchmark, pictures, trained):
    Path("python").write_text('#!/bin/sh\nprintf "%s\\0" "$@" >> calls; printf "\\1" >> calls\n')
    Path("python").chmod(0o755)
    script = [ROOT / "benchmarks/gpu.sh", "--rehearse", pictures, pictures / "val"]
    subprocess.run(script, env=os.environ | {"PYTHON": "./python"}, check=True)
    calls = [call.split("\0")[:-1] for call in Path("calls").read_text().split("\1")[:-1]]
    assert len(calls) > 20
    for first, *rest in calls:
        if first == "-m":
            assert "images/s" in run_benchmark(*rest)
        elif first == "-c":
            Path("program.py").write_text(*rest)
            runpy.run_path("program.py")
        elif rest[0] == "train":
            train_without_compiling(rest, trained)
        elif rest[-1].startswith("--protocol="):  # Slow to fit, and other tests fit them.
            assert Path(_parse(rest).run, "run.json").exists()
        else:
            assert main(rest) == 0, rest
