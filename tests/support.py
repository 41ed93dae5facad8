"""Small data sets, small configs and child processes for the tests."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import jax
import numpy as np
from forking import Fork

import instdisc_jax
from instdisc_jax.config import flatten, updated
from instdisc_jax.data import paths
from instdisc_jax.runs import checkpoint
from instdisc_jax.settings.keys import Settings
from instdisc_jax.settings.resolve import DataFacts, Machine, resolve

ROOT = Path(__file__).parent.parent
# For thousands of images, a well compiled program is worth its wait.
AS_USERS_RUN = {"XLA_FLAGS": "", "JAX_NUM_CPU_DEVICES": "1"}
TWO_CORES, FOUR_CARDS = Machine(True, 4, 2, 2**40), Machine(False, 4, 16, 2**40)

# On top of the `auto` preset. With 43 images an epoch is 5 steps.
SMALL = {
    "data.image_size": 16,
    "model.name": "tiny",
    "model.dim": 32,
    "loss.negatives": 16,
    "optim.name": "sgd",
    "train.batch_size": 8,
    "train.epochs": 4,
    "eval.k": 5,
    "eval.batch_size": 8,
    "log.every_steps": 1,
}
# Where the encoder is not the point. It is quick to compile and to save, and it has no ReLU.
SMOOTH = {"model.name": "outside:smooth", "model.head": "linear", "augment.color_strength": 0.0}
# The config.json and preprocessor_config.json of the fixture `model`.
CARD = {"model_type": "vit", "hidden_size": 64, "num_attention_heads": 1}
PIXELS = {"size": 16, "image_mean": [0.5] * 3, "image_std": [0.4] * 3}
SEARCH_PATH = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests"]))}
SPAWNED = []  # Any that a test leaves running is killed after it.


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def small(changes=None):
    return updated(instdisc_jax.preset("auto"), SMALL | (changes or {}))


def resolved(config, count=43, side=24, machine=TWO_CORES):
    """The settings of a new run on `count` images with this short side."""
    return resolve(flatten(config), DataFacts(count, side), machine)


def settings(changes=None):
    """Defaults, with changes and no checks."""
    return Settings.of(flatten(changes or {}))


def flags(changes=None):
    return [f"--config.{key}={value}" for key, value in (SMALL | (changes or {})).items()]


def unit(rng, *shape):
    x = rng.standard_normal(shape).astype(np.float32)
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def scene(seed, width=64, height=48):
    """A picture with detail at several scales, different for each seed."""
    rng = np.random.default_rng(seed)
    layers = [
        cv2.resize(rng.random((n, n, 3)), (width, height), interpolation=2) for n in (3, 6, 12)
    ]
    return np.clip(150 * sum(layers) - 100, 0, 255).astype(np.uint8)


def write(path, pixels, *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, pixels[..., ::-1], options)[1].tobytes())
    return path


def write_labelled(root, train=43, val=31, seed=0):
    """A class is a tint."""
    for number in range(train + val):
        pixels = scene((seed, number), 24, 24) // 2
        pixels[..., number % 3] += 100
        split, name = "train" if number < train else "val", ("red", "green", "blue")[number % 3]
        write(root / split / name / f"{number}.png", pixels)
    return root


def stored(workdir, step=None):
    """The state in a checkpoint, without the bank's padding."""
    run = instdisc_jax.load(workdir, step)
    names = ["params", "stats", "optimizer", "loss", "step"]
    return checkpoint.read(paths.locate(workdir), run.step, names) | {"bank": run.bank}


def assert_same(first, second, tolerance=0.0):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 0, tolerance), first, second)


def spawn(*arguments, devices=4, env=None, program=None, script=ROOT / "main.py", fresh=False):
    """Starts a script, or the text of a `program`, in a process of its own.

    On Linux that is a fork, unless the test depends on a `fresh` start of Python.
    """
    arguments = [str(x) for x in (*(["-c", program] if program else [script]), *arguments)]
    env = os.environ | SEARCH_PATH | {"JAX_NUM_CPU_DEVICES": str(devices)} | (env or {})
    if fresh or sys.platform != "linux":
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        SPAWNED.append(subprocess.Popen([sys.executable, *arguments], env=env, **pipes))
    else:
        SPAWNED.append(Fork(arguments, env))
    return SPAWNED[-1]


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def spawn_pair(*arguments, second=None, **options):
    """Two hosts on loopback, with two devices each. The `second` may have other arguments."""
    shared = ["--distributed", f"--coordinator={free_address()}", "--num_processes=2"]
    return [
        spawn(*given, *shared, f"--process_id={n}", devices=2, **options)
        for n, given in enumerate([arguments, second or arguments])
    ]


def finish(*processes, status=0):
    """Waits for the processes, checks their exit status, and gives their output."""
    outcomes = [Outcome(*process.communicate()) for process in processes]
    for process, outcome in zip(processes, outcomes, strict=True):
        assert process.returncode == status, outcome.err
    return outcomes


def logged_steps(workdir):
    file = Path(workdir, "metrics.jsonl")
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [json.loads(line)["step"] for line in lines]


def wait_until(condition, *processes):
    """Waits while the processes live. The only deadline is the test's own time limit."""
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        time.sleep(0.02)


def reported(cli, *arguments):
    """The data in the page."""
    text = Path(cli("report", *arguments, "--out=page.html").out.strip()).read_text()
    data, urls = re.search(r'json">(.*?)</script>.*?plain">(.*?)</script>', text, re.S).groups()
    assert "<" not in data
    return json.loads(data) | {"thumbnails": urls.split("\n")}
