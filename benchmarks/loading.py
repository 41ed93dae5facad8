"""Decoding, cropping and resizing photos for the paper's ImageNet recipe, against torchvision.

Our step changes colours and normalises on the device. torchvision is timed with that work on the
host, as the paper's code has it, and without.
"""

import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

import psutil

from benchmarks.measuring import Spread, apart, parser, settings_of, sized
from instdisc_jax.config import preset
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.workers import cores
from instdisc_jax.training import recipe

BATCH = sized(64, 4)


def _cpu_seconds() -> float:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in family)


def _rates(batches: Iterator[Any], count: int) -> tuple[Spread, Spread]:
    """Images a second, and a CPU-second."""
    marks = []
    for _ in range(6):  # The first round warms up.
        for _ in range(count):
            next(batches)
        marks.append((time.perf_counter(), _cpu_seconds()))
    wall, cpu = (
        Spread.of([count * BATCH / max(b - a, 1e-9) for a, b in itertools.pairwise(clock)])
        for clock in zip(*marks, strict=True)
    )
    return wall, cpu


def ours(folder: str, workers: int, processes: int = 0) -> tuple[Spread, Spread]:
    changes = {"data.workers": workers, "data.processes": processes, "data.stored_size": 0}
    config = settings_of("imagenet", changes | {"train.batch_size": BATCH})
    batches = recipe.batches(config, open_source(folder).train, 3).on_host(0, 10**6)
    with contextlib.closing(batches):
        return _rates(batches, 16 * workers)


def theirs(folder: str, workers: int, colours: bool = False) -> tuple[Spread, Spread]:
    import torch
    from torchvision import transforms
    from torchvision.datasets.folder import pil_loader

    dataset = open_source(folder)
    paths = [f"{dataset.folder}/{name}" for name in dataset.train.ids]
    crop = transforms.RandomResizedCrop(224, (0.2, 1))
    data = preset("imagenet").data
    rest = [transforms.RandomGrayscale(0.2), transforms.ColorJitter(0.4, 0.4, 0.4, 0.4)]
    rest += [transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    rest += [transforms.Normalize(data.mean, data.std)]
    transform = transforms.Compose([crop, *(rest if colours else [transforms.PILToTensor()])])

    class Photos(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return 10**7

        def __getitem__(self, row: int) -> torch.Tensor:
            return transform(pil_loader(paths[row % len(paths)]))

    options: Any = {"num_workers": workers, "multiprocessing_context": "fork"}
    return _rates(iter(torch.utils.data.DataLoader(Photos(), BATCH, **options)), 8 * workers)


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("folder", help="of photos; a few are repeated")
    folder = flags.parse_args().folder
    for workers in sized(sorted({1, min(2, cores()), cores()}), [1]):
        rates = {"torchvision": apart(theirs, folder, workers)}
        rates["torchvision, with colours"] = apart(theirs, folder, workers, True)
        rates["ours, threads"] = apart(ours, folder, workers)
        rates["ours, processes"] = apart(ours, folder, workers, workers)
        for name, (wall, cpu) in rates.items():
            ratio = cpu.median / rates["torchvision"][1].median
            print(f"{workers} × {name}: {wall:.0f} images/s, {cpu:.0f} a CPU-second ({ratio:.1f}×)")


if __name__ == "__main__":
    main()
