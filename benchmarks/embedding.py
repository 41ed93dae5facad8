"""The ResNets' forward pass in float32, in turn with PyTorch's, on the batches that we embed."""

import itertools
from collections.abc import Callable

from benchmarks.measuring import Entrant, apart, in_turn, parser, seconds, settings_of

SECONDS = 1.5  # Of a turn, at least.


def _rate(work: Callable[[], object], batch_size: int) -> float:
    spent, count = 0.0, 0
    while spent < SECONDS:
        spent, count = spent + seconds(work), count + batch_size
    return count / spent


def our_batch_size(side: int) -> int:
    from instdisc_jax.runs.embedding import Embedder

    config = settings_of("imagenet", {"data.image_size": side})
    return Embedder.of(config, None).batch_size(10**6)


def ours(name: str, side: int, size: int) -> Callable[[], float]:
    """From uint8 pixels on the host to embeddings there."""
    import numpy as np

    from instdisc_jax import devices
    from instdisc_jax.runs.embedding import Embedder, untrained

    config = settings_of("imagenet", {"model.name": name, "data.image_size": side})
    embedder = Embedder.of(config, devices.replicate(untrained(config)))
    pixels = np.random.default_rng(0).integers(0, 256, (size, side, side, 3), np.uint8)
    return lambda: _rate(lambda: devices.joined(embedder.forward(pixels)), size)


def theirs(name: str, side: int, size: int, eager: bool) -> Callable[[], float]:
    """The network alone, channels last."""
    import torch
    import torchvision

    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = torchvision.models.get_model(name, num_classes=128).eval()
    net = net.to(device, memory_format=torch.channels_last)
    forward = torch.inference_mode()(net if eager else torch.compile(net))
    images = torch.randn(size, 3, side, side).to(device, memory_format=torch.channels_last)
    return lambda: _rate(lambda: forward(images).cpu(), size)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", default=["resnet18", "resnet50"])
    options.add_argument("--sides", nargs="+", type=int, default=[32, 64, 96, 224])
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--eager", action="store_true", help="leave out the compiled peer")
    given = options.parse_args()
    for name, side in itertools.product(given.models, given.sides):
        size = apart(our_batch_size, side)
        entrants = {"ours": Entrant(ours, (name, side, size))}
        entrants["eager"] = Entrant(theirs, (name, side, size, True))
        if not given.eager:
            entrants["compiled"] = Entrant(theirs, (name, side, size, False))
        results = in_turn(entrants, given.rounds)
        first, *peers = results.values()
        each = "; ".join(f"{who} {result:.0f}" for who, result in results.items())
        print(f"{name}, {size} × {side} px: {first.over(*peers):.2f} times; {each}", flush=True)


if __name__ == "__main__":
    main()
