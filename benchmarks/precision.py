"""What bfloat16 changes on a CPU: pretrained embeddings, and the demo's accuracy over three seeds.

It runs on any CPU, since one without the instructions rounds as they do.
"""

import json
import os
import tempfile

import numpy as np

import instdisc_jax
from benchmarks.measuring import SHORT_DEMO, flags, instdisc, parser, sized
from instdisc_jax.data.sources import open_source

PRECISIONS = {"float32": "0", "bfloat16": "1"}


def least_cosine(model: str, photos: list[str]) -> float:
    found = []
    with tempfile.TemporaryDirectory() as run:
        if model.startswith("hf:"):
            instdisc("import", model, f"--workdir={run}")
        for switch in PRECISIONS.values():
            os.environ["INSTDISC_CPU_BFLOAT16"] = switch
            found.append(instdisc_jax.load(run if os.listdir(run) else model).embed(photos))
    return float(np.min((found[0] * found[1]).sum(1)))


def demo_accuracy(seed: int) -> float:
    changes = {"seed": seed, "eval.baselines": False, "eval.every_epochs": 0}
    with tempfile.TemporaryDirectory() as run:
        instdisc("train", "demo", f"--workdir={run}", *flags(changes | SHORT_DEMO))
        return json.loads(instdisc("eval", run, "--json"))["top1"]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("photos", metavar="FOLDER")
    models = ["hf:facebook/dinov2-small", "hf:timm/resnet50.a1_in1k"]
    options.add_argument("--models", nargs="*", default=models, help="or runs")
    options.add_argument("--seeds", type=int, default=3)
    given = options.parse_args()
    dataset = open_source(given.photos)
    photos = [f"{dataset.folder}/{name}" for name in dataset.train.ids[: sized(64, 1)]]
    for model in given.models:
        print(f"{model}: the least cosine is {least_cosine(model, photos):.5f}", flush=True)
    for name, switch in PRECISIONS.items():
        os.environ["INSTDISC_CPU_BFLOAT16"] = switch
        print(f"The demo in {name}:", *map(demo_accuracy, range(given.seeds)), flush=True)


if __name__ == "__main__":
    main()
