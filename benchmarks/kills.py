"""Kills training at random moments, and compares its end with an undisturbed run's.

Then kills one of two hosts, and times how long the other takes to exit.
"""

import contextlib
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax

from benchmarks.measuring import MAIN, flags, parser, seconds, sized
from instdisc_jax.data import paths
from instdisc_jax.runs import checkpoint, metrics

SETTINGS = {"data.image_size": 16, "model.name": "tiny", "train.batch_size": 8}
SETTINGS |= {"log.every_steps": 1, "checkpoint.every_steps": 3, "eval.every_epochs": 0}


@contextlib.contextmanager
def _trainer(workdir: Path, epochs: int, *more: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [*MAIN, "train", "synthetic:43", f"--workdir={workdir}", *more]
    with subprocess.Popen(command + flags(SETTINGS | {"train.epochs": epochs})) as process:
        try:
            yield process
        finally:
            process.kill()


def _steps(workdir: Path) -> list[int]:
    return [record["step"] for record in metrics.read(paths.locate(workdir))]


def _wait_for_a_new_step(workdir: Path, process: subprocess.Popen[bytes]) -> None:
    last = max(_steps(workdir), default=0)
    while max(_steps(workdir), default=0) <= last:
        assert process.poll() is None, "the trainer ended by itself"
        time.sleep(0.01)


def _state(workdir: Path) -> list[bytes]:
    path, names = paths.locate(workdir), ["params", "stats", "optimizer", "bank", "loss", "step"]
    tree = checkpoint.read(path, checkpoint.steps(path)[-1], names)
    return [leaf.tobytes() for leaf in jax.tree.leaves(tree)]


def kill_often(root: Path, kills: int) -> None:
    rng, epochs, workdir, in_saves = random.Random(0), 4 * kills, root / "killed", 0
    with _trainer(root / "undisturbed", epochs) as process:
        assert process.wait() == 0
    for number in range(kills):
        with _trainer(workdir, epochs) as process:
            if number % 5:
                _wait_for_a_new_step(workdir, process)
            time.sleep(rng.uniform(0, 0.4 if number % 5 else 4))  # One in five, while it starts.
        assert process.returncode == -signal.SIGKILL, "the trainer ended by itself"
        in_saves += any(not path.name.isdecimal() for path in workdir.glob("checkpoints/*"))
    with _trainer(workdir, epochs) as process:
        assert process.wait() == 0
    assert _state(workdir) == _state(root / "undisturbed"), "the states differ"
    assert _steps(workdir) == _steps(root / "undisturbed"), "the logs differ"
    print(f"{kills} kills, {in_saves} leaving a save unfinished: the final state is bit-identical.")


def kill_a_host(workdir: Path, victim: int) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        joining = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--num_processes=2"
    with (
        _trainer(workdir, 10**6, *joining, f"--process_id={victim}") as killed,
        _trainer(workdir, 10**6, *joining, f"--process_id={1 - victim}") as other,
    ):
        _wait_for_a_new_step(workdir, killed)
        killed.kill()
        took = seconds(other.wait)
    print(f"Process {victim} killed: the other exits {other.returncode} after {took:.1f} s.")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--kills", type=int, default=50)
    kills = options.parse_args().kills
    with tempfile.TemporaryDirectory() as root:
        kill_often(Path(root), kills)
        for victim in sized([0, 1], [1]):
            kill_a_host(Path(root, f"host {victim}"), victim)


if __name__ == "__main__":
    main()
