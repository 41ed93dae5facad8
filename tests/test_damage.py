"""A run whose files are damaged, whose pictures have moved, or whose disk has no locks."""

import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

import pytest
from support import SMOOTH, flags, logged_steps, scene, spawn, write

import instdisc_jax
from instdisc_jax.cli import main
from instdisc_jax.duplicates import groups as duplicates
from instdisc_jax.report import evidence
from instdisc_jax.runs import metrics


def train(pictures, changes=None):
    return ["train", str(pictures), "--workdir=run", *flags(changes)]


@pytest.mark.slow
def test_with_any_file_emptied_cut_or_deleted_a_command_works_or_names_it(
    cli, pictures, capsys, monkeypatch
):
    nothing = evidence.Evidence(0, 0, 0, None, {}, 0, {}, 0)
    monkeypatch.setattr(evidence, "gather", lambda *_: (nothing, {}))  # It reads no file.
    monkeypatch.setattr(duplicates, "groups", lambda *_: [])
    training = train(pictures, SMOOTH)
    cli(*training)  # Other tests add files to `trained`, and each would be damaged in turn.
    whole = Path("run")
    (whole / "unreadable.json").write_text('{"long gone.png": "it is empty"}')
    reading = [["eval", "run", "--bank", "--json"], ["search", "run", "val/red/45.png", "--json"]]
    # These read nothing of a checkpoint that the others do not.
    others = [
        ["report", "run"],
        ["duplicates", "run"],
        ["embed", "run", "synthetic:1", "--out=x.npz"],
    ]
    others += [["export", "run", "--format=onnx", "--out=x.onnx"]]
    right = [cli(*command, "--trust-code").out for command in reading]
    shutil.rmtree(whole / "evaluations")
    whole = whole.rename("whole")
    files = sorted(x.relative_to(whole) for x in whole.rglob("*") if x.is_file())
    assert len(files) > 12
    for file in files:
        in_checkpoint, content = file.parts[0] == "checkpoints", (whole / file).read_bytes()
        for remains in b"", content[: len(content) // 2], None:
            path = Path(shutil.copytree(whole, "run"), file)
            path.unlink() if remains is None else path.write_bytes(remains)
            commands = reading[:1] if in_checkpoint else [*reading[::-1], *others]
            for command in [*commands, training]:
                status, (out, err) = main([*command, "--trust-code"]), capsys.readouterr()
                assert "Traceback" not in err, (file, command, err)
                if status:
                    assert ("checkpoints/20" if in_checkpoint else file.name) in err, (file, err)
                elif command in reading:
                    assert out == right[reading.index(command)], file
            shutil.rmtree("run")


@pytest.mark.parametrize("key", ["config", "num_instances", "fingerprint", "config.data.mean"])
def test_a_key_that_run_json_lacks_is_named(cli, trained, key):
    path = Path(shutil.copytree(trained, "run"), "run.json")
    content = part = json.loads(path.read_text())
    *above, last = key.split(".")
    for name in above:
        part = part[name]
    del part[last]
    path.write_text(json.dumps(content))
    message = cli("eval", "run", status=2).err
    assert "run.json" in message and f"has no {key.removeprefix('config.')}" in message


def test_ids_of_another_run_are_refused(cli, trained):
    Path(shutil.copytree(trained, "run"), "ids.json").write_text('["a.png"]')
    assert "ids.json" in cli("eval", "run", "--bank", status=2).err


def test_a_folder_may_move_and_change_and_then_be_unmounted(cli, pictures):
    cli(*train(shutil.copytree(pictures, "old"), {"train.stop_after_steps": 3}))
    folder = Path("old").rename("new")
    write(folder / "train/red/extra.png", scene(0))
    (folder / "train/red/3.png").unlink()
    log = cli(*train(folder)).err
    assert "Resuming at step 3" in log and "1 pictures were added" in log
    found = cli("search", "run", "val/red/45.png", "--json").json
    shutil.rmtree(folder)
    folder.mkdir()
    assert cli("search", "run", "val/red/45.png", "--json").json == found


def test_no_failure_of_the_log_stops_a_run(cli, pictures):
    cli(*train(pictures, {"train.stop_after_steps": 3}))
    shutil.rmtree("run/tensorboard")
    Path("run/tensorboard").touch()
    Path("run/metrics.jsonl").unlink()
    Path("run/metrics.jsonl").mkdir()
    log = cli(*train(pictures, {"log.profile_step": 5})).err
    assert log.count("Training goes on") == 3 and instdisc_jax.load("run").step == 20


@pytest.mark.slow
def test_training_goes_on_when_nobody_reads_its_messages(pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process = spawn(*train(pictures))
    process.stderr.close()
    assert process.wait() == 0 and logged_steps("run")[-1:] == [20]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_trainer_stops_once_another_has_claimed_its_run(
    cli, pictures, monkeypatch, code
):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    def write_and_lose(self, step, values, write=metrics.Writer.write):
        write(self, step, values)
        if step == 5:
            Path("run/owner").write_text("another")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(metrics.Writer, "write", write_and_lose)
    assert "has taken over" in cli(*train(pictures, {"checkpoint.every_steps": 3}), status=1).err
    assert instdisc_jax.load("run").step == 3
