"""Plants copies among real pictures, and scores `duplicates` beside a perceptual hash.

A pair counts as found if it lands in one group. Any pair that was not planted counts as wrong,
although real collections hold near-copies of their own.
"""

import itertools
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image, ImageEnhance
from scipy.sparse import csgraph

from benchmarks.measuring import apart, instdisc, parser, seconds, with_peak
from instdisc_jax.data.sources import open_source
from instdisc_jax.explore import duplicates, gallery

KINDS = ("resized", "recompressed", "cropped", "brightened")


def _copy(image: Image.Image, kind: str, rng: np.random.Generator) -> Image.Image:
    width, height = image.size
    if kind == "resized":
        scale = rng.choice([0.5, 2] if width > 100 else [0.75, 2])
        return image.resize((round(scale * width), round(scale * height)))
    if kind == "cropped":  # Up to 8% from each edge.
        left, top, right, bottom = rng.uniform(0.02, 0.08, 4) * (width, height, width, height)
        return image.crop((left, top, width - right, height - bottom))
    if kind == "brightened":
        return ImageEnhance.Brightness(image).enhance(rng.uniform(1.1, 1.3))
    return image


def plant(sources: list[str], folder: Path, count: int, seed: int) -> None:
    """Up to `count` pictures of each source, and one copy each of two in five."""
    folder.mkdir()
    rng, paths = np.random.default_rng(seed), []
    for dataset in map(open_source, sources):
        ids = rng.permutation(np.array(dataset.train.ids))[:count]
        paths += [f"{dataset.folder}/{name}" for name in ids]
    for number, path in enumerate(paths):
        image = Image.open(path).convert("RGB")
        image.save(folder / f"{number}-original.png")
        if number % 10 < len(KINDS):
            kind = KINDS[number % 10]
            quality = int(rng.integers(40, 70)) if kind == "recompressed" else 92
            _copy(image, kind, rng).save(folder / f"{number}-{kind}.jpg", quality=quality)


def score(groups: Iterable[Iterable[str]], folder: Path) -> str:
    pairs = [pair for group in groups for pair in itertools.combinations(group, 2)]
    right = [a + b for a, b in pairs if a.partition("-")[0] == b.partition("-")[0]]
    planted = {kind: len(list(folder.glob(f"*-{kind}.jpg"))) for kind in KINDS}
    each = (f"{kind} {sum(kind in x for x in right) / planted[kind]:.0%}" for kind in KINDS)
    precision, recall = len(right) / max(len(pairs), 1), len(right) / sum(planted.values())
    return f"precision {precision:.1%}, recall {recall:.1%} ({', '.join(each)})"


def hashed(folder: Path, distance: int) -> list[list[str]]:
    names = np.array(sorted(path.name for path in folder.iterdir()))
    bits = np.array([imagehash.phash(Image.open(folder / name)).hash.ravel() for name in names])
    _, group = csgraph.connected_components((bits[:, None] != bits).sum(-1) <= distance)
    return [names[group == number].tolist() for number in np.unique(group)]


def cost(count: int) -> str:
    rng = np.random.default_rng(0)
    sketches = rng.integers(0, 256, (count, gallery.SKETCH, gallery.SKETCH), np.uint8)
    found = gallery.Gallery([], rng.standard_normal((count, 128), np.float32), sketches, [])
    took, memory = with_peak(lambda: seconds(lambda: duplicates.groups(found)))
    return f"{count:,} random pictures: {took:.0f} s, {memory:.0f} MB"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("sources", nargs="+", metavar="FOLDER")
    options.add_argument("--weights", metavar="FILE", help="a ResNet to import")
    options.add_argument("--count", type=int, default=1000)
    options.add_argument("--seed", type=int, default=1, help="the threshold was chosen with 0")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as root:
        folder, runs = Path(root, "pictures"), {"Trained on them": f"{root}/trained"}
        plant(given.sources, folder, given.count, given.seed)
        print(f"{len(list(folder.iterdir()))} pictures")
        instdisc("train", folder, f"--workdir={root}/trained")
        if given.weights:
            runs["Imported weights"] = f"{root}/imported"
            instdisc("import", given.weights, f"--workdir={root}/imported")
        for name, run in runs.items():
            groups = json.loads(instdisc("duplicates", run, f"--gallery={folder}", "--json"))
            print(f"{name}: {score(groups, folder)}")
        for distance in 4, 8, 10, 12, 14:
            print(f"pHash within {distance} bits: {score(hashed(folder, distance), folder)}")
    for count in 5_000, 10_000, 20_000:
        print(apart(cost, count))


if __name__ == "__main__":
    main()
