"""`instdisc train FOLDER` on 5,000 pictures in a flat folder: its time, and the share of each
picture's ten nearest that have its class. Other arguments go to the command.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import instdisc_jax
from benchmarks import folders
from benchmarks.measuring import instdisc, parser, sized

COUNT, NEAREST = sized(5000, 40), 10


def main() -> None:
    options = parser(__doc__)
    options.add_argument("source", help=folders.HELP)
    options.add_argument(
        "--draw", type=int, default=0, help="which 5,000; settings were chosen on 1"
    )
    given, rest = options.parse_known_args()
    split = folders.drawn(folders.opened(given.source).train, COUNT, given.draw)
    with tempfile.TemporaryDirectory() as scratch:
        folder, run = folders.write(split, Path(scratch, "pictures")), Path(scratch, "run")
        start = time.perf_counter()
        instdisc("train", str(folder), f"--workdir={run}", *rest)
        seconds, embeddings = (
            time.perf_counter() - start,
            instdisc_jax.load(run).gallery().embeddings,
        )
    labels = split.labels()
    nearest = np.argsort(2 * np.eye(COUNT) - embeddings @ embeddings.T)[:, :NEAREST]
    print(
        f"{100 * (labels == labels[nearest].T).mean():.1f}% share the class; {seconds:.0f} s", *rest
    )


if __name__ == "__main__":
    main()
