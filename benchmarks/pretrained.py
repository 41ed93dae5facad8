"""Pretrained encoders on three sets: frozen, frozen and whitened, and adapted.

quality  kNN, clustering and outliers, on seeded samples whose features are kept in --cache
time     `train --init` against embedding once, on a folder of the first set's sample
"""

import functools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from benchmarks import features
from benchmarks.measuring import instdisc, parser, seconds, sized
from instdisc_jax import devices
from instdisc_jax.evaluate import whitening
from instdisc_jax.evaluate.labelled import Examples
from instdisc_jax.gallery import neighbors, voting
from instdisc_jax.jobs import clustering, outliers
from instdisc_jax.training import adapting

KS, TEMPERATURE, SEEDS = (20, 200), 0.1, sized(20, 8)

Set = dict[str, np.ndarray]  # As `features.pooled` gives.


def _whitened(fitted: np.ndarray, x: np.ndarray) -> np.ndarray:
    train, test = (Examples(devices.take_share(y), np.zeros(len(y), int)) for y in (fitted, x))
    return whitening.whitened(train, test)[1].values[: len(x)]


# Each takes the features to fit to, and those to embed.
HEADS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "frozen": lambda _, x: x,
    "whitened": _whitened,
    "adapted": lambda fitted, x: x @ adapting.fit(fitted).matrix,
}


def _columns(data: Set) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(data["labels"], return_inverse=True)[1], data["split"] == "train"


def accuracy(points: np.ndarray, data: Set, k: int) -> float:
    labels, train = _columns(data)
    similarity, rows = neighbors.nearest(points[train], points[~train], k)
    vote = voting.vote(similarity, labels[train][rows], TEMPERATURE, labels.max() + 1)
    return 100 * (vote.ranked[:, 0] == labels[~train]).mean()


def scores(points: np.ndarray, data: Set) -> list[str]:
    """Returns kNN at each k, then the adjusted Rand index of KMeans and of `cluster`."""
    labels, train = _columns(data)
    x, count = neighbors.unit(points[train]), labels.max() + 1
    plain = [KMeans(count, n_init=1, random_state=seed).fit_predict(x) for seed in range(SEEDS)]
    ours = [clustering.cluster(x, count, seed).assigned for seed in range(SEEDS // 4)]
    cells = [f"{accuracy(points, data, k):.1f}" for k in KS]
    for partitions in plain, ours:
        found = [adjusted_rand_score(labels[train], x) for x in partitions]
        cells.append(f"{np.mean(found):.3f} ± {np.std(found, ddof=1) / len(found) ** 0.5:.3f}")
    return cells


def outlier_auroc(head: str, data: Set, one_normal: bool) -> float:
    """Returns the mean AUROC for outsiders, with each class as the only normal or the only new."""
    (labels, train), x, found = _columns(data), data["features"], []
    for kind in range(labels.max() + 1):
        inside = (labels == kind) == one_normal
        normal = train & inside
        points = HEADS[head](x[normal], x)
        strangeness = outliers.of_neighbors(
            neighbors.nearest(points[normal], points[~train], 5)
        ).scores
        found.append(roc_auc_score(~inside[~train], strangeness))
    return float(np.mean(found))


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def quality(sets: dict[str, Set]) -> None:
    for name, data in sets.items():
        fitted = data["features"][data["split"] == "train"]
        for head, embed in HEADS.items():
            rest = [x for x in sets.values() if x is not data]
            elsewhere = [accuracy(embed(fitted, x["features"]), x, KS[0]) for x in rest]
            cells = scores(embed(fitted, data["features"]), data)
            cells += [f"{outlier_auroc(head, data, x):.3f}" for x in (True, False)]
            row(name, head, *cells, f"{np.mean(elsewhere):.1f}" if rest else "")


def time(model: str, found: features.Sample, count: int) -> None:
    with tempfile.TemporaryDirectory() as root:
        folder, source = Path(root, "pictures"), features.MODELS[model]
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.jpg").write_bytes(bytes(found.pictures.read(number)))
        query = shutil.copy(folder / "0.jpg", root)
        frozen, adapted = f"{root}/frozen", f"{root}/adapted"
        commands = {
            "import": ("import", source, f"--workdir={frozen}"),
            "embed": ("embed", frozen, folder, "--whole", f"--out={root}/out.npz"),
            "train --init": ("train", folder, f"--init={source}", f"--workdir={adapted}"),
            "first search": ("search", adapted, query),
        }
        for name, command in commands.items():
            row(model, name, f"{seconds(functools.partial(instdisc, *command)):.1f} s")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("stage", choices=("quality", "time"))
    options.add_argument("--clothes", help="the folder of clothing-dataset-small")
    options.add_argument("--steel", help="NEU-DET's folder IMAGES")
    options.add_argument("--cifar100", help="a folder with train/CLASS and test/CLASS")
    options.add_argument("--models", nargs="+", choices=features.MODELS, default=features.MODELS)
    options.add_argument("--cache", type=Path, default=Path("runs/features"))
    options.add_argument("--count", type=int, default=sized(600, 8), help="of pictures to time")
    given = options.parse_args()
    sources = {name: getattr(given, name) for name in features.SIZES if getattr(given, name)}
    if not sources:
        options.error("give at least one of --clothes, --steel and --cifar100")
    first = next(iter(sources.items()))
    given.cache.mkdir(parents=True, exist_ok=True)
    for model in given.models:
        if given.stage == "time":
            time(model, features.sample(*first), given.count)
            continue
        sets = {name: features.pooled(given.cache, model, name, x) for name, x in sources.items()}
        names = [*(f"kNN, k = {k}" for k in KS), "KMeans", "cluster"]
        row(model, "", *names, "One class normal", "One class new", "kNN on the other sets")
        quality(sets)


if __name__ == "__main__":
    main()
