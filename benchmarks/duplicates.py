"""Scores `duplicates` on planted copies, beside a perceptual hash.

A pair counts as found if it lands in one group. Any pair that was not planted counts as wrong,
for the kind of each of its files.
"""

import itertools
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image
from scipy.sparse import csgraph

from benchmarks import planted
from benchmarks.measuring import instdisc, parser

SUBSETS = (*planted.KINDS, "photo", "screenshot", "page", "product", "")


def scores(groups: Iterable[Iterable[str]], names: list[str]) -> list[tuple[float, float]]:
    """Precision and recall for each of the `SUBSETS`."""
    pairs, found = [pair for group in groups for pair in itertools.combinations(group, 2)], []
    for word in SUBSETS:
        some = [(a, b) for a, b in pairs if word in a + b]
        right = sum(a.partition("-")[0] == b.partition("-")[0] for a, b in some)
        copies = sum(word in name and "original" not in name for name in names)
        found.append((right / max(len(some), 1), right / copies))
    return found


def best_phash(folder: Path, names: list[str]) -> tuple[int, list[tuple[float, float]]]:
    """It is given all eight turns of each picture, and the distance that suits this very set."""
    bits = []
    for name in names:
        image = Image.open(folder / name).convert("L")
        turns = [image, *(image.transpose(turn) for turn in Image.Transpose)]
        bits.append([imagehash.phash(x).hash.ravel() for x in turns])
    signs = 2.0 * np.array(bits) - 1
    distances = (64 - np.einsum("ab,ctb->act", signs[:, 0], signs, optimize=True).max(-1)) / 2

    def within(distance: int) -> list[tuple[float, float]]:
        _, group = csgraph.connected_components(distances <= distance)
        return scores((np.array(names)[group == n] for n in np.unique(group)), names)

    found = {distance: within(distance) for distance in range(0, 14, 2)}
    return max(found.items(), key=lambda x: np.prod(x[1][-1]) / sum(x[1][-1]))  # By F1.


def main() -> None:
    options = parser(__doc__)
    options.add_argument("run")
    options.add_argument("photos", nargs="+", metavar="FOLDER")
    options.add_argument("--half", type=int, default=1, help="settings were chosen on 0")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "pictures")
        planted.plant(given.photos, folder, given.half)
        names = sorted(path.name for path in folder.iterdir())
        groups = json.loads(instdisc("duplicates", given.run, f"--gallery={folder}", "--json"))
        distance, theirs = best_phash(folder, names)
    print(
        f"{len(names)} pictures\n| | Precision | Recall | pHash within {distance} bits | Recall |"
    )
    for word, *both in zip(SUBSETS, scores(groups, names), theirs, strict=True):
        print(f"| {word or 'all'} |", *(f"{100 * x:.1f} |" for pair in both for x in pair))


if __name__ == "__main__":
    main()
