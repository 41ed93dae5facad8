"""`classify` from 100 labels that `select` chose, and from 100 at random; five seeds.

The labels are of the run's training pictures, and the accuracy is on its test pictures.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np

import instdisc_jax
from benchmarks import folders
from benchmarks.measuring import parser, sized
from instdisc_jax.data.sources import open_source
from instdisc_jax.evaluate import labelled
from instdisc_jax.jobs import labelling

LABELS = sized(100, 10)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("run")
    run = instdisc_jax.load(options.parse_args().run)
    dataset = open_source(run.config.data.source)
    train, test = (
        folders.drawn(dataset.train, 5000),
        folders.drawn(labelled.test_split(dataset), 2000),
    )
    with tempfile.TemporaryDirectory() as root:
        pool, asked = (str(folders.write(x, Path(root, str(len(x))))) for x in (train, test))
        gallery, others, accuracies = run.gallery(pool), run.gallery(asked), dict[str, list]()
        for seed in range(5):
            chance = np.random.default_rng(seed).permutation(len(train))[:LABELS].tolist()
            chosen = labelling.select(gallery.embeddings, LABELS, seed)
            for name, rows in ("select", chosen), ("random", chance):
                lines = (f"{gallery.path(row)},{train.label(row)}" for row in rows)
                (listed := Path(root, "labels.csv")).write_text("\n".join(["path,label", *lines]))
                labels = [int(row["label"]) for row in others.classify(listed)]
                accuracies.setdefault(name, []).append(100 * np.equal(labels, test.labels()).mean())
    for name, x in accuracies.items():
        print(f"{name}: {statistics.mean(x):.1f} ± {statistics.stdev(x):.1f}", np.round(x, 1))


if __name__ == "__main__":
    main()
