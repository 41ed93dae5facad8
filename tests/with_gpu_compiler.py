"""What XLA's GPU compiler makes of our programs. `make test-gpu` installs it; no card is needed."""

import dataclasses
import functools

import jax.numpy as jnp
import pytest

from benchmarks import h100
from instdisc_jax.method import Bank

CARDS, FEW, MANY = 8, 1_281_167, 100_000_000
SMALL_ENCODER = {"model.name": "tiny", "data.image_size": 16, "augment.color_strength": 0.0}
ADDED = (MANY - FEW) / CARDS * 128 * 4  # Bytes of bank on each card.


def compiled(preset, rows):
    changes = SMALL_ENCODER if preset == "imagenet_pod" else {}
    with h100.on_cards(preset, CARDS, rows, **changes) as job:
        return h100.step(job)


@functools.cache
def with_few_rows(preset):
    return compiled(preset, FEW)


def faults(few, preset):
    """Compiles the step for the large bank, and names what grew that should not."""
    many = compiled(preset, MANY)
    assert many.memory - few.memory > 0.99 * ADDED and few.traffic > 0
    found = {"copied"} if many.memory - few.memory > 1.01 * ADDED else set()
    return found | ({"traffic"} if many.traffic - few.traffic > 0.001 * ADDED else set())


@pytest.mark.parametrize("preset", ["imagenet_resnet18", "imagenet_pod"])
def test_the_bank_is_not_copied_and_traffic_does_not_grow_with_it(preset):
    assert not faults(with_few_rows(preset), preset)


def test_the_check_finds_a_step_that_copies_the_bank(monkeypatch):
    few, update = with_few_rows("imagenet_pod"), Bank.update

    def update_and_shift(self, *arguments, **options):
        new = update(self, *arguments, **options)
        return dataclasses.replace(new, shard=jnp.roll(new.shard, 1, 0))

    monkeypatch.setattr(Bank, "update", update_and_shift)
    assert faults(few, "imagenet_pod") == {"copied", "traffic"}


def test_the_benchmark_compiles_the_embedding_pass_and_the_search(monkeypatch, capsys):
    arguments = "imagenet --cards 8 --programs embed search --sources --set model.name=tiny"
    monkeypatch.setattr("sys.argv", ["h100", *arguments.split()])
    h100.main()
    lines = capsys.readouterr().out.splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in lines]
    memory = {row[2]: float(row[3]) for row in rows if row[0] == "`imagenet`"}
    assert memory.keys() == {"embed", "search"} and all(0 < x < 1 for x in memory.values())
    assert {"cudnn", "gallery/neighbors.py"} <= {row[2] for row in rows if not row[0]}
