"""Refuses settings that cannot be meant or cannot fit, before any memory is taken."""

import jax
import psutil
from ml_collections import ConfigDict

from instdisc_jax import devices
from instdisc_jax.errors import InputError
from instdisc_jax.training import recipe

_MOST_STEPS = 2**31 - 1  # They are counted in int32.


def require_meant(config: ConfigDict, listed: int, sampled: int) -> None:
    """Only of a new run: one that was begun with such settings must still open and go on."""
    shares, epochs = config.optim.milestones, config.train.epochs
    if not all(0 < x <= 1 for x in shares) or list(shares) != sorted(shares):
        example = "(0.6,0.8)"
        if min(shares) >= 1 and max(shares) <= epochs:
            meant = tuple(float(f"{x / epochs:.4g}") for x in sorted(shares))
            example = f"{str(meant).replace(' ', '')} for those epochs of {epochs}"
        raise InputError(
            f"optim.milestones={shares} must be shares of the run, above 0, at most 1 and in "
            f"rising order, such as {example}."
        )
    if sampled < 2 <= listed:
        raise InputError(
            f"data.fraction={config.data.fraction} leaves one of the {listed} images; it is the "
            "share to train on, such as 0.1 for a tenth, and must leave at least two."
        )


def _memory() -> int:
    """Of one device."""
    if devices.on_cpu():
        return psutil.virtual_memory().total // jax.local_device_count()
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**63)


def _needs(config: ConfigDict, rows: int) -> dict[tuple[str, ...], int]:
    """The least bytes that a device needs, by the keys that they grow with."""
    loss, dim, count = config.loss, config.model.dim, jax.device_count()
    views = config.augment.views * config.train.batch_size // count
    drawn = loss.negatives * (loss.name not in ("softmax", "parametric"))
    scored = views if loss.shared_negatives else views * count
    side = "augment.size" if config.augment.size else "data.image_size"
    bank = -(-rows // count) * (4 if config.bank.dtype == "float32" else 2)
    # A value that has a gradient is held at least three times. The head takes 128 inputs or more.
    return {
        ("model.dim",): dim * (bank + 12 * (128 + views)),
        ("loss.negatives", "train.batch_size"): 12 * drawn * scored,
        ("loss.negatives", "model.dim"): 4 * drawn * dim * loss.shared_negatives,
        ("train.batch_size",): 12 * views * config.train.batch_size * bool(loss.batch_weight),
        ("train.batch_size", side): 12 * views * 3 * config[side] ** 2,
    }


def require_room(config: ConfigDict, rows: int) -> None:
    if (steps := recipe.total_steps(config, rows)) > _MOST_STEPS:
        most = _MOST_STEPS // (steps // config.train.epochs)
        raise InputError(
            f"train.epochs={config.train.epochs} must be at most {most} for these images, since a "
            f"run has at most {_MOST_STEPS} steps."
        )
    needs, memory = _needs(config, rows), _memory()
    if sum(needs.values()) > memory:
        keys = " with ".join(f"{key}={config[key]}" for key in max(needs, key=needs.__getitem__))
        raise InputError(
            f"{keys} needs at least {sum(needs.values()) // 2**30} GiB on each device, which has "
            f"{memory / 2**30:.1f}; choose less, or use more devices."
        )
