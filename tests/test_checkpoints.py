"""Whatever happens to a trainer or its disk, nothing is lost."""

import json
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import (
    ROOT,
    SMOOTH,
    assert_same,
    finish,
    flags,
    logged_steps,
    small,
    spawn,
    stored,
    wait_until,
)

import instdisc_jax
from instdisc_jax.runs import layout

ENDLESS = SMOOTH | {"train.epochs": 100_000, "eval.every_epochs": 0}


def train(pictures, workdir, changes=None):
    return ["train", pictures, f"--workdir={workdir}", *flags(changes)]


@pytest.mark.slow
def test_kills_at_random_moments_change_nothing(cli, pictures, trained, tmp_path):
    workdir, rng = tmp_path / "run", random.Random(0)
    command = train(pictures, workdir, {"checkpoint.every_steps": 1})
    # It never exits, so that a kill that comes late still finds it.
    program = "import signal, sys, instdisc_jax.cli as c; c.main(sys.argv[1:]) or signal.pause()"
    for step in 2, 7, 12:
        process = spawn(*command, program=program)
        wait_until(lambda step=step: step in logged_steps(workdir), process)
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        finish(process, status=-signal.SIGKILL)
    cli(*command)
    assert_same(stored(workdir), stored(trained))
    assert logged_steps(workdir) == list(range(1, 21))
    assert sorted(path.name for path in (workdir / "checkpoints").iterdir()) == ["19", "20"]


@pytest.mark.slow
def test_a_second_trainer_is_refused_and_sigterm_saves(cli, pictures, tmp_path):
    command = train(pictures, tmp_path / "run", ENDLESS)
    process = spawn(*command, fresh=True)
    try:
        wait_until(lambda: logged_steps(tmp_path / "run"), process)
        tunables = psutil.Process(process.pid).environ().get("GLIBC_TUNABLES", "")
        assert tunables.startswith("glibc.") or sys.platform != "linux"
        assert "in use by another trainer" in cli(*command, status=2).err
    finally:
        process.terminate()
    finish(process, status=75)
    assert instdisc_jax.load(tmp_path / "run").step == logged_steps(tmp_path / "run")[-1]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGKILL"])
def test_no_worker_process_outlives_the_trainer(pictures, tmp_path, how):
    changes = ENDLESS | {"data.stored_size": 0, "data.processes": 1}
    process = spawn(*train(pictures, tmp_path, changes), devices=1)
    wait_until(lambda: logged_steps(tmp_path), process)
    trainer = psutil.Process(process.pid)
    children = trainer.children(recursive=True)
    assert children
    for member in [trainer, *children] if how == "Ctrl-C" else [trainer]:
        member.send_signal(signal.SIGINT if how == "Ctrl-C" else signal.SIGKILL)
    finish(process, status=75 if how == "Ctrl-C" else -signal.SIGKILL)

    def alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(alive, children)))


@pytest.mark.slow
def test_a_failed_write_exits_with_the_cause_and_keeps_the_last_checkpoint(cli, pictures, trained):
    cli(*train(pictures, "run", {"train.stop_after_steps": 3, "checkpoint.keep": 1}))
    program = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (512_000, 512_000))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
    command = ROOT / "main.py", *train(pictures, "run", {"checkpoint.keep": 1})
    process = spawn(*command, program=program, fresh=True)
    log = finish(process, status=1)[0].err
    last_line = log.splitlines()[-1]
    assert "Traceback" not in log
    assert "Cannot save a checkpoint" in last_line and "File too large" in last_line
    assert instdisc_jax.load("run").step == 3
    cli(*train(pictures, "run"))
    assert_same(stored("run"), stored(trained))


@pytest.fixture(scope="module")
def twice_saved(pictures, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "twice saved"
    changes = {"train.stop_after_steps": 18, "checkpoint.every_steps": 15}
    instdisc_jax.train(small(changes | {"data.source": pictures}), workdir)
    return workdir


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "emptied"])
def test_a_damaged_checkpoint_is_named_and_kept_and_the_one_before_used(
    cli, pictures, trained, twice_saved, damage
):
    shutil.copytree(twice_saved, "run")
    files = [path for path in Path("run/checkpoints/18").rglob("*") if path.is_file()]
    # Orbax packs arrays in no fixed order, so any one file may hold nothing that `eval` reads.
    for large in [path for path in files if path.stat().st_size > 200_000]:
        content = bytearray(large.read_bytes())
        for place in range(999, len(content), 50_000):
            content[place] ^= 4
        large.write_bytes(content if damage == "flipped bit" else content[:1000])
    for path in files if damage == "emptied" else []:
        path.unlink()

    assert "checkpoints/18 is damaged" in cli("eval", "run", "--step=18", status=1).err
    outcome = cli("eval", "run", "--json")
    assert outcome.json["step"] == 15 and "checkpoints/18 is damaged" in outcome.err
    assert "checkpoints/18 is damaged" in cli(*train(pictures, "run")).err
    assert Path("run/checkpoints/18.damaged").is_dir()
    assert_same(stored("run"), stored(trained))


def test_a_newer_format_is_refused(cli, pictures, trained, tmp_path):
    manifest = shutil.copytree(trained, tmp_path / "run") / "run.json"
    manifest.write_text(json.dumps({"format_version": layout.FORMAT_VERSION + 1}))
    for command in ["eval", "run"], train(pictures, "run"):
        assert "upgrade instdisc_jax" in cli(*command, status=2).err


def test_a_folder_with_other_checkpoints_is_left_alone(cli, pictures, tmp_path):
    (tmp_path / "theirs/checkpoints/5").mkdir(parents=True)
    assert "is no run" in cli(*train(pictures, "theirs"), status=2).err
    assert [path.name for path in (tmp_path / "theirs").rglob("*")] == ["checkpoints", "5"]
