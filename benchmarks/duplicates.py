"""Scores `duplicates` on planted copies, beside a perceptual hash.

A pair counts as found if it lands in one group. Any pair that was not planted counts as wrong,
for the kind of each of its files. It also counts the actions: for those copies, for edits, and for
plain copies of real photos. Last come pairs in two colour spaces.
"""

import collections
import csv
import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path

import imagecodecs
import imagehash
import numpy as np
from PIL import Image
from scipy.sparse import csgraph

from benchmarks import planted
from benchmarks.measuring import instdisc, parser, sized
from instdisc_jax.data.sources import open_source

SUBSETS = (*planted.KINDS, "photo", "screenshot", "page", "product", "")


def scores(groups: Iterable[Iterable[str]], names: list[str]) -> list[tuple[float, float]]:
    """Precision and recall for each of the `SUBSETS`."""
    pairs, found = [pair for group in groups for pair in itertools.combinations(group, 2)], []
    for word in SUBSETS:
        some = [(a, b) for a, b in pairs if word in a + b]
        right = sum(a.partition("-")[0] == b.partition("-")[0] for a, b in some)
        copies = sum(word in name and "original" not in name for name in names)
        found.append((right / max(len(some), 1), right / max(copies, 1)))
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


def listed(run: str, folder: Path) -> tuple[list[list[str]], dict[str, str]]:
    """Returns the command's groups, and the action for each picture in one."""
    out, groups = folder.with_suffix(".csv"), collections.defaultdict(list)
    instdisc("duplicates", run, f"--gallery={folder}", f"--out={out}")
    with open(out, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        groups[row["group"]].append(row["id"])
    return list(groups.values()), {row["id"]: row["action"] for row in rows}


def print_actions(folder: Path, actions: dict[str, str]) -> None:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for path in sorted(folder.iterdir()):
        number, sort, kind = path.stem.split("-")
        (source,) = folder.glob(f"{number}-{sort}-original.*")
        width, original = Image.open(path).width, Image.open(source).width
        if kind == "resized":
            kind = "smaller" if width < original else "enlarged"
        if kind == "watermarked" and original < 96:
            kind = "watermarked, under 96 px"
        counts[kind][actions.get(path.name, "not listed")] += 1
    columns = "keep", "remove", "review", "not listed"
    print("| |", *(f"{x} |" for x in columns))
    for kind, count in sorted(counts.items()):
        print(f"| {kind} |", *(f"{count[x]} |" for x in columns))


def copies(run: str, photos: list[str], half: int, folder: Path) -> None:
    planted.plant(photos, folder, half)
    names = sorted(path.name for path in folder.iterdir())
    (groups, actions), (distance, theirs) = listed(run, folder), best_phash(folder, names)
    print(f"{len(names)} pictures")
    print(f"| | Precision | Recall | pHash within {distance} bits | Recall |")
    for word, *both in zip(SUBSETS, scores(groups, names), theirs, strict=True):
        print(f"| {word or 'all'} |", *(f"{100 * x:.1f} |" for pair in both for x in pair))
    print_actions(folder, actions)


def edits(run: str, photos: list[str], half: int, folder: Path) -> None:
    planted.plant(photos, folder, half, planted.EDITS)
    groups, actions = listed(run, folder)
    mixed = sum(len({name.partition("-")[0] for name in group}) > 1 for group in groups)
    print(f"{mixed} of {len(groups)} groups mix two originals")
    print_actions(folder, actions)


def plain(run: str, photos: list[str], half: int, folder: Path) -> None:
    planted.plant_plain(photos, folder, half)
    actions = listed(run, folder)[1]
    print_actions(folder, actions)
    made = [actions.get(x.name) for x in folder.iterdir() if "original" not in x.name]
    print(f"{made.count('remove')} of {len(made)} plain copies are remove")


def gamuts(run: str, photos: list[str], half: int, folder: Path) -> None:
    """Saves 60 photos of the first folder in sRGB, and with the primaries of a wide gamut."""
    folder.mkdir()
    spaces = (  # Adobe RGB, Display P3 and ProPhoto RGB: white, primaries and gamma.
        ([0.3127, 0.329], [0.64, 0.33, 0.21, 0.71, 0.15, 0.06], 2.2),
        ([0.3127, 0.329], [0.68, 0.32, 0.265, 0.69, 0.15, 0.06], 2.2),
        ([0.3457, 0.3585], [0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001], 1.8),
    )
    dataset = open_source(photos[0])
    paths = [f"{dataset.folder}/{name}" for name in dataset.train.ids[: sized(60, 3)]]
    for n, path in enumerate(paths):
        white, primaries, gamma = spaces[n % 3]
        profile = imagecodecs.cms_profile("rgb", whitepoint=white, primaries=primaries, gamma=gamma)
        pixels, srgb = np.asarray(Image.open(path).convert("RGB")), imagecodecs.cms_profile("srgb")
        wide = imagecodecs.cms_transform(
            pixels, srgb, profile, colorspace="rgb", outcolorspace="rgb"
        )
        Image.fromarray(pixels).save(folder / f"{n}-srgb.jpg", quality=92)
        Image.fromarray(wide).save(folder / f"{n}-wide.jpg", quality=92, icc_profile=profile)
    groups = [set(group) for group in listed(run, folder)[0]]
    found = sum({f"{n}-srgb.jpg", f"{n}-wide.jpg"} in groups for n in range(len(paths)))
    print(f"{found} of {len(paths)} pairs found")


def main() -> None:
    options, parts = parser(__doc__), {x.__name__: x for x in (copies, edits, plain, gamuts)}
    options.add_argument("run")
    options.add_argument("photos", nargs="+", metavar="FOLDER")
    options.add_argument("--half", type=int, default=1, help="settings were chosen on 0")
    options.add_argument("--only", choices=parts)
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as root:
        for name in [given.only] if given.only else parts:
            parts[name](given.run, given.photos, given.half, Path(root, name))


if __name__ == "__main__":
    main()
