"""`instdisc train FOLDER` on 5,000 pictures in a flat folder: its time, and the share of each
picture's ten nearest that have its class. Other arguments go to the command.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import cut_demo
from benchmarks.measuring import FASHION_MNIST, instdisc, parser
from instdisc_jax.data.sources import from_arrays, open_source

COUNT, NEAREST = 5000, 10


def main() -> None:
    options = parser(__doc__)
    options.add_argument("source", help="a labelled folder of JPEGs, or fashion for Fashion-MNIST")
    options.add_argument(
        "--draw", type=int, default=0, help="which 5,000; settings were chosen on 1"
    )
    given, rest = options.parse_known_args()
    if given.source == "fashion":
        split = from_arrays("fashion", cut_demo.read(FASHION_MNIST)).train
    else:
        split = open_source(given.source).train
    rows = np.random.default_rng(7).permutation(len(split))[given.draw * COUNT :][:COUNT].tolist()
    with tempfile.TemporaryDirectory() as scratch:
        folder, run = Path(scratch, "pictures"), Path(scratch, "run")
        folder.mkdir()
        for number, stored in enumerate(map(split.read, rows)):
            if isinstance(stored, bytes):
                (folder / f"{number:04}.jpg").write_bytes(stored)
            else:
                Image.fromarray(stored[..., 0]).save(folder / f"{number:04}.png")
        start = time.perf_counter()
        instdisc("train", str(folder), f"--workdir={run}", *rest)
        seconds, embeddings = (
            time.perf_counter() - start,
            np.load(run / "embeddings.npz")["embeddings"],
        )
    labels = split.labels(rows)
    nearest = np.argsort(2 * np.eye(COUNT) - embeddings @ embeddings.T)[:, :NEAREST]
    print(
        f"{100 * (labels == labels[nearest].T).mean():.1f}% share the class; {seconds:.0f} s", *rest
    )


if __name__ == "__main__":
    main()
