"""Tests run on four CPU devices, unless TEST_DEVICES says otherwise."""

import gc
import json
import os
import shutil
import signal
import tempfile
from importlib.metadata import version

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["INSTDISC_CPU_BFLOAT16"] = "0"  # Tolerances are float32's; some tests turn it on.
os.environ["JAX_NUM_CPU_DEVICES"] = os.environ.get("TEST_DEVICES", "4")
# One new cache for the whole session, child processes included, so each program compiles once.
OWNS_CACHE = "TEST_CACHE" not in os.environ
if OWNS_CACHE:
    os.environ["TEST_CACHE"] = tempfile.mkdtemp(prefix="instdisc-tests-")
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["TEST_CACHE"]
os.environ["XDG_CACHE_HOME"] = os.path.join(os.environ["TEST_CACHE"], "home")
os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Compiling takes most of the tests' time. Only JAX 0.10 knows the last flag.
QUICK = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
QUICK += ["--xla_cpu_use_fusion_emitters=false"] * version("jaxlib").startswith("0.10.")
# XLA aborts when a device waits 40 s for the others, which a busy machine can cause.
PATIENT = "--xla_cpu_collective_call_terminate_timeout_seconds=600"
os.environ.setdefault("XLA_FLAGS", " ".join([*QUICK, PATIENT]))
# Tests run side by side, so a thread that spins while it waits takes the core from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402
from bucket import Bucket  # noqa: E402
from cloud import Cloud  # noqa: E402
from safetensors.numpy import save_file  # noqa: E402
from support import CARD, PIXELS, SPAWNED, Outcome, flags, write_labelled  # noqa: E402

from instdisc_jax.cli import main  # noqa: E402
from instdisc_jax.method import hardware  # noqa: E402
from instdisc_jax.models import vit  # noqa: E402
from instdisc_jax.runs.embedding import Embedder  # noqa: E402
from instdisc_jax.settings.keys import KEYS  # noqa: E402
from instdisc_jax.training import recipe  # noqa: E402

FREE = {name for name, key in KEYS.items() if key.free}
UNPATCHED = "tiny", "swift", "outside:smooth"  # Models whose layers no test changes.


def pytest_collection_finish():
    """Python would otherwise search all that JAX and PyTorch hold for garbage, again and again."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def pytest_unconfigure():
    if OWNS_CACHE:
        shutil.rmtree(os.environ["TEST_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A script's `make test &` ignores SIGINT, and so would every process that the tests start."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_process_left():
    yield
    while SPAWNED:
        process = SPAWNED.pop()
        process.kill()
        process.wait()


@pytest.fixture(scope="session", autouse=True)
def shared_steps():
    """Tracing a step takes longer than most tests' training, so equal settings share one."""
    build, built = recipe.build_step, {}

    def build_once(settings, count):
        fixed = tuple(x for x in settings.flat().items() if x[0] not in FREE)
        key = fixed, count, id(hardware.current())
        if key not in built or settings.model.name not in UNPATCHED:
            built[key] = build(settings, count)
        return built[key]

    recipe.build_step = build_once


@pytest.fixture
def accelerator(monkeypatch):
    """Takes the accelerator's branches, on the CPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.fixture
def bucket():
    """For child processes, which take its `environment`."""
    started = Bucket()
    yield started
    started.close()


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs `instdisc` in this process, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = main([str(argument) for argument in arguments])
        outcome = Outcome(*capsys.readouterr())
        assert actual == status, outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Three classes: 43 training and 31 evaluation images. Tests must not change it."""
    return write_labelled(tmp_path_factory.mktemp("data") / "pictures")


@pytest.fixture(scope="session")
def trained(tmp_path_factory, pictures):
    """A finished run of 20 steps on `pictures`. Tests must not change its checkpoints."""
    workdir = tmp_path_factory.mktemp("runs") / "trained"
    assert main(["train", str(pictures), f"--workdir={workdir}", *flags()]) == 0
    return workdir


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A ViT of one block, as Transformers saves it."""
    monkeypatch.setitem(vit.VITS, "vit_tiny", (64, 1))
    shapes = {"embeddings.patch_embeddings.projection": (64, 3, 8, 8), "layernorm": (64,)}
    block = {f"attention.attention.{x}": (64, 64) for x in ("query", "key", "value")}
    block |= {"attention.output.dense": (64, 64), "layernorm_before": (64,)}
    block |= {"intermediate.dense": (256, 64), "output.dense": (64, 256), "layernorm_after": (64,)}
    shapes |= {f"encoder.layer.0.{name}": x for name, x in block.items()}
    shapes = {
        f"{k}.{n}": x if n == "weight" else x[:1]
        for k, x in shapes.items()
        for n in ("weight", "bias")
    }
    shapes |= {"embeddings.cls_token": (1, 1, 64), "embeddings.position_embeddings": (1, 5, 64)}
    rng, folder = np.random.default_rng(0), tmp_path / "model"
    folder.mkdir()
    tensors = {f"vit.{k}": rng.standard_normal(x, "f4") / 4 for k, x in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CARD))
    (folder / "preprocessor_config.json").write_text(json.dumps(PIXELS))
    return folder


@pytest.fixture
def passes(monkeypatch):
    """The number of pictures in each call of an encoder."""
    counts, call = [], Embedder.__call__
    monkeypatch.setattr(Embedder, "__call__", lambda *x: counts.append(len(x[1])) or call(*x))
    return counts


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "full":
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def nothing_fitted(request):
    """What one test fitted in the shared run would change another's answers."""
    run = request.getfixturevalue("trained") if "trained" in request.fixturenames else None
    yield
    if run:
        shutil.rmtree(run / "fitted", ignore_errors=True)
