"""Signals at every stage, and what else a command meets in its process."""

import errno
import logging
import os
import pty
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same, finish, flags, scene, spawn, stored, write

import instdisc_jax
from instdisc_jax import devices
from instdisc_jax.cli import process
from instdisc_jax.cli import training as commands
from instdisc_jax.data import paths
from instdisc_jax.data.feed import Feed
from instdisc_jax.evaluate import readout
from instdisc_jax.evaluate.monitor import Monitor
from instdisc_jax.runs import checkpoint, layout, metrics
from instdisc_jax.training import memory, recipe, resuming, signals

CHANGES = {"model.readout": True, "eval.every_epochs": 2, "checkpoint.keep": 1}
CODES = "\x1b[2J\x9b\u202e"


def train(pictures, workdir="run"):
    return ["train", str(pictures), f"--workdir={workdir}", *flags(CHANGES)]


def outcome(workdir):
    accuracies = {x["step"]: x.get("bank_knn_top1", 0) for x in metrics.read(Path(workdir))}
    names = dict.fromkeys(os.listdir(Path(workdir, "checkpoints")), 0)
    return stored(workdir), instdisc_jax.load(workdir).stats["readout"], accuracies, names


@pytest.fixture(scope="module")
def unstopped(tmp_path_factory, pictures):
    workdir = tmp_path_factory.mktemp("runs") / "unstopped"
    assert instdisc_jax.cli.main(train(pictures, workdir)) == 0
    return outcome(workdir)


def before_call(monkeypatch, owner, name, action, call=1):
    function, calls = getattr(owner, name), []

    def patched(*arguments, **options):
        calls.append(None)
        if len(calls) == call:
            action()
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, patched)


@pytest.fixture
def foreground():
    """Tests that are started under nohup would ignore SIGHUP."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


def test_signals_at_every_stage_change_nothing(cli, pictures, unstopped, monkeypatch, foreground):
    stages = [
        (Feed, "next", 1, signal.SIGTERM, None),  # Before the first step.
        (Feed, "next", 3, signal.SIGHUP, 3),
        (Monitor, "_knn", 1, signal.SIGINT, 10),
        (checkpoint.Saver, "write", 1, signal.SIGTERM, 20),
        (Monitor, "_knn", 1, signal.SIGHUP, 20),
        (readout, "_fit", 1, signal.SIGINT, 20),
        (checkpoint.Saver, "write", 1, signal.SIGTERM, 20),  # With the read-out.
    ]
    for number, (owner, name, call, sent, step) in enumerate(stages):
        with monkeypatch.context() as patch:
            before_call(patch, owner, name, lambda sent=sent: signal.raise_signal(sent), call)
            log = cli(*train(pictures), status=75).err
        assert log.splitlines()[-1].startswith(f"Saved step {step} " if step else "Stopped")
        assert checkpoint.steps(paths.locate("run")) == ([step] if step else [])
        assert "finished" not in log or number == len(stages) - 1
        if step == 10:
            assert "kNN against" not in log
    assert "Resuming" not in cli(*train(pictures)).err
    assert_same(outcome("run"), unstopped)


def test_a_kill_in_the_readout_loses_no_step_and_passes_for_no_finished_run(
    cli, pictures, unstopped, monkeypatch
):
    with monkeypatch.context() as patch:  # The copy is what a kill at this moment would leave.
        before_call(patch, readout, "_fit", lambda: shutil.copytree("first", "run"))
        cli(*train(pictures, "first"))
    assert "has not fitted its read-out" in cli("eval", "run", status=2).err
    assert cli("eval", "run", "--step=20", "--json").json["step"] == 20
    shutil.copytree("run/checkpoints/20.unfitted", "first/checkpoints/20.unfitted")
    assert "readout" in instdisc_jax.load("first").stats  # Killed before that one was deleted.
    assert "Resuming" not in cli(*train(pictures)).err
    assert_same(outcome("run"), unstopped)


def test_nohup_is_respected_and_threads_leave_signals_alone():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with signals.interrupting(), signals.deferred():
            signal.raise_signal(signal.SIGHUP)
            assert not devices.stop.requested
    finally:
        signal.signal(signal.SIGHUP, before)
    found = []
    thread = threading.Thread(target=lambda: found.append(signals.stopping_signals()))
    thread.start()
    thread.join()
    assert found == [[]]


def test_a_system_without_sighup_stops_on_the_others(monkeypatch):
    monkeypatch.delattr(signal, "SIGHUP")
    assert signals.stopping_signals() == [signal.SIGINT, signal.SIGTERM]


def test_a_signal_ends_a_process_that_is_busy_outside_python(foreground):
    program = """
import ctypes, os, signal, threading
from instdisc_jax.cli import process
process._GRACE_SECONDS = 0.1
process.Interrupter()
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
libc.pthread_mutex_init(mutex, None), libc.pthread_mutex_lock(mutex)
try:
    os.kill(os.getpid(), signal.SIGHUP)
except KeyboardInterrupt:
    os.kill(os.getpid(), signal.SIGHUP)  # The second raises nothing.
    libc.pthread_mutex_lock(mutex)  # It never returns.
"""
    assert "Stopped" in finish(spawn(program=program, fresh=True), status=75)[0].err


def test_a_closed_terminal_does_not_change_the_exit_status():
    program = """
import sys
from instdisc_jax import cli
def main(_):
    print("ready", end="", flush=True)
    sys.stdin.read()
    print("late", end="")
    return cli._fail("Stopped", 75)
cli.main = main
cli.run()
"""
    terminal, line = pty.openpty()
    streams = {"stdin": subprocess.PIPE, "stdout": line, "stderr": line}
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen([sys.executable, "-c", program], env=buffered, **streams) as child:
        os.close(line)
        os.read(terminal, 1)
        os.close(terminal)
    assert child.returncode == 75


def test_a_stored_run_is_locked_before_it_is_read(cli, pictures, trained, monkeypatch):
    path = paths.locate(shutil.copytree(trained, "run"))
    held, done = threading.Barrier(2), threading.Barrier(2)

    def other_trainer():
        with layout.claim(path):
            held.wait()
            done.wait()

    threading.Thread(target=other_trainer).start()
    held.wait()
    try:
        monkeypatch.delattr(resuming, "stored_run")
        assert "in use by another trainer" in cli(*train(pictures), status=2).err
    finally:
        done.wait()


def test_a_run_that_appears_while_a_new_one_is_planned_is_left_alone(
    cli, pictures, trained, monkeypatch
):
    before_call(monkeypatch, recipe, "state_shapes", lambda: shutil.copytree(trained, "run"))
    assert "in use by another trainer" in cli(*train(pictures), status=2).err
    assert Path("run/run.json").read_bytes() == (trained / "run.json").read_bytes()


def test_a_full_disk_is_named(cli, trained, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        message = cli("outliers", trained, "--out=odd.csv", status=1).err
    assert f"{tmp_path}/odd.csv: No space left on device." in message
    write(tmp_path / "photos/0.png", scene(0, 61, 47))  # No other test has embedded it.
    with monkeypatch.context() as patch:
        patch.setattr(np, "save", full)
        message = cli("outliers", trained, "--gallery=photos", status=1).err
    assert f"Cannot store the embeddings in {trained}" in message
    assert f"{tempfile.gettempdir()}: No space left on device." in message
    monkeypatch.setattr(sys, "stdout", type("Full", (), {"write": full})())
    assert "standard output: No space left" in cli("outliers", trained, status=1).err


def test_no_escape_code_reaches_the_terminal(cli, trained, tmp_path, monkeypatch):
    for n in range(3):
        write(tmp_path / f"photos/{n}.png", scene(n))
    (tmp_path / f"photos/{CODES}.png").touch()
    texts = [cli("outliers", trained, "--gallery=photos").err]
    texts.append(cli("train", f"missing{CODES}", status=2).err)
    texts.append(str(instdisc_jax.InputError(CODES)))
    monkeypatch.setattr(commands, "_train", lambda _: print(CODES))
    texts.append(cli("train").out)
    assert all(r"\x1b[2J\x9b\u202e" in text for text in texts)


def test_the_librarys_log_has_no_escape_codes_either(capsys, monkeypatch):
    log = logging.getLogger("instdisc_jax")
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(log, "handlers", log.handlers[:1])
    log.getChild("data").warning("Cannot read %s.", "\x1b.png")
    assert capsys.readouterr().err == "Cannot read \\x1b.png.\n"


@pytest.mark.parametrize(
    ("started", "seen", "restarts"),
    [
        ("-u main.py train", "main.py train", True),
        ("bin/instdisc train", "bin/instdisc train", True),
        ("- train", "- train", False),
        ("theirs/main.py train", "theirs/main.py train", False),
        ("-m ipykernel_launcher -f kernel.json", "main.py train", False),
        ("-m pdb main.py train", "main.py train", False),
    ],
)
def test_only_the_command_itself_restarts(monkeypatch, started, seen, restarts):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "orig_argv", ["python", *started.split()])
    monkeypatch.setattr(sys, "argv", seen.split())
    assert process.is_the_command() == restarts


def test_a_script_on_standard_input_is_not_lost():
    environment = {k: x for k, x in os.environ.items() if k != "GLIBC_TUNABLES"}
    command, script = [sys.executable, "-", "--help"], (ROOT / "main.py").read_bytes()
    assert b"duplicates" in subprocess.check_output(command, input=script, env=environment)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 2**20}),
        ("0::/job/step", {"job/memory.max": 2**20, "job/step/memory.max": "max"}),
        ("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": 2**20}),
    ],
)
def test_a_containers_memory_limit_is_seen(tmp_path, monkeypatch, membership, files):
    for name, content in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    machine = recipe.this_machine()
    assert machine.memory * machine.devices == 2**20
