"""benchmarks/gpu.sh, with a stand-in for Python."""

import os
import subprocess

import pytest
from support import ROOT

# Its first training never ends, and exits as ours does on SIGTERM. So that no test depends on the
# clock, it notes what `timeout` was given, and rings its alarm as soon as that sleeps.
PYTHON = """#!/bin/sh
echo "$*" >> calls
if [ "$2" = train ] && [ -e slow ]; then
  rm slow; trap 'exit 75' TERM; cat /proc/$PPID/cmdline > timer
  until grep -q '^State:.S' /proc/$PPID/status; do :; done
  kill -ALRM $PPID
  while :; do sleep 0.1; done
fi
[ -e broken ] && exit 1
echo figure
"""


@pytest.fixture
def script(tmp_path, pictures):
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)

    def run(*arguments, status=0):
        command = [ROOT / "benchmarks/gpu.sh", *arguments, pictures, pictures / "val"]
        env = os.environ | {"PYTHON": "./python", "PIECE_SECONDS": "5000"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


def test_a_piece_is_stopped_in_time_goes_on_and_is_recorded_once(script, tmp_path):
    (tmp_path / "slow").touch()
    assert "cifar10 is unfinished" in script("--only=rows,cifar10", status=75)
    assert 4000 < int((tmp_path / "timer").read_text().split("\0")[2]) <= 5000
    for _ in range(2):
        script("--only=rows,cifar10")
    results = (tmp_path / "runs/gpu/results.txt").read_text()
    assert results.count("rows: figure") == results.count("cifar10: done") == 1
    assert "each compiling: 2" in results
    assert (tmp_path / "calls").read_text().count(" train ") == 2


def test_the_demo_the_step_and_the_fast_preset_come_first(script, tmp_path):
    script()
    calls = [
        x for x in (tmp_path / "calls").read_text().splitlines() if " train " in x or x[:2] == "-m"
    ]
    assert "train demo" in calls[0] and "--config=cifar10_fast" in calls[2]
    assert calls[1] == "-m benchmarks.step imagenet --batch=256"


def test_a_piece_that_fails_is_not_recorded(script, tmp_path):
    (tmp_path / "broken").touch()
    script(status=1)
    assert not (tmp_path / "runs/gpu/results.txt").exists()
    assert "no piece resnet5;" in script("--only=resnet5", status=2)


def test_a_rehearsal_takes_every_piece_on_a_few_files(script, tmp_path):
    script("--rehearse")
    assert (tmp_path / "runs/rehearsal/results.txt").read_text().count(": done") == 12
    assert len(list((tmp_path / "runs/rehearsal/data/cifar").rglob("*.png"))) == 12
    assert not (tmp_path / "runs/gpu").exists()
