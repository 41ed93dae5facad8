"""Real trainers, with their data and their run in a storage emulator."""

import json
import os
import shlex
import shutil
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from cloud import CREATE, needs_workers, output_of
from prepared import prepare
from support import (
    ROOT,
    SEARCH_PATH,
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
from instdisc_jax.data.sources import open_source

pytestmark = pytest.mark.slow

RUN = "gs://bucket/run"
# Three epochs, of five steps.
SETTINGS = {"train.epochs": 3, "checkpoint.every_steps": 3, "eval.every_epochs": 0}


def train(changes=None, workdir=RUN):
    changes = SETTINGS | {"data.tfds_dir": "gs://bucket/tfds"} | (changes or {})
    return ["train", "tfds:tints", f"--workdir={workdir}", *flags(changes)]


def upload(bucket, pictures, tmp_path, form="tfrecord"):
    prepare(tmp_path / "tfds", open_source(pictures), form)
    bucket.upload(tmp_path / "tfds", "tfds")


def fetched(bucket, tmp_path):
    shutil.rmtree(tmp_path / "copy", ignore_errors=True)
    return bucket.download("run", tmp_path / "copy")


def writes(request, name):
    return request.startswith("POST") and name in request


def hold_save(bucket, step):
    """That step's checkpoint gets its arrays but never its mark."""
    bucket.faults.clear()
    bucket.fault = lambda request: "hang" if writes(request, f"/{step}/commit_success") else None


def kill_while_saving(bucket, step, start):
    hold_save(bucket, step)
    processes = start()
    wait_until(lambda: bucket.faults["hang"], *processes)
    for process in processes:
        process.kill()
    for process in processes:
        process.communicate()
    bucket.fault = lambda request: None
    assert bucket.steps("run")[-1] == step - 3 and bucket.names(f"run/checkpoints/{step}/")


def test_a_run_survives_kills_and_changes_of_hosts_and_every_command_reads_it(
    cli, bucket, pictures, tmp_path
):
    upload(bucket, pictures, tmp_path, "array_record")
    env, command = bucket.environment, train({"checkpoint.keep": 9})
    kill_while_saving(bucket, 6, lambda: spawn_pair(*command, env=env))
    kill_while_saving(bucket, 9, lambda: [spawn(*command, env=env)])
    outcome, _ = finish(*spawn_pair(*command, env=env))
    assert "Resuming at step 6" in outcome.err and bucket.steps("run") == [3, 6, 9, 12, 15]
    copy = fetched(bucket, tmp_path)
    first, last = instdisc_jax.load(copy, 3), instdisc_jax.load(copy)
    assert last.bank.shape == (43, 32) and (last.bank != first.bank).any(axis=1).all()
    assert logged_steps(copy) == list(range(1, 16)) and list(copy.glob("tensorboard/events*"))

    program = f"""
import instdisc_jax, numpy
from instdisc_jax.cli import main
assert not main(["eval", "{RUN}", "--json"])
assert not main(["embed", "{RUN}", "tfds:tints", "--out=gs://bucket/out/all.npz"])
assert not main(["export", "{RUN}", "--format=onnx", "--out=gs://bucket/out/model.onnx"])
assert main(["eval", "{RUN}-mistyped"]) == main(["train", "gs://bucket/out"]) == 2
assert main(["train", "synthetic:9", "--workdir=gs://no-bucket/run"]) == 2
numpy.save({str(tmp_path / "bank.npy")!r}, instdisc_jax.load("{RUN}").bank)
"""
    (outcome,) = finish(spawn(program=program, env=env))
    evaluated = json.loads(outcome.out.splitlines()[0])  # The export's program follows.
    assert evaluated["top1"] == cli("eval", copy, f"--data={pictures}", "--json").json["top1"]
    assert "its bucket does not exist" in outcome.err
    np.testing.assert_array_equal(np.load(tmp_path / "bank.npy"), last.bank)
    out = bucket.download("out", tmp_path / "out")
    cli("embed", copy, pictures, "--out=local.npz")
    assert_same(np.load(out / "all.npz")["embeddings"], np.load("local.npz")["embeddings"], 1e-6)
    assert (out / "model.onnx").stat().st_size > 100_000 and bucket.names("run/evaluations/")


def test_two_hosts_end_bit_identical_through_a_kill_a_busy_bucket_and_an_outage(
    bucket, pictures, tmp_path
):
    upload(bucket, pictures, tmp_path)
    env, changes = bucket.environment, SMOOTH | {"train.epochs": 2, "checkpoint.keep": 1}
    kill_while_saving(bucket, 6, lambda: spawn_pair(*train(changes), env=env))
    busy, began = bucket.busy(every=20), []

    def fault(request):
        if not began and writes(request, "/9/ocdbt"):
            began.append(time.monotonic())
        if not began:
            return busy()
        # No refusal follows the outage, since it could meet the last of gcsfs's tries.
        return "drop" if time.monotonic() - began[0] < 30 else None

    bucket.fault = fault
    pair = spawn_pair(*train(changes), env=env)
    wait_until(lambda: began, *pair)
    local = changes | {"data.tfds_dir": tmp_path / "tfds"}
    finish(*spawn_pair(*train(local, tmp_path / "undisturbed")))
    assert instdisc_jax.load(fetched(bucket, tmp_path), bucket.steps("run")[-1]).step >= 6
    finish(*pair)
    assert all(bucket.faults[kind] for kind in (429, 503, "drop"))
    assert bucket.steps("run") == [10]
    assert_same(stored(fetched(bucket, tmp_path)), stored(tmp_path / "undisturbed"))


def test_a_second_start_reads_no_shard_for_its_index_even_with_tensorflow_installed(
    bucket, pictures, tmp_path
):
    for form in "tfrecord", "array_record":
        bucket.upload(prepare(tmp_path / form, open_source(pictures), form), form)
    (tmp_path / "site/tensorflow").mkdir(parents=True)
    (tmp_path / "site/tensorflow/__init__.py").write_text("raise ImportError('only a stand-in')")
    program = f"""
import sys
sys.path.append({str(tmp_path / "site")!r})
from instdisc_jax.data import paths, record_index
from instdisc_jax.data.sources import open_source
assert paths.children(paths.locate("gs://bucket/new-run")) == []
for start in "first", "second":
    record_index._mapped.cache_clear()
    splits = [open_source(f"gs://bucket/{{x}}").train for x in ("tfrecord", "array_record")]
    paths.write_atomic(f"gs://bucket/{{start}}", b"")
    for split in splits:
        assert split.labels().tolist() == {open_source(pictures).train.labels().tolist()}
splits[0].read(5)
"""
    requests = []
    bucket.fault = requests.append
    finish(spawn(program=program, env=bucket.environment | {"XDG_CACHE_HOME": str(tmp_path)}))
    second = max(n for n, request in enumerate(requests) if writes(request, "second"))
    downloads = [n for n, x in enumerate(requests) if "-of-00002" in x and "alt=media" in x]
    assert sum(n > second for n in downloads) == 1 and len(downloads) > 4


def test_a_log_that_hangs_holds_nothing_up_and_a_second_trainer_takes_over(bucket):
    bucket.fault = lambda request: "hang" if writes(request, "events") else None
    endless = {"train.epochs": 100_000, "eval.every_epochs": 0, "checkpoint.every_steps": 20}
    command = "synthetic:43", f"--workdir={RUN}", *flags(SMOOTH | endless)
    process = spawn(*command, devices=1, env=bucket.environment)
    wait_until(lambda: bucket.faults["hang"] and max(bucket.steps("run"), default=0) > 40, process)
    bucket.write("run/owner", b"another")
    assert "Another trainer has taken over" in finish(process, status=1)[0].err


def test_a_bucket_that_stays_away_is_named_and_no_checkpoint_is_taken_for_damaged(
    bucket, pictures, trained, tmp_path
):
    copy = shutil.copytree(trained, tmp_path / "run")
    bucket.upload(copy, "run")
    refused = iter(["_METADATA", "run.json"])
    part = next(refused)

    def fault(request):  # Unlike 503, 401 is not retried for a minute.
        nonlocal part
        part = next(refused) if "next" in request and part != "run.json" else part
        return 401 if part in request else None

    bucket.fault = fault
    program = f"""
from instdisc_jax.cli import main
command = {["train", str(pictures), f"--workdir={RUN}", *flags()]!r}
assert main(command) == 1
main(["eval", "gs://bucket/next"])
assert main(command) == 1
"""
    log = finish(spawn(program=program, env=bucket.environment))[0].err
    assert "Cannot reach the checkpoint" in log and "The bucket does not answer" in log
    assert "Traceback" not in log and "damaged" not in log and bucket.steps("run") == [20]


@needs_workers
def test_the_launch_script_sees_a_real_run_through_a_preemption(cloud, bucket, pictures, tmp_path):
    upload(bucket, pictures, tmp_path)
    for name in "main.py", "instdisc_jax", "configs":
        shutil.rmtree(cloud.checkout / name, ignore_errors=True)
        (shutil.copy if name == "main.py" else shutil.copytree)(ROOT / name, cloud.checkout / name)
    # What JAX would learn from a TPU's metadata server.
    hosts = f"--coordinator={free_address()} --num_processes=2 --process_id=${{HOME##*/}}"
    python = f"JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=2 exec {shlex.quote(sys.executable)}"
    (cloud.root / "bin/worker-python").write_text(f'#!/bin/sh\n{python} "$@" {hosts}\n')
    cloud.env = os.environ | SEARCH_PATH | cloud.env | bucket.environment
    changes = SMOOTH | {"train.epochs": 8, "checkpoint.every_steps": 8}
    # The first checkpoint cannot be finished, and so neither can the run, until the signal is sent.
    signalled = threading.Event()
    bucket.fault = lambda request: signalled if writes(request, "/8/commit_success") else None
    script = cloud.spawn("train", *CREATE, "--poll=1", "--", *train(changes))
    wait_until(lambda: bucket.faults[signalled], script)
    workers = [psutil.Process(int(x.read_text())) for x in cloud.root.glob("homes/*/instdisc/pid")]
    workers[1].terminate()
    signalled.set()
    wait_until(lambda: len(list(cloud.root.glob("homes/*/instdisc/status"))) == 2, script)
    cloud.write("states", "preempted")
    output = output_of(script, 0)
    assert "restart 1 of" in output and "Finished" in output
    assert len(cloud.calls("create")) == 2 and cloud.state == "absent"
    logs = [x.read_text() for x in sorted(cloud.root.glob("deleted-*/*/instdisc/train.log"))]
    assert sum("and stopped" in x for x in logs) == 2 and any("Resuming" in x for x in logs)
    assert logged_steps(fetched(bucket, tmp_path)) == list(range(1, 41))
    assert instdisc_jax.load(tmp_path / "copy").step == 40
