"""What copies do to each job. A fifth of a labelled source's pictures get one to five copies.

It counts the copies that are recognised and the different pictures that are merged. Then it runs
the jobs with and without the copies, and times them. --keep keeps the files and their embeddings.
"""

import io
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import instdisc_jax
from benchmarks import folders
from benchmarks.measuring import instdisc, parser, seconds, sized
from instdisc_jax.api.gallery import Gallery

SEEDS, CHANGED, STRANGEST = sized(5, 2), 0.05, 50
KINDS = "exact", "recompressed", "resized"
LEAST_SIDE = 24  # No copy is made smaller.


def write_copies(plain: Path, out: Path) -> None:
    """Writes the folder again, with the copies of X.jpg as X.jpg+0+KIND.jpg and so on."""
    shutil.copytree(plain, out)
    files, random = sorted(out.glob("*/*")), np.random.default_rng(0)
    for row in random.permutation(len(files))[: len(files) // 5]:
        content = files[row].read_bytes()
        picture = Image.open(io.BytesIO(content)).convert("RGB")
        for number, kind in enumerate(random.choice(KINDS, random.integers(1, 6))):
            name, quality = f"{files[row]}+{number}+{kind}", int(random.integers(60, 96))
            if kind == "exact":
                Path(name + files[row].suffix).write_bytes(content)
                continue
            least = np.clip(LEAST_SIDE / min(picture.size), 0.25, 0.9)
            scale = random.uniform(least, 0.9) if kind == "resized" else 1
            size = round(scale * picture.width), round(scale * picture.height)
            picture.resize(size).save(f"{name}.jpg", quality=quality)


def picture_of(name: str) -> str:
    return name.partition("+")[0]


def print_errors(gallery: Gallery) -> None:
    ids, originals = gallery.ids, gallery.originals
    rows = {name: row for row, name in enumerate(ids)}
    truth = np.array([rows[picture_of(name)] for name in ids])
    for kind in KINDS:
        found = (originals == originals[truth])[[kind in name for name in ids]]
        print(f"{kind}: {found.sum():,} of {len(found):,} copies recognised")
    pictures = np.unique(truth)
    merged = np.unique(truth[truth[originals] != truth])
    print(f"{len(merged)} of {len(pictures):,} pictures merged with another", flush=True)
    for row in merged[:10]:
        print(f"  {ids[row]} with {ids[originals[row]]}")


def measure(gallery: Gallery, seed: int) -> list[float]:
    """Returns the changed labels found, the labels doubted, and the clusters' index and count."""
    pictures, random = sorted(set(map(picture_of, gallery.ids))), np.random.default_rng(seed)
    classes, truth = np.unique([name.partition("/")[0] for name in pictures], return_inverse=True)
    changed, labels = random.permutation(len(truth))[: round(CHANGED * len(truth))], truth.copy()
    labels[changed] += random.integers(1, len(classes), len(changed))
    given = dict(zip(pictures, classes[labels % len(classes)], strict=True))
    doubts = gallery.with_labels({x: given[picture_of(x)] for x in gallery.ids}).doubtful_labels()
    doubted = list(dict.fromkeys(picture_of(row["id"]) for row in doubts))
    found = np.isin(np.take(pictures, changed), doubted[: len(changed)])
    clusters = {row["id"]: row["cluster"] for row in gallery.cluster(seed=seed)}
    index = adjusted_rand_score(truth, [clusters[name] for name in pictures])
    return [100 * found.mean(), len(doubted), index, len(set(clusters.values()))]


def print_row(title: str, cell: Callable[[str], str]) -> None:
    print(f"| {title} | {cell('plain')} | {cell('copied')} |", flush=True)


def print_jobs(workdir: str, root: Path) -> None:
    run = instdisc_jax.load(workdir)
    galleries = {name: run.gallery(root / name) for name in ("plain", "copied")}
    print_row("Files", lambda name: f"{len(galleries[name].ids):,}")
    results = {name: [measure(x, seed) for seed in range(SEEDS)] for name, x in galleries.items()}
    titles = ["`labels`: changed labels found, %", "`labels`: pictures doubted"]
    titles += ["`cluster`: adjusted Rand index", "`cluster`: count"]
    for column, (title, digits) in enumerate(zip(titles, (1, 0, 2, 1), strict=True)):
        values = {name: np.array(x)[:, column] for name, x in results.items()}
        cells = {
            k: f"{x.mean():.{digits}f} ± {x.std(ddof=1):.{digits}f}" for k, x in values.items()
        }
        print_row(title, cells.__getitem__)
    print_row("`eval`: top-1, %", lambda name: f"{run.evaluate(data=root / name)['top1']:.2f}")

    def strangest(name: str) -> set[str]:
        ranked = dict.fromkeys(picture_of(row["id"]) for row in galleries[name].outliers())
        return set(list(ranked)[:STRANGEST])

    title = f"`outliers`: pictures shared by the first {STRANGEST}"
    print_row(title, lambda name: str(len(strangest(name) & strangest("plain"))))


def print_times(workdir: str, root: Path) -> None:
    for job in "labels", "eval", "cluster", "outliers":

        def least(name: str, job: str = job) -> str:
            source = f"--{'data' if job == 'eval' else 'gallery'}={root / name}"
            took = [seconds(lambda: instdisc(job, workdir, source)) for _ in range(sized(3, 1))]
            return f"{min(took):.1f}"

        print_row(f"`{job}`: seconds", least)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("run")
    options.add_argument("source", help=folders.HELP)
    options.add_argument("--count", type=int, default=5000, help="the most pictures to take")
    options.add_argument("--keep", type=Path, metavar="FOLDER")
    options.add_argument("--only", choices=("errors", "jobs", "times"))
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = given.keep or Path(temporary)
        workdir = str(root / "run")
        if not (root / "run").exists():
            split = folders.drawn(folders.opened(given.source).whole(), given.count)
            write_copies(folders.write(split, root / "plain", labelled=True), root / "copied")
            shutil.copytree(given.run, workdir)
        if given.only in (None, "errors"):
            print_errors(instdisc_jax.load(workdir).gallery(root / "copied"))
        if given.only in (None, "jobs"):
            print_jobs(workdir, root)
        if given.only in (None, "times"):
            print_times(workdir, root)


if __name__ == "__main__":
    main()
