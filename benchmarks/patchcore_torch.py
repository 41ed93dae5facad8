"""PatchCore in plain PyTorch, written from its paper (Roth et al., 2022, arXiv 2106.08265).

Layers 2 and 3 of a ResNet, each averaged over 3 × 3; a greedy coreset in a random projection; the
farthest patch's distance, reweighted by its match's neighbours; a map blurred by 4 pixels.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms.functional import gaussian_blur, normalize, to_tensor

SIDE, _BATCH, _PROJECTED, _NEIGHBORS = 224, 16, 128, 9


def _patches(net: Any, files: Sequence[str]) -> Iterator[torch.Tensor]:
    """Yields each picture's patches, [784, C]."""
    for start in range(0, len(files), _BATCH):
        opened = (
            Image.open(x).convert("RGB").resize((SIDE, SIDE), 2) for x in files[start:][:_BATCH]
        )
        images = torch.stack([to_tensor(x) for x in opened])
        images = normalize(images, net.pretrained_cfg["mean"], net.pretrained_cfg["std"])
        maps = net(images.contiguous(memory_format=torch.channels_last))
        fine, coarse = (functional.avg_pool2d(x, 3, 1, 1) for x in maps)
        coarse = functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        yield from torch.cat([fine, coarse], 1).flatten(2).mT


def _coreset(patches: torch.Tensor, share: float) -> torch.Tensor:
    points = patches @ torch.randn(patches.shape[1], _PROJECTED, generator=torch.manual_seed(0))
    squares, gaps, chosen = points.square().sum(1), torch.full((len(points),), torch.inf), [0]
    while len(chosen) < share * len(points):
        last = chosen[-1]
        gaps = torch.minimum(
            gaps, torch.addmv(squares + squares[last], points, points[last], alpha=-2)
        )
        chosen.append(int(gaps.argmax()))
    return patches[chosen]


@torch.inference_mode()
def inspect(
    model: str, good: Sequence[str], new: Sequence[str], share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the new pictures' scores [n] and maps [n, SIDE, SIDE]."""
    net = timm.create_model(model, pretrained=True, features_only=True, out_indices=(2, 3))
    net = net.eval().to(memory_format=torch.channels_last)
    bank, scores, maps = _coreset(torch.cat(list(_patches(net, good))), share), [], []
    for patches in _patches(net, new):
        distances, matches = torch.cdist(patches, bank).min(1)
        worst = distances.argmax()
        around = torch.cdist(bank[matches[worst], None], bank)[0].topk(
            min(_NEIGHBORS, len(bank)), largest=False
        )
        weight = 1 - torch.cdist(patches[worst, None], bank[around.indices])[0].softmax(0)[0]
        scores.append(float(weight * distances[worst]))
        heat = functional.interpolate(distances.view(1, 1, SIDE // 8, -1), SIDE, mode="bilinear")
        maps.append(gaussian_blur(heat[0], 33, 4)[0].numpy())
    return np.array(scores), np.stack(maps)
