"""`cluster` beside scikit-learn's KMeans, and how many changed labels `labels` finds; five seeds.

Takes .npz files with `labels`, and with `embeddings` as `instdisc embed` writes them or `features`
as benchmarks.pretrained caches them.
"""

from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks.measuring import parser, sized
from instdisc_jax.gallery.neighbors import unit
from instdisc_jax.jobs import clustering, labelling

SEEDS, CHANGED = sized(5, 2), 0.05


def measure(points: np.ndarray, truth: np.ndarray, seed: int) -> list[float]:
    classes, random = truth.max() + 1, np.random.default_rng(seed)
    plain = KMeans(classes, n_init=10, random_state=seed).fit_predict(points)
    given, chosen = (clustering.cluster(points, count, seed).assigned for count in (classes, None))
    changed, labels = random.permutation(len(truth))[: round(CHANGED * len(truth))], truth.copy()
    labels[changed] = (truth[changed] + random.integers(1, classes, len(changed))) % classes
    doubted = labelling.doubts(points, labels).rows
    indices = [adjusted_rand_score(truth, x) for x in (plain, given, chosen)]
    return [*indices, chosen.max() + 1, len(doubted), 100 * np.isin(changed, doubted).mean()]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("files", nargs="+", type=Path)
    print("| Set | KMeans | `cluster --count` | `cluster` | Its count | Doubted | Changed, % |")
    for path in options.parse_args().files:
        with np.load(path) as file:
            points = unit(file["embeddings" if "embeddings" in file else "features"])
            truth = np.unique(file["labels"], return_inverse=True)[1]
        results = np.array([measure(points, truth, seed) for seed in range(SEEDS)])
        columns = zip(results.T, (2, 2, 2, 0, 0, 0), strict=True)
        cells = [f"{x.mean():.{n}f} ± {x.std(ddof=1):.{n}f} |" for x, n in columns]
        print(f"| {path.stem}: {len(truth):,} in {truth.max() + 1} classes |", *cells, flush=True)


if __name__ == "__main__":
    main()
