"""Embedding, in turn with PyTorch (eager, compiled, and autocast) and with ONNX Runtime.

Ours goes from uint8 pixels to embeddings. The peers run the network alone, and each takes the
quicker of our batch size and of `PEER_BATCH`. On a CPU, autocast is entered only with bfloat16.
"""

import functools
import io
import itertools
from collections.abc import Callable
from typing import Any

from benchmarks import measuring
from benchmarks.measuring import Entrant, apart, in_turn, parser, seconds, settings_of, sized

SECONDS, PEER_BATCH = sized(1.5, 0.01), sized(16, 4)  # A turn takes at least so long.
# Our keys and timm's name for each network. Speed does not depend on the weights.
MODELS: dict[str, tuple[dict[str, Any], str]] = {
    "resnet18": ({"model.name": "resnet18"}, "resnet18"),
    "resnet50": ({"model.name": "resnet50"}, "resnet50"),
    "vit": ({"model.name": "vit_small"}, "vit_small_patch16_224"),
    "dinov2": ({"model.name": "vit_small", "model.patch": 14}, "vit_small_patch14_dinov2"),
}
Work = Callable[[], object]


def rate(work: Work, batch_size: int) -> float:
    spent, count = 0.0, 0
    while spent < SECONDS:
        spent, count = spent + seconds(work), count + batch_size
    return count / spent


def _embedder(name: str, side: int, half: bool, weights: bool = True) -> Any:
    from instdisc_jax import devices
    from instdisc_jax.runs.embedding import Embedder, untrained

    changes = {"data.image_size": side, "model.half_precision": half}
    settings = settings_of("imagenet", MODELS[name][0] | changes)
    return Embedder.of(settings, devices.replicate(untrained(settings)) if weights else None)


def our_batch_size(name: str, side: int) -> int:
    return _embedder(name, side, False, weights=False).batch_size(sized(10**6, 1))


def ours(name: str, side: int, size: int, half: bool) -> Callable[[], float]:
    import numpy as np

    embedder = _embedder(name, side, half)
    pixels = np.random.default_rng(0).integers(0, 256, (size, side, side, 3), np.uint8)
    return lambda: rate(lambda: embedder(pixels), size)


def _peer(net: Any, images: Any, kind: str) -> Work:
    import torch

    if kind == "ONNX Runtime":
        import onnxruntime

        torch.onnx.export(net, (images,), file := io.BytesIO(), input_names=["x"], dynamo=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(file.getvalue(), options)
        return functools.partial(session.run, None, {"x": images.cpu().numpy()})
    net, images = (x.to(memory_format=torch.channels_last) for x in (net, images))
    # Freezing folds BatchNorm into the convolutions, and packs the weights once.
    forward = torch.compile(net, dynamic=False, options={"freezing": True})
    forward = forward if "compiled" in kind else net

    def work() -> object:
        with (
            torch.no_grad(),
            torch.autocast(images.device.type, torch.bfloat16, "autocast" in kind),
        ):
            return forward(images).cpu()

    return work


def theirs(name: str, side: int, size: int, kind: str) -> Callable[[], float]:
    import timm
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    more: dict[str, Any] = {} if name.startswith("resnet") else {"img_size": side}
    net, rates = timm.create_model(MODELS[name][1], num_classes=128, **more).eval().to(device), []
    for batch in {size, PEER_BATCH}:
        work = _peer(net, torch.randn(batch, 3, side, side, device=device), kind)
        work()
        rates.append(functools.partial(rate, work, batch))
    return max(rates, key=lambda measure: measure())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options.add_argument("--sides", nargs="+", type=int, default=[224])
    measuring.add_peer_flags(options)
    given = options.parse_args()
    half, kinds = measuring.peer_kinds(given)
    for name, side in itertools.product(given.models, given.sides):
        task = name, side, apart(our_batch_size, name, side)
        entrants = {"ours": Entrant(ours, (*task, half))}
        entrants |= {kind: Entrant(theirs, (*task, kind)) for kind in (*kinds, "ONNX Runtime")}
        results = in_turn(entrants, given.rounds)
        first, *peers = results.values()
        each = "; ".join(f"{who} {result:.1f}" for who, result in results.items())
        print(
            f"{name} at {side} px: {first.over(*peers):.2f} times the fastest; {each}", flush=True
        )


if __name__ == "__main__":
    main()
