"""Whole commands on a stored gallery: their time and memory, the index's recall, and a kill.

jobs    generates embeddings, stores them as those of synthetic:N, and runs each job on them
recall  compares the index with an exact search, on those embeddings or on those of --file
kill    kills the embedding of --source midway, and measures the work that is lost
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import instdisc_jax
from benchmarks.measuring import MAIN, apart, parser, sized
from instdisc_jax.data.sources import open_source
from instdisc_jax.gallery import approximate, catalog, neighbors, sketches
from instdisc_jax.gallery.rows import sample
from instdisc_jax.gallery.store import NOTES


def generated(labels: np.ndarray, width: int) -> np.ndarray:
    """Returns unit vectors in 30 overlapping groups a class. Each group spreads over 16 directions
    of its own, with noise in all.
    """
    random, points = np.random.default_rng(0), np.empty((len(labels), width), np.float32)
    groups = 30 * labels + random.choice(30, len(labels), p=random.dirichlet(np.ones(30)))
    centres = random.standard_normal((labels.max() + 1, width), np.float32)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        offset, *axes = random.standard_normal((17, width), np.float32)
        spread = random.standard_normal((len(rows), 16), np.float32) @ axes / 4
        noise = random.standard_normal((len(rows), width), np.float32)
        points[rows] = neighbors.unit(centres[group // 30] + 0.7 * offset + spread + 0.5 * noise)
    return points


def store_generated(workdir: Path, source: str) -> None:
    run, dataset = instdisc_jax.load(workdir), open_source(source)
    split = dataset.whole()
    noise = np.random.default_rng(0).bytes(len(split) * sketches.NOTES.itemsize)
    notes = np.frombuffer(bytearray(noise), sketches.NOTES)  # So that copies are looked for.
    notes["size"], notes["lossless"] = (500, 375), False
    points = generated(split.labels(), run.settings.model.dim)
    notes["digest"] |= 1
    run.store.save_catalog(catalog.listed(dataset)._replace(digests=notes["digest"].copy()))
    for name, values in (NOTES, notes), ("embedding", points):
        run.store.column(run.encoder, name).add(notes["digest"], values)


def start(*arguments: object) -> "subprocess.Popen[bytes]":
    return subprocess.Popen([*MAIN, *map(str, arguments)], stdout=subprocess.DEVNULL)


def cost(*arguments: object) -> str:
    began = time.perf_counter()
    _, status, usage = os.wait4(start(*arguments).pid, 0)
    assert not status
    return f"{time.perf_counter() - began:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.1f} GB"


def jobs(run: Path, count: int, only: list[str] | None) -> None:
    source, out = f"synthetic:{count - 1000}", run.parent / "out"  # It adds 1,000 test pictures.
    apart(store_generated, run, source)  # A child's peak memory would start from ours.
    gallery, table = f"--gallery={source}", f"--out={out}.csv"
    commands = {
        "search": ["train/0", gallery],
        "select": ["--count=100", gallery],
        "cluster": [gallery, table],
        "classify": [source, "--gallery=synthetic:1000", f"--out={out}-classes.csv"],
        "embed": [source, "--whole", f"--out={out}.npz"],
        "outliers": [gallery, f"--out={out}-outliers.csv"],
        "labels": [gallery, f"--out={out}-labels.csv"],
    }
    for name in only or commands:
        print(f"| `{name}` | {cost(name, run, *commands[name])} |", flush=True)


def recall(points: np.ndarray) -> None:
    queries = points[sample(len(points), 1000)]
    index = approximate.Index(points, np.arange(len(points)))
    for k in 5, 50:  # As `outliers` and `labels` ask. A query's first match is itself.
        exact, found = neighbors.nearest(points, queries, k + 1)[1], index.search(queries, k + 1)[1]
        share = (exact[:, 1:, None] == found[:, None]).any(2).mean()
        print(f"Recall of the {k} nearest among {len(points):,}: {share:.1%}")


def kill(run: Path, source: str) -> None:
    command = "embed", run, source, "--whole", f"--out={run.parent / 'out.npz'}"
    total, child = len(open_source(source).whole()), start(*command)

    def parts() -> list[Path]:
        return list(run.glob("galleries/columns/*/embedding-*/*.npy"))

    def saved() -> int:
        return sum(len(np.load(part, "r")) for part in parts())

    while child.poll() is None and saved() < total / 3:
        time.sleep(0.5)
    time.sleep(sized(10, 0))  # Between two saves.
    if child.poll() is not None:
        print("The embedding ended before it could be killed; give more pictures.")
        return
    child.kill()
    child.wait()
    lost = time.time() - max(part.stat().st_mtime for part in parts())
    print(f"Killed with {saved():,} of {total:,} pictures saved, and {lost:.0f} s of work unsaved.")
    began = time.perf_counter()
    assert not start(*command).wait()
    print(f"The second start takes {time.perf_counter() - began:.0f} s.")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("stage", choices=("jobs", "recall", "kill"))
    options.add_argument("run")
    options.add_argument("--count", type=int, default=sized(1_000_000, 1200))
    options.add_argument("--only", nargs="+", metavar="JOB")
    options.add_argument("--file", help="of `instdisc embed`")
    options.add_argument("--source")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as root:
        run = shutil.copytree(given.run, Path(root, "run"))
        if given.stage == "jobs":
            jobs(run, given.count, given.only)
        elif given.stage == "kill":
            kill(run, given.source)
        elif given.file:
            recall(np.load(given.file)["embeddings"])
        else:
            width = instdisc_jax.load(run).settings.model.dim
            recall(generated(np.arange(given.count) % 10, width))


if __name__ == "__main__":
    main()
