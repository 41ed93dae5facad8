"""The bank's part of a step (sample, score, gradient, scatter), against the original's way.

This is the package's train step, around an encoder whose weights are the batch's features.
"""

import functools
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.measuring import Spread, apart, parser, settings_of, sized, timings
from instdisc_jax import devices
from instdisc_jax.method import normalize
from instdisc_jax.method.step import train_step
from instdisc_jax.training import recipe

BATCH, IMAGENET = sized(256, 8), sized(1_281_167, 1000)


def ours(rows: int, shared: bool, dtype: str = "float32") -> tuple[Spread, float]:
    """Milliseconds a step, and its temporary memory in MB."""
    changes = {"loss.shared_negatives": shared, "bank.dtype": dtype, "model.name": "tiny"}
    config, rng = settings_of("imagenet", changes), np.random.default_rng(0)
    step = functools.partial(
        train_step,
        augment=lambda _, images, name: images[None],
        encode=lambda params, stats, *_: (normalize(params["features"]), stats),
        loss=recipe.loss(config),
        optimizer=optax.identity(),
        schedule=lambda _: -0.01,
        bank_momentum=config.bank.momentum,
    )
    features = rng.standard_normal((BATCH // jax.device_count(), config.model.dim), np.float32)
    weights = {
        "params": devices.replicate({"features": features, "loss": {}}),
        "stats": {},
        "optimizer": (),
    }
    state: Any = recipe.initial_state(config, rows) | weights
    draws = [
        np.int32(rng.choice(rows, BATCH, replace=False))
        for _ in range(sized(40 if shared else 5, 1))
    ]
    batches = [devices.split({"index": index, "images": np.zeros(BATCH)}) for index in draws]
    mapped: Any = devices.pmap(step, donate=(0,))
    memory = mapped.compile(state, batches[0]).memory_analysis().temp_size_in_bytes

    def work() -> None:
        nonlocal state
        for batch in batches:
            state, _ = mapped(state, batch)
        jax.block_until_ready(state)

    milliseconds = Spread.of(timings(work, 7), 1000 / len(batches))
    assert not devices.first(state["skipped"])
    return milliseconds, memory / 1e6


def original(rows: int) -> Spread:
    import torch

    from benchmarks.original_torch import DIM, bank_step, normalize

    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    bank, weights = normalize(torch.randn(rows, DIM)), torch.randn(BATCH, DIM, requires_grad=True)
    index = torch.randperm(rows)[:BATCH]
    return Spread.of(timings(lambda: bank_step(bank, normalize(weights), index).item(), 7), 1000)


def main() -> None:
    parser(__doc__).parse_args()
    theirs = apart(original, IMAGENET)
    print(f"The original's way, {IMAGENET:,} rows: {theirs:.0f} ms")
    cases = [(IMAGENET, False, "float32"), (IMAGENET, False, "bfloat16")][: sized(2, 1)]
    cases += [(rows, True, "float32") for rows in sized([128_000, IMAGENET, 12_800_000], [1000])]
    for rows, shared, dtype in cases:
        time, memory = apart(ours, rows, shared, dtype)
        print(
            f"Ours, {rows:,} {dtype} rows, {'shared' if shared else 'per-image'} negatives: "
            f"{time:.1f} ms, {theirs.median / time.median:.1f} times as fast, "
            f"{memory:.1f} MB of temporaries"
        )


if __name__ == "__main__":
    main()
