"""A recipe of ours in PyTorch: swift_deep, an MLP head, two views, three terms and Muon.

As with the tuned peer, the views are already on the device and are not augmented.
"""

import math
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ROWS, NEGATIVES, DIM, SIDE = 50_000, 1024, 128, 24
TEMPERATURE, SOFT_TEMPERATURE, RATE = 0.1, 0.04, 0.001


def _unit(inputs: int, outputs: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class SwiftDeep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stem = nn.Conv2d(3, 64, 4, 2, 1, bias=False)
        self.stem = nn.Sequential(stem, nn.MaxPool2d(2), nn.BatchNorm2d(64), nn.ReLU(inplace=True))
        widths = (64, 128), (128, 128), (128, 256), (256, 256)
        self.units = nn.ModuleList(_unit(*x) for x in widths)
        hidden = nn.Linear(256, 256, bias=False), nn.BatchNorm1d(256), nn.ReLU(inplace=True)
        self.head = nn.Sequential(*hidden, nn.Linear(256, DIM))

    def forward(self, x: Tensor) -> Tensor:
        x = self.units[0](self.stem(x))
        x = self.units[2](F.max_pool2d(x + self.units[1](x), 2))
        return self.head((x + self.units[3](x)).mean((2, 3)))


def _orthogonalised(update: Tensor) -> Tensor:
    x = update.reshape(len(update), -1)
    x = x / (x.norm() + 1e-7)
    tall = x.shape[0] > x.shape[1]
    x = x.T if tall else x
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(
            x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445
        )
    return 0.2 * max(x.shape) ** 0.5 * (x.T if tall else x).reshape(update.shape)


def _loss(features: Tensor, own: Tensor, rows: Tensor) -> Tensor:
    queries, others = features / TEMPERATURE, features.flip(0)
    positive, scores = (queries * own).sum(-1), queries @ rows.T
    total = scores.logsumexp(-1)
    bank = torch.logaddexp(positive, total) - positive
    targets = (F.normalize(own + others.detach(), dim=-1) @ rows.T / SOFT_TEMPERATURE).softmax(-1)
    soft = total - (targets * scores).sum(-1)
    fresh = -(queries @ others.mT).log_softmax(-1).diagonal(dim1=1, dim2=2)
    return (0.5 * bank + soft + fresh).mean()


def trainer(batch: int, eager: bool, autocast: bool) -> Callable[[int], float]:
    """Returns a function that takes so many steps, and returns the images a second."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = SwiftDeep().to(device, memory_format=torch.channels_last)
    momenta = {x: torch.zeros_like(x) for x in net.parameters() if x.ndim > 1}
    adam = torch.optim.Adam([x for x in net.parameters() if x.ndim == 1], RATE, fused=True)
    bank = F.normalize(torch.randn(ROWS, DIM, device=device))
    views = torch.randn(2 * batch, 3, SIDE, SIDE).to(device, memory_format=torch.channels_last)
    index = torch.randperm(ROWS, device=device)[:batch]

    def forward(own: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            features = net(views)
        features = F.normalize(features.float()).view(2, batch, DIM)
        return _loss(features, own, rows), features.detach()

    run = forward if eager else torch.compile(forward)

    def step() -> Tensor:
        net.zero_grad()
        own = bank[index]
        loss, features = run(own, bank[torch.randint(ROWS, (NEGATIVES,), device=device)])
        loss.backward()
        adam.step()
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=autocast):
            for weight, momentum in momenta.items():
                update = _orthogonalised(weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9))
                weight.mul_(1 - 0.1 * RATE).sub_(update, alpha=RATE)
        bank[index] = F.normalize(own + features.mean(0))
        return loss

    def rate(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            loss = step()
        if not math.isfinite(loss.item()):
            raise FloatingPointError("the loss is not finite, so the timing is void")
        return steps * batch / (time.perf_counter() - start)

    return rate
