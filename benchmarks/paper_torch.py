"""The paper's CIFAR-10 training in plain PyTorch and torchvision, written from the method.

Its network is our `tiny` encoder, with PyTorch's own initialisation.
"""

from collections.abc import Iterator

import numpy as np
import torch
from jaxtyping import UInt8
from PIL import Image
from torch import nn
from torch.nn.functional import normalize
from torchvision import transforms

DIM, TEMPERATURE, BANK_MOMENTUM = 128, 0.1, 0.5
RATE, Z_MOMENTUM = 0.01, 0.9  # On a few thousand images, 0.03 with a frozen Z diverges.
_AUGMENT = transforms.Compose(
    [
        transforms.RandomResizedCrop(32, scale=(0.2, 1.0)),
        transforms.ColorJitter(0.4, 0.4, 0.4, 0.4),
        transforms.RandomGrayscale(0.2),
    ]
)
_STANDARDISE = transforms.Normalize((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))

Images = UInt8[np.ndarray, "n 32 32 3"]


def _network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in (3, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(inputs, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    dense = nn.Linear(1024, 256, bias=False), nn.BatchNorm1d(256), nn.ReLU()
    return nn.Sequential(*layers, nn.Flatten(), *dense, nn.Linear(256, DIM))


def _encode(net: nn.Module, images: Images) -> torch.Tensor:
    return normalize(net(_STANDARDISE(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)))


@torch.no_grad()
def _embed(net: nn.Module, images: Images) -> np.ndarray:
    net.eval()
    return torch.cat([_encode(net, x) for x in np.array_split(images, 10)]).numpy()


def train(
    images: Images, queries: Images, seed: int, epochs: int, batch: int, negatives: int, every: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the embeddings of `images` and `queries`: untrained, and `every` so many epochs."""
    torch.manual_seed(seed)
    net, count, z = _network(), len(images), None
    optimizer = torch.optim.SGD(net.parameters(), RATE, 0.9, weight_decay=5e-4)
    milestones = [round(share * epochs) for share in (0.6, 0.8)]
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones)
    bank, pictures = normalize(torch.randn(count, DIM)), list(map(Image.fromarray, images))
    yield _embed(net, images), _embed(net, queries)

    for epoch in range(1, epochs + 1):
        net.train()
        for index in torch.randperm(count).split(batch):
            features = _encode(net, np.stack([_AUGMENT(pictures[i]) for i in index.tolist()]))
            rows = torch.cat([index[:, None], torch.randint(count, (len(index), negatives))], 1)
            scores = ((features @ bank.T).gather(1, rows) / TEMPERATURE).exp()
            estimate = count * scores.mean().item()
            z = Z_MOMENTUM * z + (1 - Z_MOMENTUM) * estimate if z else estimate
            is_data = scores / z / (scores / z + negatives / count + 1e-7)
            loss = -(is_data[:, 0].log() + (1 - is_data[:, 1:]).log().sum(1)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            bank[index] = normalize(features.detach().lerp(bank[index], BANK_MOMENTUM))
        schedule.step()
        if epoch % every == 0:
            yield _embed(net, images), _embed(net, queries)
