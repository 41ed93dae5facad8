"""The whole step, augmentation included, against the tuned peer and the original's way."""

import json
import os
import subprocess
import sys
import tempfile
from typing import Any

import jax
import numpy as np

from benchmarks import loading
from benchmarks.measuring import Spread, apart, flags, instdisc, parser, timings
from instdisc_jax import devices, layout, metrics, recipe
from instdisc_jax.config import preset, updated
from instdisc_jax.data.loading import thread_count

# The preset, its rows and batch, and the multiply-adds of one image's forward pass.
WORKLOADS = {
    "imagenet": ("imagenet", 1_281_167, 256, 4.09e9),
    "cifar": ("cifar10", 50_000, 128, 0.556e9),
}
SHARED = {"loss.shared_negatives": True}  # As the tuned peer has.


def ours(name: str, batch_size: int, steps: int, changes: dict[str, Any], rows: int = 0) -> Spread:
    """Images a second. As for the peers, one batch stays on the device."""
    config, rows = preset(WORKLOADS[name][0]), rows or WORKLOADS[name][1]
    side = config.data.image_size
    sizes = {"train.batch_size": batch_size, "data.stored_size": side if name == "cifar" else 0}
    config, rng = updated(config, changes | sizes), np.random.default_rng(0)
    images = rng.integers(0, 256, (batch_size, 1, side, side, 3), np.uint8)
    index, valid = np.int32(rng.choice(rows, batch_size, replace=False)), np.ones(batch_size, bool)
    batch = devices.split({"images": images, "index": index, "valid": valid})
    state, step = recipe.initial_state(config, rows), recipe.build_step(config, rows, False)

    def work() -> None:
        nonlocal state
        for _ in range(steps):
            state, _ = step(state, batch)
        jax.block_until_ready(state)

    rates = Spread.of([steps * batch_size / time for time in timings(work, 3)])
    assert not devices.first(state["skipped"]), "the loss is not finite, so the timing is void"
    return rates


def original(name: str, batch_size: int, steps: int) -> Spread:
    from benchmarks.original_torch import stepper

    take = stepper(name, batch_size)
    return Spread.of([steps * batch_size / time for time in timings(lambda: take(steps), 3)])


def from_files(folder: str, batch_size: int, steps: int) -> Spread:
    """Images a second in the log of `instdisc train`."""
    changes = {"train.batch_size": batch_size, "train.epochs": 10**6, "eval.every_epochs": 0}
    changes |= {"log.every_steps": steps, "train.stop_after_steps": 6 * steps, **SHARED}
    with tempfile.TemporaryDirectory() as workdir:
        instdisc("train", folder, "--config=imagenet", f"--workdir={workdir}", *flags(changes))
        records = metrics.read(layout.locate(workdir))
    return Spread.of([record["images_per_second"] for record in records[1:]])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("workload", choices=WORKLOADS)
    options.add_argument("--batch", type=int, help="default: the paper's")
    options.add_argument("--steps", type=int, default=30, help="in a timing")
    options.add_argument("--eager", action="store_true", help="the tuned peer is not compiled")
    options.add_argument("--photos", metavar="FOLDER", help="imagenet: also train from these")
    options.add_argument("--rows", type=int, default=0, help="also take steps with so many")
    options.add_argument("--peak", type=float, default=989, help="TFLOP/s; default an H100 SXM's")
    given = options.parse_args()
    name, steps = given.workload, given.steps
    size = given.batch or WORKLOADS[name][2]
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.95")

    peer = [sys.executable, "-m", "benchmarks.tuned_torch", name, f"--batch={size}"]
    peer += [f"--steps={steps}"] + ["--eager"] * given.eager
    tuned = json.loads(subprocess.check_output(peer))["images_per_s"]
    plain = apart(original, name, size, steps)
    print(f"The tuned peer: {tuned} images/s\nThe original's way: {plain:.1f} images/s")
    for kind, changes in ("per-image", {}), ("shared", SHARED):
        rate = apart(ours, name, size, steps, changes)
        flops = 6 * WORKLOADS[name][3] * rate.median / 1e12
        print(
            f"Ours, {kind} negatives: {rate:.1f} images/s; {rate.median / tuned:.2f} times the "
            f"peer, {rate.median / plain.median:.2f} times the original's way; {flops:.3g} "
            f"TFLOP/s, {flops / given.peak:.1%} of {given.peak:g}"
        )
    if given.rows:
        large = apart(ours, name, size, steps, SHARED, given.rows)
        print(f"{given.rows:,} rows: {large:.1f} images/s, {large.median / rate.median:.0%}")
    if given.photos:
        real = from_files(given.photos, size, steps)
        limit, _ = apart(loading.ours, given.photos, thread_count())
        print(f"From files: {real:.1f} images/s, {real.median / rate.median:.0%}")
        print(f"The host decodes {limit:.0f} images/s")


if __name__ == "__main__":
    main()
