"""Real processes on loopback, and runs that move between device counts."""

import shutil
import signal

import pytest
from support import (
    assert_same,
    finish,
    flags,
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
ENDLESS = {"train.epochs": 100_000, "eval.every_epochs": 0}


def train(pictures, workdir, steps, changes=SHARED):
    changes = changes | {"train.stop_after_steps": steps, "checkpoint.keep": 9}
    return ["train", str(pictures), f"--workdir={workdir}", *flags(changes)]


def test_two_processes_train_and_evaluate_as_one(cli, pictures, tmp_path):
    changes = {"data.stored_size": 0, "loss.name": "nce", "loss.shared_negatives": False}
    # BatchNorm over only a few images would magnify the rounding of sums tenfold at each step.
    changes |= {"train.batch_size": 40, "train.epochs": 10, "optim.learning_rate": 0.001}
    one, two = tmp_path / "one", tmp_path / "two"
    pair = spawn_pair(*train(pictures, two, 10, changes))
    cli(*train(pictures, one, 10, changes))
    first, second = finish(*pair)
    assert "kNN against the bank" in first.err and "kNN" not in second.err
    assert_same(stored(two), stored(one), 1e-5)
    assert logged_steps(two) == list(range(1, 11))
    assert metrics.read(two)[-1]["bank_knn_top1"] == metrics.read(one)[-1]["bank_knn_top1"]
    for protocol in "knn", "svm":
        command = "eval", two, f"--protocol={protocol}", "--json"
        first, second = finish(*spawn_pair(*command))
        assert first.json == cli(*command).json and not second.out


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


def test_sigterm_to_one_process_stops_both_at_one_step(pictures, tmp_path):
    pair = spawn_pair(*train(pictures, tmp_path, 0, ENDLESS))
    wait_until(lambda: logged_steps(tmp_path), *pair)
    pair[1].terminate()
    outcomes = finish(*pair, status=75)
    step = instdisc_jax.load(tmp_path).step
    assert all(f"Saved step {step} and stopped" in outcome.err for outcome in outcomes)


def test_sigkill_to_one_process_ends_the_other(pictures, tmp_path):
    pair = spawn_pair(*train(pictures, tmp_path, 0, ENDLESS))
    wait_until(lambda: logged_steps(tmp_path), *pair)
    pair[1].kill()
    finish(pair[1], status=-signal.SIGKILL)
    finish(pair[0], status=1)
