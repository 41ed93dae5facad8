"""What a user waits for, with a ready gallery.

search  a whole `search` for one photo among 10,000 picture files
query   a warm query from Python among 100,000, beside the forward pass alone
move    recognising 10,000 photos in a copy of their folder

The galleries' stored embeddings are random, since these times do not depend on them.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import instdisc_jax
from benchmarks import exploring, folders
from benchmarks.measuring import Spread, instdisc, parser, seconds, sized, timings
from instdisc_jax.data.decode import Photo
from instdisc_jax.gallery.neighbors import unit
from instdisc_jax.runs.embedding import Embedder


def fill(run: Any, folder: Path) -> int:
    """Stores the folder's gallery, and returns its size."""
    rng, width = np.random.default_rng(0), run.settings.model.dim

    def random(_: Embedder, pixels: np.ndarray, outputs: list[str]) -> dict[str, np.ndarray]:
        return {"embedding": unit(rng.standard_normal((len(pixels), width)))}

    with mock.patch.object(Embedder, "__call__", random):
        return len(run.gallery(folder).ids)


def search(run: Any, photo: Path, root: Path) -> None:
    pictures = folders.drawn(folders.opened("fashion").train, sized(10_000, 20))
    count = fill(run, folders.write(pictures, root / "pictures"))
    took = Spread.of(timings(lambda: instdisc("search", run.path, photo)))
    print(f"A search among {count:,} pictures: {took:.1f} s")


def query(run: Any, photo: Path, _: Path) -> None:
    exploring.store_generated(run.path, source := f"synthetic:{sized(99_000, 20)}")
    gallery, pixels = run.gallery(source), np.asarray(Image.open(photo).convert("RGB"))
    framed = run.encoder.framing(Photo(pixels))[None]
    calls = lambda: run.encoder(framed), lambda: gallery.search(pixels)
    # In turns of several calls, so that what one leaves running counts against itself.
    rounds = [
        [[seconds(call) for _ in range(6)][2:] for call in calls] for _ in range(sized(10, 1))
    ]
    forward, whole = 1000 * np.median(rounds, (0, 2))
    extra = whole - forward
    print(
        f"Among {len(gallery.ids):,}: the forward pass, {forward:.1f} ms, and {extra:.1f} ms more"
    )


def move(run: Any, photo: Path, root: Path) -> None:
    (root / "photos").mkdir()
    for number in range(sized(10_000, 20)):  # What follows a picture's end makes each file its own.
        (root / f"photos/{number}{photo.suffix}").write_bytes(photo.read_bytes() + b"%d" % number)
    count, copy = fill(run, root / "photos"), shutil.copytree(root / "photos", root / "copy")
    took = seconds(lambda: instdisc("search", run.path, f"0{photo.suffix}", f"--gallery={copy}"))
    print(f"The first search in a copy of {count:,} photos: {took:.1f} s")


def main() -> None:
    stages, options = {x.__name__: x for x in (search, query, move)}, parser(__doc__)
    options.add_argument("photo", type=Path)
    options.add_argument("--model", default="hf:facebook/dinov2-small")
    options.add_argument("--only", nargs="+", choices=stages, default=stages)
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as root:
        instdisc("import", given.model, f"--workdir={root}/run")
        for name in given.only:
            stages[name](instdisc_jax.load(f"{root}/run"), given.photo, Path(root))


if __name__ == "__main__":
    main()
