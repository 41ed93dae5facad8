"""Sends a signal at each stage of `train`, and times how long the command takes to exit.

One run goes through all the stages, since each start resumes it. The three signals take turns, so
three rounds try each at every stage. SOURCE is a folder with labels and a split to evaluate on.
"""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.measuring import MAIN, flags, parser, processor, seconds, sized
from instdisc_jax.data import paths
from instdisc_jax.runs import checkpoint, metrics

SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
SETTINGS = {"train.epochs": 2, "eval.every_epochs": 1, "log.every_steps": 1, "model.readout": True}


class Stage(NamedTuple):
    name: str
    after: str  # Words of the line in the log that comes just before it.
    pause: float  # CPU seconds from that line to the signal, so that load does not move it.


STAGES = (
    Stage("Importing JAX", "", 1),
    Stage("Planning", "Pictures by split", 0.1),
    Stage("Compiling the step", "Training ", 3),
    Stage("Taking steps", "Compiled and took", 0.5),
    Stage("Evaluating, between steps", "The bank's rows", 0.2),
    Stage("Saving the last step", " 0 s left", 0),
    Stage("Evaluating the last step", "The bank's rows", 0.2),
    Stage("Fitting the read-out", "kNN against the bank", 1),
    Stage("Embedding the pictures", "has finished", 1),
)


def _last_logged(run: Path) -> int:
    return max((record["step"] for record in metrics.read(paths.locate(run))), default=0)


def _let_work(pid: int, cpu_seconds: float) -> None:
    process = psutil.Process(pid)
    until = process.cpu_times().user + cpu_seconds
    while process.cpu_times().user < until:
        assert process.status() != psutil.STATUS_ZOMBIE, "it ended by itself"
        time.sleep(0.02)


def interrupt(command: list[str], run: Path, stage: Stage, sent: signal.Signals) -> str:
    """Returns a row of the table, having checked the exit status and the step that was saved."""
    cache = {"JAX_COMPILATION_CACHE_DIR": str(run.with_name("compiled"))}  # Empty at first.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | cache) as p:
        try:
            assert p.stderr
            assert not stage.after or any(stage.after in line for line in p.stderr), "it ended"
            _let_work(p.pid, stage.pause)
            taken = _last_logged(run)
            p.send_signal(sent)
            took = seconds(p.communicate)
        finally:
            p.kill()
    saved = max(checkpoint.steps(paths.locate(run)), default=0)
    assert p.returncode == 75, f"{stage.name}: it exited {p.returncode}"
    assert taken <= saved == _last_logged(run), f"{stage.name}: steps were lost"
    return f"| {stage.name} | {sent.name} | {took:.1f} | {saved} |"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("source", metavar="SOURCE")
    options.add_argument("--rounds", type=int, default=sized(3, 1))
    given, more = options.parse_known_args()  # The rest goes to `train`.
    print(f"{processor()}\n| Stage | Signal | Seconds to exit 75 | Step saved |")
    for first in range(given.rounds):
        with tempfile.TemporaryDirectory() as root:
            run = Path(root, "run")
            command = [*MAIN, "train", given.source, f"--workdir={run}", *flags(SETTINGS), *more]
            for turn, stage in enumerate(sized(STAGES, STAGES[:1]), first):
                print(interrupt(command, run, stage, SIGNALS[turn % 3]), flush=True)


if __name__ == "__main__":
    main()
