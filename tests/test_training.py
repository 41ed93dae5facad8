import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import (
    AS_USERS_RUN,
    FOUR_CARDS,
    ROOT,
    TWO_CORES,
    assert_same,
    finish,
    flags,
    logged_steps,
    resolved,
    scene,
    small,
    spawn,
    stored,
    write,
)

import instdisc_jax
from instdisc_jax.config import AUTO, validate
from instdisc_jax.data import batches, paths
from instdisc_jax.data.sources import open_source
from instdisc_jax.method import optim
from instdisc_jax.runs import metrics
from instdisc_jax.training import health, recipe
from instdisc_jax.training import train as training

EMBEDDINGS = "galleries/**/embedding-*/*.npy"


@pytest.mark.slow
def test_the_demo_learns(cli):
    short = "demo", "--config.train.epochs=3"
    lines = finish(spawn("train", *short, devices=1, env=AS_USERS_RUN))[0].out.splitlines()
    assert "readout" in instdisc_jax.load("runs/demo-demo").stats
    trained, untrained, _, best_pixels = (float(line.split()[-1][:-1]) for line in lines[1:])
    assert trained > untrained + 1  # The read-out helps an untrained encoder most.
    assert metrics.read(Path("runs/demo-demo"))[-1]["bank_knn_top1"] > 80  # Without it.
    assert best_pixels == 81.7
    assert "finished" in cli(*short, "--config.eval.baselines=false").err


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"data.stored_size": 0, "loss.name": "nce", "optim.name": "muon", "bank.dtype": "bfloat16"}
        | {"augment.small_views": 2, "augment.small_size": 8},
    ],
    ids=["on the device", "streamed, with views of two sizes"],
)
def test_resume_mid_epoch_changes_nothing(cli, pictures, tmp_path, changes):
    cli("train", pictures, "--workdir=whole", *flags(changes))
    cli("train", pictures, "--workdir=parts", *flags(changes | {"train.stop_after_steps": 7}))
    assert instdisc_jax.load("parts").step == 7
    with open(tmp_path / "parts/metrics.jsonl", "a") as file:
        file.write('{"step": 8, "loss": 1.0}\n{"step": 9, "lo')
    cli("train", pictures, "--workdir=parts", *flags(changes))
    assert_same(stored("parts"), stored("whole"))
    np.testing.assert_allclose(np.linalg.norm(stored("parts")["bank"], axis=1), 1, atol=1e-2)
    assert metrics.read(tmp_path / "parts")[-1]["bank_knn_top1"] > 50
    assert logged_steps("parts") == list(range(1, 21))


@pytest.mark.slow
def test_streaming_from_worker_processes_gives_what_the_device_would_hold(
    pictures, trained, tmp_path, monkeypatch
):
    split, config = open_source(pictures).train, instdisc_jax.load(trained).settings
    short = {"data.source": pictures, "train.stop_after_steps": 2}
    held = recipe.batches(config, split, 3)
    instdisc_jax.train(small(short), tmp_path / "held")
    monkeypatch.setattr(batches, "RESIDENT_BYTES", 0)
    streamed = recipe.batches(config.replace({"data.processes": 2}), split, 3)
    assert held.resident and not streamed.resident
    for ours, theirs in zip(held.between(0, 20), streamed.between(0, 20), strict=True):
        ours["images"] = np.asarray(ours.pop("table"))[0][np.asarray(ours["index"])]
        assert_same(ours, theirs)
    # The two compiled steps round differently, which BatchNorm over two images soon magnifies.
    instdisc_jax.train(small(short), tmp_path / "streamed")
    for part in "params", "bank":
        assert_same(stored(tmp_path / "streamed")[part], stored(tmp_path / "held")[part], 1e-4)


def test_labels_make_no_difference_to_the_weights(pictures, tmp_path):
    dataset = open_source(pictures)
    shuffled = np.random.default_rng(0).permutation(dataset.train.labels())
    train = dataclasses.replace(dataset.train, label=lambda row: int(shuffled[row]))
    other = dataclasses.replace(dataset, splits=dataset.splits | {"train": train})
    for name, data in ("true", dataset), ("shuffled", other):
        training.train(data, small(), paths.locate(tmp_path / name))
    assert_same(stored(tmp_path / "true"), stored(tmp_path / "shuffled"))
    logs = [metrics.read(tmp_path / name) for name in ("true", "shuffled")]
    purities = [log[-1]["nearest_same_class"] for log in logs]
    assert purities[0] != purities[1]


def test_a_run_holds_its_record(trained):
    last = metrics.read(trained)[-1]
    assert {"loss", "images_per_second", "data_wait", "bank_similarity", "bank_knn_top1"} <= set(
        last
    )
    manifest = json.loads((trained / "run.json").read_text())
    assert manifest["format_version"] == 4 and "jax" in manifest["versions"]
    assert b"bank_knn_top1" in next((trained / "tensorboard").glob("events.*")).read_bytes()


def test_a_large_folder_is_embedded_by_the_first_command_that_needs_it(
    cli, pictures, trained, monkeypatch
):
    monkeypatch.setattr("instdisc_jax.api.training._MOST_EMBEDDED", 43 + 31 - 1)
    cli("train", pictures, "--workdir=run", *flags())
    assert list(trained.glob(EMBEDDINGS)) and not list(Path("run").glob(EMBEDDINGS))
    cli("search", "run", "train/red/0.png")
    assert list(Path("run").glob(EMBEDDINGS))


def test_fewer_images_than_the_batch_the_negatives_and_k(cli, tmp_path):
    for name in "train/a/0", "train/b/1", "train/b/2", "val/a/3":
        write(tmp_path / f"few/{name}.png", scene(int(name[-1])))
    changes = {"loss.name": "nce", "loss.shared_negatives": False, "eval.k": 200}
    cli("train", "few", *flags(changes | {"log.profile_step": 1, "train.epochs": 7}))
    run = instdisc_jax.load("runs/auto-few")
    np.testing.assert_allclose(np.linalg.norm(run.bank, axis=1), [1, 1, 1], atol=1e-5)
    assert cli("eval", "runs/auto-few", "--json").json["count"] == 1
    assert list((tmp_path / "runs/auto-few/tensorboard").rglob("*.xplane.pb"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train demo --config.train.epoch=3", "did you mean train.epochs?"),
        ("train missing", "missing does not exist"),
        ("train empty", "holds no pictures"),
        ("train demo --config.train.batch_size=10", "over 4 devices; try 8 or 12"),
        ("train demo --config.loss.temperature=0", "loss.temperature=0.0 must be above 0"),
        ("train demo --config.loss.temperature=nan", "must be a number"),
        ("train demo --config.train.batch_size=8.5", "must be a whole number"),
        ("train demo --config.train.epochs=0.001", "enough for one step"),
        ("train demo --config.augment.max_area=0.5", "at most augment.max_area"),
        ("train demo --config.model.name=vit", "must be one of"),
        ("train demo --config=cifar", "neither a file nor a preset"),
        ("train demo --init=empty", "is not a run"),
        ("train demo --coordinator=127.0.0.1:1", "--num_processes"),
        ("train synthetic:0", "synthetic:N"),
        ("train", "Say what to train on"),
        ("eval empty", "is not a run"),
        ("eval missing", "is not a run"),
        ("evaluate", "invalid choice"),
    ],
)
def test_wrong_input_gets_one_line_and_leaves_nothing(cli, tmp_path, monkeypatch, arguments, words):
    monkeypatch.delattr(recipe, "initial_state")  # The first thing to compile.
    (tmp_path / "empty").mkdir()
    message = cli(*arguments.split(), status=2).err
    assert words in message and message.count("\n") == 1
    assert [path.name for path in tmp_path.rglob("*")] == ["empty"]


def test_resuming_refuses_other_data_or_another_model(cli, pictures, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    before, options = (run / "run.json").read_bytes(), ["--workdir=run", *flags()]
    message = cli("train", pictures, *options, "--config.model.name=resnet18", status=2).err
    assert "model.name=tiny, not resnet18" in message
    assert "other data" in cli("train", "synthetic:43", *options, status=2).err
    other = shutil.copytree(pictures, tmp_path / "same names")
    for number, path in enumerate(other.rglob("*.png")):
        write(path, scene(number))
    assert "other data" in cli("train", other, *options, status=2).err
    assert (run / "run.json").read_bytes() == before

    moved = shutil.copytree(pictures, tmp_path / "moved")
    assert "finished" in cli("train", moved, *options).err
    write(moved / "train/red/new.png", scene(0))
    assert "1 pictures were added" in cli("train", moved, *options).err
    assert len(instdisc_jax.load(run).ids) == 43


def test_init_starts_from_the_weights_and_fills_the_bank_from_them(cli, pictures, trained):
    changes = {"train.stop_after_steps": 1, "optim.learning_rate": 1e-12, "seed": 1}
    cli("train", pictures / "val", f"--init={trained}", "--workdir=next", *flags(changes))
    run, parent = instdisc_jax.load("next"), instdisc_jax.load(trained)
    assert_same(run.params, parent.params, 1e-8)
    fresh = parent.embed([pictures / "val" / name for name in run.ids])
    assert (np.abs(run.bank - fresh).max(axis=1) < 1e-5).sum() == 31 - 8  # One batch has moved on.


def test_more_epochs_come_by_init_which_keeps_the_bank_of_the_same_images(cli, pictures, trained):
    message = cli("train", pictures, f"--workdir={trained}", *flags({"train.epochs": 7}), status=2)
    assert "as --init, with --config.train.epochs=3" in message.err
    changes = {"train.stop_after_steps": 1, "seed": 1}
    cli("train", pictures, f"--init={trained}", "--workdir=next", *flags(changes))
    run, parent = instdisc_jax.load("next"), instdisc_jax.load(trained)
    assert (run.bank == parent.bank).all(axis=1).sum() == 43 - 8  # One batch has moved on.


def test_the_reference_of_keys_is_current():
    written = subprocess.check_output([sys.executable, ROOT / "docs/keys.py"], encoding="utf-8")
    assert written == (ROOT / "docs/keys.md").read_text("utf-8"), "run: make docs"


def test_a_loss_that_stays_non_finite_stops_training(cli, pictures):
    changes = {"optim.learning_rate": 1e30}
    message = cli("train", pictures, "--workdir=run", *flags(changes), status=1).err
    assert "steps were skipped" in message and "Training has diverged" in message
    cli("train", pictures, "--workdir=run", *flags({"train.stop_after_steps": 1}))


def test_collapse_divergence_and_starvation_are_each_told_once(caplog):
    sound = {"loss": 5.0, "epoch": 3, "skipped": 0, "batch_similarity": 0.1, "data_wait": 0.0}
    watch = health.Health(resolved(small()))
    watch.check(30, sound)
    assert not caplog.text
    for step in 31, 32:
        watch.check(step, sound | {"loss": 50.0, "batch_similarity": 0.99, "data_wait": 0.5})
    assert [caplog.text.count(x) for x in ("diverging", "collapsed", "data.cache_dir")] == [1, 1, 1]


@pytest.mark.parametrize("machine", [TWO_CORES, FOUR_CARDS])
@pytest.mark.parametrize(("count", "side"), [(1, 8), (500, 3000), (50_000, 32), (2_000_000, 375)])
def test_automatic_choices_are_complete_and_valid(machine, count, side):
    config = resolved(instdisc_jax.preset("auto"), count, side, machine)
    validate(config.flat())
    assert [key for key, value in config.flat().items() if value == AUTO] == ["data.processes"]
    assert config.train.batch_size % 4 == 0


def test_the_papers_presets_have_the_papers_settings():
    def settings(name, *keys):
        return [instdisc_jax.preset(name)[key] for key in keys]

    own = "model.name", "train.batch_size", "loss.temperature", "optim.weight_decay", "augment.flip"
    assert settings("imagenet", *own) == ["resnet50", 256, 0.07, 1e-4, True]
    assert settings("imagenet_resnet18", *own) == ["resnet18", 256, 0.07, 1e-4, True]
    assert settings("cifar10", *own) == ["resnet18", 128, 0.1, 5e-4, False]
    for name in "imagenet", "imagenet_resnet18", "cifar10":
        loss, o, augment, head = settings(name, "loss", "optim", "augment", "model.head")
        assert (loss.name, loss.negatives, loss.z_momentum, head) == ("nce", 4096, 1, "linear")
        assert not (loss.shared_negatives or loss.batch_weight or loss.soft_weight or loss.proximal)
        assert (augment.views, augment.min_area, augment.color_strength) == (1, 0.2, 0.4)
        rate = optim.schedule(o.schedule, o.learning_rate, 200, o.warmup, o.milestones)
        assert [rate(e) for e in (0, 119, 120, 160)] == pytest.approx([0.03, 0.03, 0.003, 0.0003])


def test_every_preset_is_valid_and_trains_against_the_bank():
    for path in (ROOT / "configs").glob("[!_]*.py"):
        config = instdisc_jax.preset(path)
        validate(config)
        assert config.loss.bank_weight != 0 and config.loss.name != "parametric"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", ROOT / "main.py", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "duplicates" in result.stdout
    assert not {"jax", "numpy"} & {line.split()[-1] for line in result.stderr.splitlines()}


def test_a_run_begun_on_an_older_reading_of_a_folder_resumes_with_its_ids(cli, pictures, trained):
    """Releases took Training/ and Testing/ for classes, and trained on both."""
    folder = shutil.copytree(pictures / "train", "data/Training")
    shutil.copytree(pictures / "val", "data/Testing")
    ids = sorted(str(path.relative_to("data")) for path in Path("data").rglob("*.png"))[:43]
    Path("data/old.csv").write_text("\n".join(["path", *ids]))
    cli("train", "data/old.csv", "--workdir=run", *flags({"train.stop_after_steps": 3}))
    Path("data/old.csv").unlink()
    assert "Resuming at step 3" in cli("train", Path(folder).parent, "--workdir=run", *flags()).err
    assert instdisc_jax.load("run").ids == ids and ids[0].startswith("Testing/")
