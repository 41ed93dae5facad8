"""Drives the launch scripts against stand-ins for gcloud, Slurm, the installer and the trainer."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from cloud import CREATE, RUN, needs_workers, output_of
from support import wait_until

TPU_SCRIPTS = ["create", "install", "start", "logs", "stop", "delete", "train"]
AWKWARD = [
    "two  words",
    "it's",
    'a "b"',
    "$HOME `id` $(id)",
    "a;b&c|d",
    "*",
    "~",
    "",
    "x\ny\\",
    "é",
]
AWKWARD += ["--help"]

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


@pytest.mark.parametrize("script", [*TPU_SCRIPTS, "slurm", "prepare_imagenet"])
def test_help_needs_no_other_argument(cloud, script):
    output = cloud.run(script, "--help")
    assert output.startswith("Usage:") and "--dry-run" in output and "#" not in output


@pytest.mark.parametrize("script", TPU_SCRIPTS)
def test_dry_run_prints_gcloud_commands_and_calls_none(cloud, script):
    args = {"create": CREATE, "start": ["pod", *RUN], "train": CREATE + RUN}.get(script, ["pod"])
    lines = cloud.run(script, "--dry-run", *args).splitlines()
    assert lines and all(line.startswith("gcloud compute tpus ") for line in lines)
    assert not cloud.records("calls")


def test_dry_run_can_be_pasted_into_a_shell(cloud):
    words = shlex.split(cloud.run("start", "pod", "--dry-run", "--", *AWKWARD))
    (command,) = (word for word in words if word.startswith("--command="))
    assert shlex.split(command)[3:] == AWKWARD


@pytest.mark.parametrize(
    ("script", "args", "named"),
    [
        ("create", ["--accelerator=v4-8"], "NAME"),
        ("create", ["my pod", "--accelerator=v4-8"], "'my pod'"),
        ("create", ["pod", "--accelerator=v9-8"], "--runtime"),
        ("create", ["pod", "--accelerator", "v4-8"], "--accelerator=VALUE"),
        ("create", [*CREATE, "--zone="], "--zone=ZONE"),
        ("delete", ["pod", "--dryrun"], "--dryrun"),
        ("start", ["pod"], "after --"),
        ("logs", ["pod", "--lines=1;id"], "--lines=1;id"),
        ("train", [*CREATE, "--", "--workdir=runs/a"], "gs://"),
        ("train", [*CREATE, "--max-restarts=many", *RUN], "--max-restarts=many"),
        ("slurm", RUN, "sbatch"),
        ("prepare_imagenet", ["--tars=.", "--to=bucket"], "--to=bucket"),
        ("prepare_imagenet", ["--tars=.", "--to=gs://b"], "ILSVRC2012_img_train.tar"),
    ],
)
def test_wrong_input_is_named_before_anything_is_created(cloud, script, args, named):
    assert named in cloud.run(script, *args, status=2)
    assert not cloud.records("calls")


def test_stand_in_refuses_a_flag_of_another_command(cloud):
    line = cloud.run("create", *CREATE, "--dry-run").replace("--runtime-version", "--version")
    assert "--version" in cloud.run(cloud.root / "bin/gcloud", *shlex.split(line)[1:], status=1)


def test_create_waits_for_one_spot_slice_and_says_that_it_is_billed(cloud):
    cloud.write("plan", "waiting waiting active")
    output = cloud.run("create", *CREATE)
    assert cloud.state == "active" and "billed" in output and "delete.sh" in output
    cloud.run("create", *CREATE)
    ((_, flags),) = cloud.calls("create")
    assert "--spot" in flags and flags["--runtime-version"] == "v2-alpha-tpuv5-lite"
    assert (flags["--project"], flags["--zone"]) == ("my-project", "my-zone")


def test_create_explains_a_failed_request_and_replaces_it_next_time(cloud):
    cloud.write("plan", "failed", "active")
    assert "no capacity" in cloud.run("create", *CREATE, status=1)
    cloud.run("create", *CREATE)
    assert cloud.state == "active" and len(cloud.calls("delete")) == 1


def test_delete_does_not_take_a_lost_network_for_a_deleted_slice(cloud):
    cloud.run("create", *CREATE)
    cloud.write("faults", *["list", "delete"] * 10)
    assert "may still be billed" in cloud.run("delete", "pod", "--poll=0", status=1)
    cloud.write("faults", "list", "delete")
    assert "no longer billed" in cloud.run("delete", "pod", "--poll=0")
    assert "nothing was deleted" in cloud.run("delete", "pod")


@needs_workers
def test_arguments_reach_every_worker_unchanged_and_a_finished_slice_is_deleted(cloud):
    cloud.write("endings", "0 0")
    options = ["--on-demand", "--service-account=a@b"]
    output = cloud.run("train", *CREATE, *options, *RUN, *AWKWARD)
    for worker in "01":
        (start,) = cloud.records(f"starts-{worker}")
        assert start["argv"] == [RUN[1], *AWKWARD, "--distributed"]
        assert start["platforms"].startswith("tpu")
    ((_, flags),) = cloud.calls("create")
    assert "--spot" not in flags and flags["--service-account"] == "a@b"
    assert cloud.state == "absent" and "billed whenever" not in output


@needs_workers
@pytest.mark.parametrize(
    "ending",
    ["75 75 vms-preempted", "134 1 active active active preempted"],
    ids=["with-notice", "crash-explained-late"],
)
def test_training_resumes_on_a_new_slice_after_losing_the_old_one(cloud, ending):
    cloud.write("endings", ending, "0 0")
    cloud.run("train", *CREATE, *RUN)
    first, second = cloud.records("starts-1")
    assert first["argv"] == second["argv"]
    assert len(cloud.calls("create")) == 2 and cloud.state == "absent"


def test_restarts_are_bounded_even_when_training_never_starts(cloud):
    cloud.write("plan", "preempted", "active preempted", "preempted")
    cloud.write("faults", "scp")
    assert "used up" in cloud.run("train", *CREATE, "--max-restarts=2", *RUN, status=75)
    assert len(cloud.calls("create")) == 3 and cloud.state == "absent"


@needs_workers
@pytest.mark.parametrize(("ending", "status"), [("0 137", 1), ("0 2", 2)])
def test_a_real_failure_shows_the_log_and_is_not_retried(cloud, ending, status):
    cloud.write("endings", ending)
    output = cloud.run("train", *CREATE, *RUN, status=status)
    assert f"[worker-1] main.py exited with status {ending.split()[1]}" in output
    assert len(cloud.calls("create")) == 1 and cloud.state == "absent"


@needs_workers
def test_a_failed_install_starts_nothing_and_keep_leaves_the_slice(cloud):
    cloud.write("broken-install")
    output = cloud.run("train", *CREATE, "--keep", *RUN, status=1)
    assert "no such package" in output and "billed whenever" in output
    assert not cloud.records("starts-0") and cloud.state == "active"


@needs_workers
def test_started_training_outlives_ssh_and_can_be_followed_and_stopped(cloud):
    assert "billed whenever" in cloud.start_by_hand()
    assert cloud.records("starts-0")[0]["session"] != os.getsid(0)
    assert "training is running" in cloud.run("start", "pod", *RUN, status=1)
    assert "training is running" in cloud.run("install", "pod", status=1)
    assert not (cloud.root / "homes/0/instdisc/code/runs").exists()

    follower = cloud.spawn("logs", "pod", "--worker=1")
    assert follower.stdout.readline() == "[worker-1] hello from 1\n"
    assert cloud.run("stop", "pod").count("exited with status 75") == 2
    assert "worker-0" not in output_of(follower, 0)


@needs_workers
def test_train_watches_a_running_job_through_an_outage_until_it_is_stopped(cloud):
    cloud.start_by_hand()
    cloud.write("faults", "ssh")
    assert "left as it is" in cloud.run("train", *CREATE, *RUN, status=1)

    watcher = cloud.spawn("train", *CREATE, *RUN)
    try:
        assert "already running" in watcher.stdout.readline()
        cloud.write("faults", "list", "ssh")
        wait_until(lambda: not (cloud.root / "faults").read_text())
        cloud.run("stop", "pod")
    finally:
        output = output_of(watcher, 75)
    assert output.count("Cannot reach") == 2 and "Stopped on request" in output
    assert len(cloud.records("starts-0")) == len(cloud.calls("create")) == 1


@pytest.mark.parametrize(
    ("status", "restarts", "requeued"),
    [(0, 0, False), (75, 2, True), (75, 3, False), (1, 0, False), (2, 0, False)],
)
def test_slurm_requeues_only_a_saved_job_with_restarts_left(cloud, status, restarts, requeued):
    spooled = Path(shutil.copy(cloud.checkout / "launch/slurm.sh", cloud.root / "slurm_script"))
    env = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(restarts), "TRAINER_STATUS": str(status)}
    cloud.run(spooled, "--max-restarts=3", "--", *AWKWARD, status=status, **env)
    _, python, main, *args = cloud.arguments_of("srun")
    assert python == "python" and Path(main).samefile(cloud.checkout / "main.py")
    assert args == [*AWKWARD, "--distributed"]
    assert cloud.arguments_of("scontrol") == (["requeue", "7"] if requeued else None)


def test_imagenet_is_converted_only_if_the_bucket_exists_and_then_uploaded(cloud):
    tars = cloud.checkout
    for split in ("train", "val"):
        (tars / f"ILSVRC2012_img_{split}.tar").touch()
    args = [f"--tars={tars}", "--to=gs://bucket/tfds/"]
    assert len(cloud.run("prepare_imagenet", *args, "--dry-run").splitlines()) == 3
    assert not cloud.records("calls")

    cloud.write("faults", "describe")
    cloud.run("prepare_imagenet", *args, status=1)
    assert cloud.arguments_of("python") is None

    cloud.run("prepare_imagenet", *args)
    assert cloud.arguments_of("python")[1:] == [str(tars), f"{tars}/tfds"]
    ((paths, _),) = cloud.calls("rsync")
    assert paths == [f"{tars}/tfds/imagenet2012", "gs://bucket/tfds/imagenet2012"]
