"""What the host pays: start-up, compiling twice, memory over epochs, huge folders and photos."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.measuring import (
    MAIN,
    Spread,
    flags,
    instdisc,
    parser,
    seconds,
    sized,
    timings,
    with_peak,
)
from instdisc_jax.data.decode import Photo, Unreadable

STREAMED: dict[str, object] = {"data.image_size": 32, "data.stored_size": 0, "train.batch_size": 64}
STREAMED |= {"model.name": "swift", "model.readout": False, "augment.views": 2}
STREAMED |= sized({}, {"model.name": "tiny", "data.image_size": 16, "optim.name": "sgd"})
FEW = 128  # Files in every folder of a rehearsal, so that there is one step to compile.


def _train(folder: Path, workdir: Path, changes: dict[str, float]) -> list[str]:
    return ["train", str(folder), f"--workdir={workdir}", *flags(STREAMED | changes)]


def _fill(folder: Path, count: int) -> Path:
    """Hard links to a few small pictures, so that a million files take no space."""
    folder.mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (50, 48, 48, 3), np.uint8)
    for number in range(count):
        if number < len(pixels):
            cv2.imwrite(f"{folder}/{number}.jpg", pixels[number])
        else:
            os.link(f"{folder}/{number % len(pixels)}.jpg", f"{folder}/{number}.jpg")
    return folder


def starts(root: Path) -> None:
    print(f"--help: {Spread.of(timings(lambda: instdisc('--help'))):.2f} s")
    folder, cache = _fill(root / "starts", sized(1000, FEW)), root / "cache"
    for name in "first", "second":
        before = set(cache.glob("*"))
        command = _train(folder, root / name, {"train.stop_after_steps": 1})
        took = seconds(lambda command=command: instdisc(*command))  # type: ignore[misc]
        print(f"The {name} start: {took:.1f} s, {len(set(cache.glob('*')) - before)} compiled")


def listing(root: Path) -> None:
    for count in sized([10_000, 100_000, 1_000_000], [FEW]):
        folder = _fill(root / str(count), count)
        runs = (
            _train(folder, root / f"{count}-{n}", {"train.stop_after_steps": 1}) for n in range(4)
        )
        took = Spread.of(timings(lambda runs=runs: instdisc(*next(runs)), 3))  # type: ignore[misc]
        print(f"From start to a saved first step, {count:,} files: {took:.1f} s")


def memory(root: Path) -> None:
    changes = {"log.every_steps": 32, "checkpoint.every_steps": 32}
    changes |= sized({"train.epochs": 21}, {"train.stop_after_steps": 1})
    command = _train(_fill(root / "epochs", sized(32 * 64, FEW)), root / "long", {**changes})
    log, sizes = root / "long/metrics.jsonl", dict[int, list[float]]()
    with subprocess.Popen([*MAIN, *command]) as trainer:
        while trainer.poll() is None:
            epoch = 1 + (log.read_text().count("\n") if log.exists() else 0)
            sizes.setdefault(epoch, []).append(psutil.Process(trainer.pid).memory_info().rss)
            time.sleep(0.1)
    assert trainer.returncode == 0
    for epoch in sorted({2, 5, 10, 15, 20} & sizes.keys()):
        print(f"Memory in epoch {epoch}: {Spread.of(sizes[epoch], 1e-6):.0f} MB")


def huge(root: Path) -> None:
    for suffix in ".jpg", ".png":
        cv2.imwrite(str(root / f"huge{suffix}"), np.zeros((16_000, 16_000), np.uint8))

        def refuse(path: Path = root / f"huge{suffix}") -> None:
            try:
                Photo(path.read_bytes()).pixels()
            except Unreadable:
                return
            raise AssertionError("it was decoded")

        took, grew = with_peak(lambda: seconds(refuse))
        print(f"Refusing a {suffix} of 256 megapixels: {1000 * took:.0f} ms, {grew:.0f} MB")


def main() -> None:
    parts = {part.__name__: part for part in (starts, listing, memory, huge)}
    options = parser(__doc__)
    options.add_argument("--only", choices=parts)
    only = options.parse_args().only
    with tempfile.TemporaryDirectory() as root:
        os.environ |= sized({"JAX_COMPILATION_CACHE_DIR": f"{root}/cache"}, {})
        for name in [only] if only else parts:
            parts[name](Path(root))


if __name__ == "__main__":
    main()
