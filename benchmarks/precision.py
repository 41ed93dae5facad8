"""How much bfloat16 changes pretrained embeddings on a CPU.

It runs on any CPU, since one without the instructions rounds as they do.
"""

import os
import tempfile

import numpy as np

import instdisc_jax
from benchmarks.measuring import instdisc, parser, sized
from instdisc_jax.data.sources import open_source


def least_cosine(model: str, photos: list[str]) -> float:
    found = []
    with tempfile.TemporaryDirectory() as run:
        if model.startswith("hf:"):
            instdisc("import", model, f"--workdir={run}")
        for switch in "0", "1":
            os.environ["INSTDISC_CPU_BFLOAT16"] = switch
            found.append(instdisc_jax.load(run if os.listdir(run) else model).embed(photos))
    return float(np.min((found[0] * found[1]).sum(1)))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("photos", metavar="FOLDER")
    models = ["hf:facebook/dinov2-small", "hf:timm/resnet50.a1_in1k"]
    options.add_argument("--models", nargs="+", default=models, help="or runs")
    given = options.parse_args()
    dataset = open_source(given.photos)
    photos = [f"{dataset.folder}/{name}" for name in dataset.train.ids[: sized(64, 1)]]
    for model in given.models:
        print(f"{model}: the least cosine is {least_cosine(model, photos):.5f}", flush=True)


if __name__ == "__main__":
    main()
