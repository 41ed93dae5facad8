"""What XLA's GPU compiler makes of our programs. `make test-gpu` installs it; no card is needed."""

import dataclasses

import jax.numpy as jnp
import pytest

from benchmarks import h100
from instdisc_jax.method import Bank

CARDS, FEW, MANY = 8, 1_281_167, 100_000_000
SMALL_ENCODER = {"model.name": "tiny", "data.image_size": 16, "augment.color_strength": 0.0}
ADDED = (MANY - FEW) / CARDS * 128 * 4  # Bytes of bank on each card.


def faults(preset, changes):
    """Compiles the step for both banks, and names what grew that should not."""
    programs = []
    for rows in FEW, MANY:
        with h100.on_cards(preset, CARDS, rows, **changes) as job:
            programs.append(h100.step(job))
    few, many = programs
    assert many.memory - few.memory > 0.99 * ADDED and few.traffic > 0
    found = {"copied"} if many.memory - few.memory > 1.01 * ADDED else set()
    return found | ({"traffic"} if many.traffic - few.traffic > 0.001 * ADDED else set())


@pytest.mark.parametrize(
    ("preset", "changes"), [("imagenet_resnet18", {}), ("imagenet_pod", SMALL_ENCODER)]
)
def test_the_bank_is_not_copied_and_traffic_does_not_grow_with_it(preset, changes):
    assert not faults(preset, changes)


def test_the_check_finds_a_step_that_copies_the_bank(monkeypatch):
    update = Bank.update

    def update_and_shift(self, *arguments, **options):
        new = update(self, *arguments, **options)
        return dataclasses.replace(new, shard=jnp.roll(new.shard, 1, 0))

    monkeypatch.setattr(Bank, "update", update_and_shift)
    assert faults("imagenet_pod", SMALL_ENCODER) == {"copied", "traffic"}


def test_the_benchmark_compiles_the_embedding_pass_and_the_search(monkeypatch, capsys):
    arguments = "imagenet --cards 8 --programs embed search --sources --set model.name=tiny"
    monkeypatch.setattr("sys.argv", ["h100", *arguments.split()])
    h100.main()
    lines = capsys.readouterr().out.splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in lines]
    memory = {row[2]: float(row[3]) for row in rows if row[0] == "`imagenet`"}
    assert memory.keys() == {"embed", "search"} and all(0 < x < 1 for x in memory.values())
    assert {"cudnn", "gallery/neighbors.py"} <= {row[2] for row in rows if not row[0]}
