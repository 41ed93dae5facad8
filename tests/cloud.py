"""A scratch checkout whose launch scripts meet stand-ins for gcloud, Slurm and the installer."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import wait_until

TESTS = Path(__file__).parent
CREATE = ["pod", "--accelerator=v5litepod-16", "--poll=0"]
RUN = ["--", "--workdir=gs://bucket/run"]

needs_workers = pytest.mark.skipif(
    not (shutil.which("flock") and shutil.which("setsid")), reason="workers run Linux"
)

PYTHON = f"{shlex.quote(sys.executable)} -I -S"
RECORD = 'printf "%s\\0" "$@" >"$FAKE_CLOUD/$(basename "$0")"'
PROGRAMS = {
    "gcloud": f'exec {PYTHON} {shlex.quote(str(TESTS / "fake_gcloud.py"))} "$@"',
    # On a worker, pip installs uv, and uv makes the environment.
    "python3": 'mkdir -p uv/bin && cp "$FAKE_CLOUD/bin/uv" uv/bin',
    "uv": """case $1 in
        venv) mkdir -p venv/bin && cp "$FAKE_CLOUD/bin/worker-python" venv/bin/python ;;
        pip) [ ! -e "$FAKE_CLOUD/broken-install" ] || { echo no such package >&2; exit 1; } ;;
    esac""",
    "worker-python": f'exec {PYTHON} -u "$@"',
    "python": RECORD,
    "srun": f'{RECORD}; exit "$TRAINER_STATUS"',
    "scontrol": RECORD,
}


class Cloud:
    """A scratch checkout, and a PATH on which the stand-ins come first."""

    def __init__(self, root):
        self.root = root
        self.checkout = root / "my checkout's folder"
        shutil.copytree(TESTS.parent / "launch", self.checkout / "launch")
        shutil.copy(TESTS / "fake_trainer.py", self.checkout / "main.py")
        for folder in ("configs", "instdisc_jax", "runs"):
            (self.checkout / folder).mkdir()
        (root / "bin").mkdir()
        for name, body in PROGRAMS.items():
            (root / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (root / "bin" / name).chmod(0o755)
        self.env = {
            "PATH": f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(root),
            "TMPDIR": str(root),
            "FAKE_CLOUD": str(root),
            "CLOUDSDK_CORE_PROJECT": "my-project",
            "CLOUDSDK_COMPUTE_ZONE": "my-zone",
        }

    def spawn(self, script, *args, **env):
        path = script if isinstance(script, Path) else self.checkout / "launch" / f"{script}.sh"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        return subprocess.Popen([path, *args], cwd=self.checkout, env=self.env | env, **pipes)

    def run(self, script, *args, status=0, **env):
        return output_of(self.spawn(script, *args, **env), status)

    def write(self, name, *lines):
        (self.root / name).write_text("\n".join(lines))

    def records(self, name):
        path = self.root / name
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def calls(self, verb):
        return [call[1:] for call in self.records("calls") if call[0].endswith(verb)]

    def arguments_of(self, program):
        path = self.root / program
        return path.read_text("utf-8").split("\0")[:-1] if path.exists() else None

    @property
    def state(self):
        return (self.root / "states").read_text().split()[0]

    def wait_for_trainers(self):
        wait_until(lambda: self.records("starts-0") and self.records("starts-1"))

    def start_by_hand(self):
        self.write("endings", "wait wait")
        self.run("create", *CREATE)
        self.run("install", "pod")
        output = self.run("start", "pod", *RUN)
        self.wait_for_trainers()
        return output


def output_of(process, status):
    try:
        output, _ = process.communicate()
    finally:
        process.kill()
    assert process.returncode == status, output
    return output
