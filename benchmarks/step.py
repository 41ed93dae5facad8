"""The whole step, augmentation included, in turn with each way to run the tuned peer."""

import os
import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks import measuring
from benchmarks.measuring import (
    Entrant,
    Spread,
    flags,
    in_turn,
    instdisc,
    parser,
    seconds,
    settings_of,
)

# JAX and PyTorch are imported where they are used, so that a process's memory holds only one.

# The views and the loss of `swift_torch`.
AS_PEER: dict[str, Any] = {"augment.views": 2, "augment.size": 24, "augment.small_views": 0}
AS_PEER |= {"loss.temperature": 0.1, "loss.soft_weight": 1.0, "loss.soft_temperature": 0.04}
# The preset and changes to it, the rows, the batch, and the multiply-adds of a forward pass.
WORKLOADS: dict[str, tuple[str, dict[str, Any], int, int, float]] = {
    "imagenet": ("imagenet", {"data.stored_size": 0}, 1_281_167, 256, 4.09e9),
    "cifar": ("cifar10", {"data.stored_size": 32}, 50_000, 128, 0.556e9),
    "compact": ("cifar10", {"data.stored_size": 32, "model.name": "compact"}, 50_000, 128, 0.172e9),
    "swift_deep": ("cifar10_cpu", AS_PEER, 50_000, 256, 2 * 0.0165e9),
    "vit": ("imagenet", {"data.stored_size": 0, "model.name": "vit_small"}, 1_281_167, 256, 4.6e9),
}
SHARED = {"loss.shared_negatives": True}  # As the tuned peer has.
TINY: dict[str, Any] = measuring.sized({}, {"model.name": "tiny", "data.image_size": 32})


def ours(
    name: str, batch_size: int, steps: int, changes: dict[str, Any], rows: int = 0
) -> Callable[[], float]:
    """As for the peers, one batch stays on the device."""
    import jax
    import numpy as np

    from instdisc_jax import devices
    from instdisc_jax.training import recipe

    base, sizes, usual_rows = WORKLOADS[name][:3]
    config = settings_of(base, sizes | changes | {"train.batch_size": batch_size} | TINY)
    rows, rng = rows or measuring.sized(usual_rows, 1000), np.random.default_rng(0)
    side = config.data.image_size
    images = rng.integers(0, 256, (batch_size, 1, side, side, 3), np.uint8)
    index, valid = np.int32(rng.choice(rows, batch_size, replace=False)), np.ones(batch_size, bool)
    batch = devices.split({"images": images, "index": index, "valid": valid})
    state, step = recipe.initial_state(config, rows), recipe.build_step(config, rows)

    def work() -> None:
        nonlocal state
        for _ in range(steps):
            state, _ = step(state, batch)
        jax.block_until_ready(state)
        assert not devices.first(state["skipped"]), "the loss is not finite, so the timing is void"

    return lambda: steps * batch_size / seconds(work)


def tuned(name: str, batch_size: int, steps: int, kind: str) -> Callable[[], float]:
    from benchmarks import swift_torch, tuned_torch

    how = batch_size, "eager" in kind, "autocast" in kind
    rate = swift_torch.trainer(*how) if name == "swift_deep" else tuned_torch.trainer(name, *how)
    return lambda: rate(steps)


def original(name: str, batch_size: int, steps: int) -> Callable[[], float]:
    from benchmarks.original_torch import stepper

    take = stepper(name, batch_size)
    return lambda: steps * batch_size / seconds(lambda: take(steps))


def from_files(folder: str, batch_size: int, steps: int) -> Spread:
    """Images a second in the log of `instdisc train`."""
    from instdisc_jax.data import paths
    from instdisc_jax.runs import metrics

    changes = {"train.batch_size": batch_size, "train.epochs": 10**6, "eval.every_epochs": 0}
    changes |= {"log.every_steps": steps, "train.stop_after_steps": 6 * steps, **SHARED, **TINY}
    with tempfile.TemporaryDirectory() as workdir:
        instdisc("train", folder, "--config=imagenet", f"--workdir={workdir}", *flags(changes))
        records = metrics.read(paths.locate(workdir))
    return Spread.of([record["images_per_second"] for record in records[1:]])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("workload", choices=WORKLOADS)
    options.add_argument("--batch", type=int, help="default: the paper's")
    options.add_argument("--steps", type=int, default=30, help="in a turn")
    measuring.add_peer_flags(options)
    options.add_argument("--original", action="store_true", help="add per-image negatives")
    options.add_argument("--no-peers", action="store_true", help="leave out PyTorch")
    options.add_argument("--photos", metavar="FOLDER", help="imagenet: also train from these")
    options.add_argument("--rows", type=int, default=0, help="also take steps with so many")
    options.add_argument("--peak", type=float, default=989, help="TFLOP/s; default an H100 SXM's")
    given = options.parse_args()
    task = given.workload, given.batch or WORKLOADS[given.workload][3], given.steps
    # The entrants share one accelerator.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.95")

    half, kinds = measuring.peer_kinds(given)
    precision = {"model.half_precision": half}
    entrants = {"Ours, shared negatives": Entrant(ours, (*task, SHARED | precision))}
    if given.original:
        entrants["Ours, per-image negatives"] = Entrant(ours, (*task, precision))
        entrants["The original's way"] = Entrant(original, task)
    for kind in [] if given.no_peers else kinds:
        entrants[f"The tuned peer, {kind}"] = Entrant(tuned, (*task, kind))
    results = in_turn(entrants, given.rounds)
    peers = [result for name, result in results.items() if "peer" in name]
    for name, result in results.items():
        ratio = f"; {result.over(*peers):.2f} times the fastest peer" if peers else ""
        print(f"{name}: {result:.1f}{ratio}")
    rate = Spread.of(results["Ours, shared negatives"].rates).median
    flops = 6 * WORKLOADS[given.workload][4] * rate / 1e12
    print(f"Ours: {flops:.3g} TFLOP/s, {flops / given.peak:.1%} of {given.peak:g}")
    if given.rows:  # By itself, since the bank may fill the card.
        alone = in_turn({"": Entrant(ours, (*task, SHARED | precision, given.rows))}, given.rounds)[
            ""
        ]
        print(f"Ours, {given.rows:,} rows: {alone:.1f}")
    if given.photos:
        real = from_files(given.photos, *task[1:])
        print(f"From files: {real:.1f} images/s, {real.median / rate:.0%}")


if __name__ == "__main__":
    main()
