"""The time of a whole `search` for one photo, in a ready gallery of 10,000 picture files.

The gallery's stored embeddings are random, since a search's time does not depend on them.
"""

import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import instdisc_jax
from benchmarks import folders
from benchmarks.measuring import Spread, instdisc, parser, sized, timings
from instdisc_jax import devices
from instdisc_jax.gallery.neighbors import unit
from instdisc_jax.runs.embedding import Embedder


def main() -> None:
    options = parser(__doc__)
    options.add_argument("photo")
    options.add_argument("--model", default="hf:facebook/dinov2-small")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as root:
        pictures = folders.drawn(folders.opened("fashion").train, sized(10_000, 20))
        folder, rng = folders.write(pictures, Path(root, "pictures")), np.random.default_rng(0)
        instdisc("import", given.model, f"--workdir={root}/run")
        run = instdisc_jax.load(f"{root}/run")

        def random(_: Embedder, pixels: np.ndarray) -> Any:
            return devices.split(unit(rng.standard_normal((len(pixels), run.settings.model.dim))))

        with mock.patch.object(Embedder, "forward", random):
            count = len(run.gallery(folder).ids)
        took = Spread.of(timings(lambda: instdisc("search", run.path, given.photo)))
    print(f"A search among {count:,} pictures: {took:.1f} s")


if __name__ == "__main__":
    main()
