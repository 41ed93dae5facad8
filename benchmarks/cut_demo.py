"""Cuts the demo sample, fashion_mnist.npz, from Fashion-MNIST's four files.

    python -m benchmarks.cut_demo /usr/share/datasets/fashion-mnist

That is where Debian's package dataset-fashion-mnist puts them.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")


def read(folder: str | Path) -> dict[str, np.ndarray]:
    """All of Fashion-MNIST."""

    def content(name: str, header: int) -> np.ndarray:
        data = gzip.decompress(Path(folder, f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    arrays = {"classes": np.array(CLASSES)}
    for split, prefix in ("train", "train"), ("test", "t10k"):
        arrays[f"{split}_images"] = content(f"{prefix}-images-idx3", 16).reshape(-1, 28, 28)
        arrays[f"{split}_labels"] = content(f"{prefix}-labels-idx1", 8)
    return arrays


if __name__ == "__main__":
    whole = read(sys.argv[1])
    sample = {key: x[: 5000 if key.startswith("train") else 2000] for key, x in whole.items()}
    path = Path(__file__).parent.parent / "instdisc_jax/data/fashion_mnist.npz"
    np.savez_compressed(path, allow_pickle=False, **sample)
