"""The parts of our own recipe: its encoder and small views, its time budget, and its log."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from sklearn.decomposition import PCA
from support import (
    FOUR_CARDS,
    ROOT,
    TWO_CORES,
    assert_same,
    flags,
    resolved,
    settings,
    small,
    stored,
    unit,
)

import instdisc_jax
from instdisc_jax.config import flatten, updated
from instdisc_jax.data import paths
from instdisc_jax.data.sources import arrays, open_source
from instdisc_jax.evaluate import labelled, whitening
from instdisc_jax.runs import metrics
from instdisc_jax.settings.resolve import DataFacts, resolve
from instdisc_jax.training import budget, recipe

SWIFT = {"model.name": "swift", "augment.size": 12, "loss.soft_weight": 1.0, "loss.ramp": 1.0}
SWIFT |= {"augment.color_strength": 0.0}


def test_a_budget_sizes_the_run_once_and_resuming_keeps_the_size(cli, pictures, monkeypatch):
    command = [pictures, *(x for x in flags(SWIFT) if "train.epochs" not in x), "--minutes=1"]
    monkeypatch.setattr(budget, "clock", itertools.count(1).__next__)  # A step takes a second.
    assert "train.epochs=9.4." in cli(*command, "--workdir=whole").err
    cli(*command, "--workdir=parts", "--config.train.stop_after_steps=7")
    monkeypatch.setattr(budget, "clock", itertools.count(1, 100).__next__)
    assert "Resuming at step 7" in cli(*command, "--workdir=parts").err
    assert_same(stored("parts"), stored("whole"))
    assert stored("parts")["loss"]["ramp_steps"] == 47

    log = cli(*command, "--workdir=late", "--config.train.stop_after_steps=1").err
    assert "Even one epoch" in log and instdisc_jax.load("late").config.train.epochs == 1
    result = cli("eval", "whole", "--layer=grid", "--whiten", "--mirror", "--json").json
    assert result["top1"] > 60 and result["method"].endswith("mirror images averaged, whitened")


@pytest.mark.parametrize("minutes", [0.0, 5.0])
@pytest.mark.parametrize("count", [5000, 12_000, 50_000])
def test_the_objective_depends_on_neither_cores_nor_load(count, minutes):
    config = updated(instdisc_jax.preset("auto"), {"train.minutes": minutes})
    machines = (TWO_CORES._replace(cores=n, epochs_in_time=10 * n) for n in (1, 8))
    slow, fast = (resolved(config, count, 32, machine) for machine in machines)
    assert slow.train.epochs < fast.train.epochs
    assert slow == fast.replace({"train.epochs": slow.train.epochs})


def test_every_preset_resolves_to_its_pinned_values():
    """The file has each preset's differences from the defaults, on the data meant for it."""
    pinned, plain = json.loads((ROOT / "tests/presets.json").read_text()), settings().flat()
    assert pinned.keys() == {path.stem for path in (ROOT / "configs").glob("[!_]*.py")}
    for name, case in pinned.items():
        config, machine = (
            flatten(instdisc_jax.preset(name)),
            TWO_CORES if case["cpu"] else FOUR_CARDS,
        )
        parent = settings({"model.name": "resnet18", "model.dim": 512}) if name == "adapt" else None
        config |= case.get("planned", {})  # What follows from a teacher.
        found = resolve(config, DataFacts(*case["data"]), machine, parent).flat()
        assert {k: x for k, x in found.items() if x != plain[k]} == flatten(case["values"]), name


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--minutes=0"], "above 0"),
        (["--config.loss.soft_weight=1", "--config.loss.soft_temperature=0.12"], "below loss.temp"),
        (["--config=cifar10_best", "--config.optim.name=sgd"], "an L2 penalty; try 5e-4"),
        (["--minutes=5", "--config.train.epochs=3"], "without --config.train.epochs"),
        (["--config.model.name=vit_tiny", "--config.augment.size=16"], "0 for vit_tiny"),
    ],
)
def test_what_contradicts_itself_is_refused(cli, arguments, words):
    assert words in cli("demo", *arguments, status=2).err


def test_the_log_tells_how_spread_the_bank_is_and_how_alike_its_nearest_rows(pictures, trained):
    rows, labels = instdisc_jax.load(trained).bank, open_source(pictures).train.labels()
    nearest = np.argsort(-rows @ rows.T, axis=1)[:, 1:11]
    variances, last = PCA().fit(rows).explained_variance_, metrics.read(paths.locate(trained))[-1]
    assert last["bank_dimensions"] == pytest.approx(
        variances.sum() ** 2 / (variances**2).sum(), 1e-4
    )
    assert last["nearest_same_class"] == pytest.approx(100 * (labels == labels[nearest].T).mean())


def test_whitening_is_pca_of_the_labelled_training_features():
    rng, labels = np.random.default_rng(0), np.r_[np.zeros(97, int), -1, -1, -1]
    train, test = (np.float32(5 + unit(rng, n, 6) * np.arange(1, 7)) for n in (100, 20))
    train[97:] = 1000
    found = whitening.whitened(labelled.Examples(train, labels), labelled.Examples(test, labels))
    pca = PCA().fit(train[:97])
    expected = pca.transform(test) * (pca.explained_variance_ / pca.explained_variance_[0]) ** -0.35
    np.testing.assert_allclose(np.abs(found[1].values[:, ::-1]), np.abs(expected), atol=1e-3)


def test_a_mirrored_embedder_averages_each_image_with_its_mirror_image(cli, trained):
    run, images = instdisc_jax.load(trained), np.random.default_rng(0).bytes(8 * 16 * 16 * 3)
    images = np.frombuffer(images, np.uint8).reshape(8, 16, 16, 3)
    found = dataclasses.replace(run.embedder(), mirror=True)(images)["embedding"]
    np.testing.assert_allclose(
        found, (run.embed(images) + run.embed(images[:, :, ::-1])) / 2, atol=1e-6
    )
    assert "--mirror does not apply" in cli("eval", trained, "--bank", "--mirror", status=2).err


@pytest.mark.parametrize(
    ("count", "changes", "expected"),
    [
        (5000, {}, ["swift_deep", 16, 0.0, 1.0, 0.3]),
        (20_000, {}, ["swift", 16, 0.0, 1.0, 0.3]),
        (20_000, {"train.minutes": 20.0}, ["swift_deep", 16, 0.0, 1.0, 0.3]),
        (500_000, {}, ["swift", 16, 0.0, 0.0, 0.1]),  # Too few epochs.
        (5000, {"augment.views": 2}, ["swift_deep", 24, 0.0, 1.0, 0.3]),
        (5000, {"loss.name": "nce", "model.name": "tiny"}, ["tiny", 0, 0.0, 0.0, 0.1]),
        (5000, {"optim.name": "sgd"}, ["swift_deep", 16, 0.0, 1.0, 5e-4]),
        (500_000, {"loss.soft_weight": 2.0}, ["swift", 16, 2.0, 1.0, 0.1]),
        (5000, {"train.minutes": 0.5}, ["swift", 16, 0.0, 0.0, 0.1]),
        (5000, {"model.name": "tiny"}, ["tiny", 0, 0.0, 1.0, 0.1]),
        (5000, {"optim.weight_decay": 0.05}, ["swift_deep", 16, 0.0, 1.0, 0.05]),
        (5000, {"loss.soft_weight": 2.0, "loss.ramp": 0.5}, ["swift_deep", 16, 2.0, 0.5, 0.3]),
    ],
)
def test_auto_takes_a_ramp_and_more_decay_only_in_long_runs(count, changes, expected):
    config = resolved(updated(instdisc_jax.preset("auto"), changes), count, 32).flat()
    keys = "model.name", "augment.size", "loss.soft_weight", "loss.ramp", "optim.weight_decay"
    assert [config[key] for key in keys] == expected


def test_a_run_begun_with_a_released_preset_resumes_with_the_same_command():
    """The file has the resolved configs that release 0.1.0 stored for each of its presets."""
    for name, values in json.loads((ROOT / "tests/released_presets.json").read_text()).items():
        begun, config = settings(values), flatten(instdisc_jax.preset(name))
        if name == "demo":  # The changelog's upgrade step.
            config |= {"train.batch_size": 200, "train.epochs": 10, "optim.learning_rate": 0.01}
        found = resolve(config, DataFacts(5000, 32), TWO_CORES, stored=begun)
        assert (found.loss, found.augment) == (begun.loss, begun.augment), name
        assert found.data.stored_fit == "centre"


def test_training_at_a_small_size_sees_the_edges_of_a_wide_picture():
    picture = np.zeros((20, 60, 3), np.uint8)
    picture[:, :10] = 255
    split = arrays.open_arrays([picture] * 8).train
    batch = next(recipe.batches(resolved(small(), 8, 20), split, 3).between(0, 1))
    assert np.asarray(batch["table"])[..., 0, :].min() == 255
