"""Real processes on loopback, and runs that move between device counts."""

import json
import shutil
import signal

import pytest
from support import (
    SMOOTH,
    assert_same,
    finish,
    flags,
    free_address,
    logged_steps,
    spawn,
    spawn_pair,
    stored,
    wait_until,
)

import instdisc_jax
from instdisc_jax.cli import main
from instdisc_jax.runs import metrics

pytestmark = pytest.mark.slow

# With BatchNorm synchronised, the device count changes nothing but rounding.
SHARED = {"train.batch_size": 12, "model.sync_batch_norm": True, "eval.every_epochs": 3}
ENDLESS = SMOOTH | {"train.epochs": 100_000, "eval.every_epochs": 0}


def train(pictures, workdir, steps, changes=SHARED):
    changes = changes | {"train.stop_after_steps": steps, "checkpoint.keep": 9}
    return ["train", str(pictures), f"--workdir={workdir}", *flags(changes)]


def test_two_processes_train_and_evaluate_as_one(cli, pictures, tmp_path):
    changes = {"data.stored_size": 0, "loss.name": "nce", "loss.shared_negatives": False}
    changes |= {"train.batch_size": 40, "train.epochs": 10, "optim.learning_rate": 0.001}
    # With a ReLU, the rounding of a sum could flip it, and the runs would part.
    changes |= SMOOTH | {"model.readout": True, "eval.every_epochs": 5}
    one, two = tmp_path / "one", tmp_path / "two"
    pair = spawn_pair(*train(pictures, two, 10, changes), fresh=True)  # Forks hash texts alike.
    cli(*train(pictures, one, 10, changes))
    first, second = finish(*pair)
    assert "kNN against the bank" in first.err and "kNN" not in second.err
    assert_same(stored(two), stored(one), 1e-5)
    centres = (instdisc_jax.load(x).stats["readout"]["centre"] for x in (one, two))
    assert_same(*centres, 1e-4)
    assert logged_steps(two) == list(range(1, 11))
    assert metrics.read(two)[-1]["bank_knn_top1"] == metrics.read(one)[-1]["bank_knn_top1"]

    commands = [
        ["eval", str(two), f"--protocol={x}", "--json", "--trust-code"] for x in ("knn", "svm")
    ]
    program = f"""
import sys
from instdisc_jax.cli import main
assert not main({commands[0]} + sys.argv[1:]) and not main({commands[1]})
"""
    first, second = finish(*spawn_pair(program=program))
    assert [*map(json.loads, first.out.splitlines())] == [cli(*x).json for x in commands]
    assert not second.out


@pytest.fixture(scope="module")
def on_four(pictures, tmp_path_factory):
    """A run with checkpoints at steps 4 and 5, and a copy of it at step 4."""
    root = tmp_path_factory.mktemp("four")
    assert main(train(pictures, root / "at 4", 4)) == 0
    assert main(train(pictures, shutil.copytree(root / "at 4", root / "at 5"), 5)) == 0
    return root


@pytest.mark.parametrize("devices", [1, 3, "2 × 2"])
def test_a_run_from_four_devices_goes_on_with_any_number(pictures, on_four, tmp_path, devices):
    moved = shutil.copytree(on_four / "at 4", tmp_path / "run")
    command = train(pictures, moved, 5)
    finish(*(spawn_pair(*command) if devices == "2 × 2" else [spawn(*command, devices=devices)]))
    before, after = instdisc_jax.load(on_four / "at 4"), instdisc_jax.load(moved)
    assert after.ids == before.ids and after.step == 5
    assert (after.bank == before.bank).all(axis=1).sum() == 43 - 12  # All but the step's batch.
    assert_same(stored(moved), stored(on_four / "at 5"), 2e-4)


def test_sigkill_to_one_process_ends_the_other(pictures, tmp_path):
    pair = spawn_pair(*train(pictures, tmp_path, 0, ENDLESS))
    wait_until(lambda: logged_steps(tmp_path), *pair)
    pair[1].kill()
    finish(pair[1], status=-signal.SIGKILL)
    finish(pair[0], status=1)


def test_a_host_that_waits_for_a_dead_one_exits_with_1():
    """No collective fails here, so it is JAX's heartbeat that finds the loss."""
    program = """
import os, signal, sys, threading
from instdisc_jax.cli import main, runtime, training

def wait_or_die(options):
    if options.process_id:
        os.kill(os.getpid(), signal.SIGKILL)
    threading.Event().wait()

runtime._HEARTBEAT_SECONDS, training._train = 8, wait_or_die
main(["train", *sys.argv[1:]])
"""
    pair = spawn_pair(program=program)
    finish(pair[1], status=-signal.SIGKILL)
    assert "stopped sending heartbeats" in finish(pair[0], status=1)[0].err


def test_hosts_that_differ_all_refuse_and_name_the_difference(pictures, tmp_path):
    """One pair of processes meets each difference in turn."""
    renamed, repainted, fewer = (shutil.copytree(pictures, tmp_path / x) for x in "abc")
    (renamed / "train/red/3.png").rename(renamed / "train/red/3b.png")
    shutil.copy(pictures / "val/red/45.png", repainted / "train/red/9.png")
    (fewer / "val/red/45.png").unlink()
    program = f"""
import sys, jax, instdisc_jax
from instdisc_jax.runs import layout
from support import small
address, host = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, host, None, "deactivate", coordinator_bind_address=address)
def attempt(source={str(pictures)!r}, seed=0, workdir="run"):
    ours = {{"data.source": source, "seed": seed}} if host else {{"data.source": {str(pictures)!r}}}
    try:
        instdisc_jax.train(small(ours), {str(tmp_path)!r} + "/" + (workdir if host else "run"))
    except instdisc_jax.InputError as error:
        print("refused:", error)
for source in {[str(x) for x in (renamed, repainted, fewer, tmp_path / "gone")]!r}:
    attempt(source)
attempt(seed=1)
attempt(workdir="elsewhere")
versions = layout.versions()
layout.versions = lambda: versions | {{"instdisc_jax": str(host)}}
attempt()
"""
    address = free_address()
    pair = [spawn(address, n, program=program, devices=2) for n in (0, 1)]
    wanted = ["host 0 has train/red/3.png", "checksum of train/red/9.png", "31, and host 1 has 30"]
    wanted += ["gone does not exist", "in seed", "work directory", "version of instdisc_jax"]
    for outcome in finish(*pair):
        lines = [line for line in outcome.out.splitlines() if line.startswith("refused")]
        for words, line in zip(wanted, lines, strict=True):
            assert words in line
    pair = spawn_pair(
        *train(pictures, tmp_path / "run", 1), second=train(renamed, tmp_path / "run", 1)
    )
    assert all("red/3.png" in outcome.err for outcome in finish(*pair, status=2))
    assert not (tmp_path / "run").exists()


def test_sigterm_to_one_host_stops_both_even_while_a_resumed_run_compiles(pictures, tmp_path):
    pair = spawn_pair(*train(pictures, tmp_path, 0, ENDLESS))
    wait_until(lambda: len(logged_steps(tmp_path)) > 5, *pair)
    pair[1].terminate()
    outcomes = finish(*pair, status=75)
    step = instdisc_jax.load(tmp_path).step
    assert all(f"Saved step {step} and stopped" in outcome.err for outcome in outcomes)

    program = """
import jax, signal
from instdisc_jax import cli
from instdisc_jax.training import recipe
def signal_and_build(*arguments, build=recipe.build_step):
    if jax.process_index():
        signal.raise_signal(signal.SIGTERM)
    return build(*arguments)
recipe.build_step = signal_and_build
cli.run()
"""
    pair = spawn_pair(*train(pictures, tmp_path, 0, ENDLESS), program=program)
    assert "Resuming" in finish(*pair, status=75)[0].err
    assert step <= instdisc_jax.load(tmp_path).step < step + 5


def test_ctrl_c_on_one_host_stops_an_evaluation_on_all(trained):
    pair = spawn_pair("eval", trained, "--protocol=finetune", "--epochs=1000000")
    assert any("Compiled" in line for line in pair[0].stderr)
    pair[1].send_signal(signal.SIGINT)
    finish(*pair, status=75)
