"""Real pictures, written into folders as a user would have them."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import cut_demo
from benchmarks.measuring import FASHION_MNIST
from instdisc_jax.data.sources import from_arrays, open_source
from instdisc_jax.data.split import Dataset, Split

HELP = "a labelled folder of pictures, or fashion for Fashion-MNIST"


def opened(source: str) -> Dataset:
    if source == "fashion":
        return from_arrays(source, cut_demo.read(FASHION_MNIST))
    return open_source(source)


def drawn(split: Split, count: int, draw: int = 0) -> Split:
    """Different draws have no picture in common."""
    return split.subset(np.random.default_rng(7).permutation(len(split))[draw * count :][:count])


def write(split: Split, folder: Path, labelled: bool = False) -> Path:
    """In a flat folder, the files sort as the split's rows do."""
    for row in range(len(split)):
        path = folder / (str(split.label(row)) * labelled) / f"{row:06}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(stored := split.read(row), bytes):
            path.with_suffix(Path(split.ids[row]).suffix).write_bytes(stored)
        else:
            Image.fromarray(stored.squeeze()).save(path.with_suffix(".png"))
    return folder
