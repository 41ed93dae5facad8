"""Frozen features of seeded samples of three sets, for benchmarks.pretrained."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import instdisc_jax
from benchmarks.measuring import flags, instdisc, sized
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Split

MODELS = {"dinov2": "hf:facebook/dinov2-small", "resnet18": "hf:timm/resnet18.a1_in1k"}
SIZES = {"clothes": (1000, 500), "steel": (600, 300), "cifar100": (700, 300)}  # Train, test.
SIZES = {name: sized(size, (32, 20)) for name, size in SIZES.items()}
_MOST_CLASSES = 20


class Sample(NamedTuple):
    pictures: Split
    labels: np.ndarray  # Class names.
    split: np.ndarray  # "train" or "test"; the training pictures come first.


def sample(name: str, source: str) -> Sample:
    dataset, random = open_source(source), np.random.default_rng(0)
    every, (train, test) = dataset.whole(), SIZES[name]
    if name == "steel":  # One folder, in which a file's name begins with its class.
        labels = np.array([x.rsplit("_", 1)[0] for x in every.ids])
        rows = random.permutation(len(every))[: train + test]
    else:
        labels = np.array(dataset.classes)[every.labels()]
        kept = np.isin(labels, random.permutation(dataset.classes)[:_MOST_CLASSES])
        held_out = ~np.isin(list(every.ids), list(dataset.train.ids))
        parts = (kept & ~held_out, train), (kept & held_out, test)
        rows = np.concatenate([random.permutation(np.flatnonzero(x))[:n] for x, n in parts])
    return Sample(every.subset(rows), labels[rows], np.repeat(["train", "test"], [train, test]))


def pooled(folder: Path, model: str, name: str, source: str) -> dict[str, np.ndarray]:
    """Returns the arrays in MODEL-SET.npz, which is written if need be."""
    path, run = folder / f"{model}-{name}.npz", folder / model
    if not path.exists():
        if not run.exists():
            size = flags(sized({}, {"data.image_size": 28}))
            instdisc("import", MODELS[model], f"--workdir={run}", *size)
        pictures, labels, split = sample(name, source)
        encoder = instdisc_jax.load(run).encoder
        features = encoder.features(pictures, "pooled").values[: len(pictures)]
        np.savez(path, features=features, labels=labels, ids=list(pictures.ids), split=split)
    return dict(np.load(path))
