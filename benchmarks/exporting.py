"""Our ONNX export in turn with PyTorch's exports of the same network, all in ONNX Runtime.

Ours takes any batch size and normalises its input. PyTorch's are exported for the one batch size.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from benchmarks.embedding import MODELS, rate
from benchmarks.measuring import Entrant, apart, in_turn, instdisc, parser, processor, sized
from instdisc_jax.data.workers import cores

SIDE = 224
SOURCES = {"dinov2": "hf:facebook/dinov2-small"}
SOURCES |= {name: f"hf:timm/{name}.a1_in1k" for name in ("resnet50", "resnet18")}
EXPORTERS = "torchscript", "dynamo"


def export_theirs(name: str, batch_size: int, exporter: str, file: Path) -> None:
    import timm
    import torch

    more: dict[str, Any] = {} if name.startswith("resnet") else {"img_size": SIDE}
    net = timm.create_model(MODELS[name][1], num_classes=0, **more).eval()
    images, dynamo = torch.zeros(batch_size, 3, SIDE, SIDE), exporter == "dynamo"
    torch.onnx.export(net, (images,), file, input_names=["images"], dynamo=dynamo, verbose=False)


def in_runtime(file: Path, batch_size: int) -> Callable[[], float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(file, options)
    images = np.random.default_rng(0).random((batch_size, 3, SIDE, SIDE), np.float32)
    work = functools.partial(session.run, None, {"images": images})
    return functools.partial(rate, work, batch_size)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=SOURCES, default=["dinov2", "resnet50"])
    options.add_argument("--batches", nargs="+", type=int, default=sized([1, 8], [1]))
    options.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    options.add_argument("--rounds", type=int, default=sized(7, 1))
    given = options.parse_args()
    print(f"{processor()}; ONNX Runtime {onnxruntime.__version__}", flush=True)
    for name in given.models:
        with tempfile.TemporaryDirectory() as folder:
            files = {who: Path(folder, f"{who}.onnx") for who in ("ours", *given.exporters)}
            instdisc("import", SOURCES[name], f"--workdir={folder}/run")
            instdisc("export", f"{folder}/run", "--format=onnx", f"--out={files['ours']}")
            for size in given.batches:
                for exporter in given.exporters:
                    apart(export_theirs, name, size, exporter, files[exporter])
                entrants = {who: Entrant(in_runtime, (file, size)) for who, file in files.items()}
                results = in_turn(entrants, given.rounds)
                ours, *peers = results.values()
                fastest = max(peers, key=lambda peer: np.median(peer.rates))
                each = "; ".join(f"{who} {result:.1f}" for who, result in results.items())
                ratio = f"{fastest.over(ours):.2f} times the time of the fastest"
                print(f"{name}, batch {size}: {ratio}; {each}", flush=True)


if __name__ == "__main__":
    main()
