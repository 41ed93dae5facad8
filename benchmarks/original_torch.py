"""The original's way, written from the method: eager float32 PyTorch, negatives for each image."""

from collections.abc import Callable

import torch
from torch.nn.functional import normalize

from benchmarks.tuned_torch import DIM, NEGATIVES, TEMPERATURE, workload


def bank_step(bank: torch.Tensor, features: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """Samples, scores, takes NCE's gradient and updates the rows. Gives the loss."""
    rows = torch.randint(len(bank), (len(index), 1 + NEGATIVES), device=bank.device)
    rows[:, 0] = index
    gathered = bank.index_select(0, rows.flatten()).view(*rows.shape, DIM)
    scores = torch.bmm(gathered, features[:, :, None])[..., 0] / TEMPERATURE
    probability, noise = scores.exp() / (2.22 * len(bank)), NEGATIVES / len(bank)
    is_data = probability / (probability + noise)
    loss = -(is_data[:, 0].log() + (1 - is_data[:, 1:]).log().sum(1)).mean()
    loss.backward()
    bank[index] = normalize(bank[index] + features.detach())
    return loss.detach()


def stepper(name: str, batch_size: int) -> Callable[[int], None]:
    """Takes so many whole steps, on a batch that is on the device and is not augmented."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    net, side, count = workload(name)
    net.to(device)
    optimizer = torch.optim.SGD(net.parameters(), 0.03, 0.9, weight_decay=1e-4)
    bank = normalize(torch.randn(count, DIM, device=device))
    images = torch.randn(batch_size, 3, side, side, device=device)
    index = torch.randperm(count, device=device)[:batch_size]

    def take(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            loss = bank_step(bank, normalize(net(images)), index)
            optimizer.step()
        loss.item()

    return take
