"""Trains with the defaults on a flat folder, and counts the search results in a query's class.

The queries are held-out images. Labels serve only to count.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from jaxtyping import Float

import instdisc_jax
from benchmarks.measuring import instdisc, parser, seconds
from instdisc_jax import devices
from instdisc_jax.data.sources import open_source
from instdisc_jax.evaluate import baselines, labelled
from instdisc_jax.evaluate.neighbors import nearest
from instdisc_jax.explore.gallery import sample
from instdisc_jax.runs.embedding import Embedder
from instdisc_jax.training import recipe


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folder", help="with train/CLASS/ and test/CLASS/")
    dataset = open_source(options.parse_args().folder)
    train, test = dataset.train, labelled.test_split(dataset)
    train, test = train.subset(sample(len(train), 5000)), test.subset(sample(len(test), 1000))
    with tempfile.TemporaryDirectory() as root:
        flat, run = Path(root, "flat"), f"{root}/run"
        flat.mkdir()
        for row, name in enumerate(train.ids):
            shutil.copy(f"{dataset.folder}/{name}", flat / f"{row}{Path(name).suffix}")
        print(f"Training took {seconds(lambda: instdisc('train', flat, f'--workdir={run}')):.0f} s")
        queries = [f"{dataset.folder}/{name}" for name in test.ids]
        found = json.loads(instdisc("search", run, *queries, "--json"))
        config = instdisc_jax.load(run).config
    rows = {"Trained": np.array([[int(Path(m["id"]).stem) for m in x["matches"]] for x in found])}

    untrained = Embedder.of(config, devices.replicate(recipe.untrained(config)))
    points: dict[str, list[Float[np.ndarray, "n F"]]] = {
        "Untrained": [untrained(split).values for split in (train, test)],
        "Raw pixels": [baselines.pixels(split, 32).values.astype("f4") for split in (train, test)],
    }
    points["Centred pixels"] = [x - x.mean(1, keepdims=True) for x in points["Raw pixels"]]
    rows |= {name: nearest(x, y, 10)[1] for name, (x, y) in points.items()}
    for name, matches in rows.items():
        share = (train.labels()[matches] == test.labels()[:, None]).mean()
        print(f"{name}: {share:.1%} of the first 10 results share the query's class")


if __name__ == "__main__":
    main()
