"""Parts of the step that are given to `train`, and what a run records and gives back."""

import functools
import json
import re
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from support import (
    ROOT,
    SMOOTH,
    TWO_CORES,
    assert_same,
    finish,
    flags,
    resolved,
    scene,
    small,
    spawn,
    unit,
)

import instdisc_jax
from instdisc_jax import InputError, method, models
from instdisc_jax.config import flatten
from instdisc_jax.method import Bank, Loss, losses, optim
from instdisc_jax.runs import checkpoint, naming
from instdisc_jax.settings.resolve import DataFacts, resolve

IMAGES = np.stack([scene(n, 16, 16) for n in range(19)])
ROWS = 3 * unit(np.random.default_rng(0), 19, 32)
PLAIN = {"model.head": "linear", "augment.color_strength": 0.0, "eval.every_epochs": 0}
PLAIN |= {"bank.momentum": 1.0, "loss.gain": 2.0, "train.epochs": 3, "optim.warmup": 0.0}


def parts(**changes):
    """Made anew each time, as in a notebook's cell."""

    class Backbone(nnx.Module):
        def __init__(self, rngs, channels, width=8):
            self.conv = nnx.Conv(channels, width, (4, 4), strides=4, rngs=rngs)

        def __call__(self, x):
            return jnp.tanh(self.conv(x))

    def regression(numbers, gain=1.0):
        def apply(state, key, features, index, bank):
            each = gain * jnp.square(features - bank.read(index)).sum(-1)
            value = losses.batch_mean(each, index, bank.axis_name)
            return value, {"metrics": {"wrong": jnp.abs(numbers[index] - index).mean()}}

        return Loss(lambda key, bank: {}, apply)

    extras = {"numbers": np.arange(19)[::-1], "ids": [f"train/{n}" for n in range(19)][::-1]}
    given = {"backbone": Backbone, "loss": regression, "optimizer": optax.adamw}
    return given | {"bank": ROWS, "extras": extras} | changes


def train(workdir, changes=None, **others):
    return instdisc_jax.train(small(PLAIN | (changes or {})), workdir, IMAGES, **parts(**others))


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    return train(tmp_path_factory.mktemp("given") / "run")


def test_a_bank_of_given_rows_is_never_written_and_is_regressed_on(given):
    np.testing.assert_array_equal(given.bank, ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True))
    first, *_, last = given.metrics
    assert last["loss"] < first["loss"] and last["bank_similarity"] > first["bank_similarity"]
    assert last["loss"] == pytest.approx(2 * (2 - 2 * last["bank_similarity"]), rel=1e-5)
    assert {row["wrong"] for row in given.metrics} == {0}
    rates = [row["learning_rate"] for row in given.metrics]
    np.testing.assert_allclose(rates, 0.01 * (1 - np.arange(6) / 6), rtol=1e-5)


def test_the_run_records_its_parts_and_their_keys(given):
    config = json.loads((given.path / "run.json").read_text())["config"]
    assert (config["loss"]["gain"], config["model"]["width"], config["optim"]["b1"]) == (2, 8, 0.9)
    assert re.fullmatch(r"python:regression#\w{8}", config["loss"]["name"])
    assert config["optim"]["name"].endswith(":adamw")
    assert b"loss.gain = 2.0" in next((given.path / "tensorboard").glob("events.*")).read_bytes()


def test_it_resumes_exactly_without_its_first_rows(given, tmp_path):
    train(tmp_path, {"train.stop_after_steps": 3})
    assert_same(train(tmp_path, bank=None).params, given.params)
    assert len(instdisc_jax.load(tmp_path, 3).metrics) == 3


def test_resuming_needs_the_same_parts_unless_the_runs_config_vouches(given, tmp_path, caplog):
    path, other = shutil.copytree(given.path, tmp_path / "run"), lambda numbers, gain: None
    with pytest.raises(InputError, match="given loss.name=python:regression#.* python:<lambda>"):
        train(path, loss=other)
    with pytest.raises(InputError, match="loss.gain=2.0, not 3.0"):
        train(path, {"loss.gain": 3.0})
    with pytest.raises(InputError, match="Give it again, as loss="):
        instdisc_jax.train(given.config, path, IMAGES, **parts(loss=None))
    with pytest.raises(InputError, match="Give it again, as extras="):
        instdisc_jax.train(given.config, path, IMAGES, **parts(extras=None))
    instdisc_jax.train(given.config, path, IMAGES, **parts(extras={"numbers": np.ones(19)}))
    assert "The loss's numbers have changed" in caplog.text


def test_opening_needs_only_the_backbone_and_trust_in_what_is_named(given, cli):
    assert "adamw. If you trust it" in cli("eval", given.path, status=2).err
    assert "as backbone= to" in cli("eval", given.path, "--trust-code", status=2).err
    run = instdisc_jax.load(given.path, trust_code=True, backbone=parts()["backbone"])
    np.testing.assert_allclose(run.module()(IMAGES), given.embed(IMAGES), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "others", "words"),
    [
        ({"loss.gian": 1}, {}, "nor a parameter of python:regression#.*did you mean loss.gain?"),
        ({"augment.share": 1}, {}, "augment.share is not a config key"),
        ({"loss.gain": None}, {}, "must be a number, text"),
        ({}, {"extras": None}, "needs numbers; set loss.numbers, or give it in extras"),
        ({}, {"extras": {"other": ROWS}}, "no parameter for any of data.extras: other"),
        ({}, {"extras": {"numbers": ROWS[1:]}}, "each of the 19 training images"),
        ({}, {"extras": {"numbers": [1], "ids": ["train/0"]}}, "nothing for train/1"),
        ({}, {"extras": {"numbers": np.broadcast_to(0, (19, 2**22))}}, "above the limit"),
        ({}, {"loss": lambda labels, gain: 0, "extras": None}, "takes labels, but"),
        ({}, {"bank": ROWS[:, :5]}, r"is \[19, 5\], but model.dim=32"),
        ({}, {"bank": ROWS * np.arange(19)[:, None]}, "row for train/0 is zero"),
        ({}, {"bank": {"rows": ROWS}}, "has no embeddings"),
        ({"bank.init": "absent.npy"}, {"bank": None}, "absent.npy is no .npy or .npz"),
        ({}, {"optimizer": lambda: 3}, "must give an Optax optimiser"),
        ({}, {"optimizer": optax.lbfgs()}, "needs more than gradients"),
        ({}, {"augment": 3}, "must be a function"),
        ({"model.momentum": 0.9, "augment.views": 1}, {}, "2 or more, or else model.momentum 0"),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_anything_is_written(
    tmp_path, changes, others, words
):
    with pytest.raises(InputError, match=words):
        train(tmp_path / "run", changes, **others)
    assert not list(tmp_path.iterdir())


def test_finished_objects_are_used_as_they_are_and_a_loss_may_choose_the_rows(tmp_path, caplog):
    def apply(state, key, features, index, bank):
        return features.sum(), {"rows": jax.nn.one_hot(index, 32)}

    module = parts()["backbone"](nnx.Rngs(5), 3)
    objects = {"backbone": module, "loss": Loss(lambda *_: {}, apply), "optimizer": optax.sgd(0.0)}
    changes = PLAIN | {"bank.momentum": 0.0, "loss.proximal": 0.5}
    del changes["loss.gain"]
    run = instdisc_jax.train(small(changes), tmp_path, IMAGES[:16], **objects)
    np.testing.assert_allclose(run.bank, np.eye(16, 32), atol=1e-6)
    np.testing.assert_array_equal(run.params["backbone"]["conv"]["kernel"], module.conv.kernel[...])
    last = run.metrics[-1]
    assert last["loss"] == pytest.approx(last["loss/bank"] + 0.5 * last["loss/proximal"], abs=1e-4)
    assert "learning_rate" not in last and "+ 0.5 × proximal" in caplog.text


def test_a_presets_terms_join_only_its_own_loss_and_are_logged(trained):
    loss = resolved(small({"loss.name": "outside:pull"})).loss
    assert (loss.bank_weight, loss.batch_weight, loss.soft_weight, loss.ramp) == (1, 0, 0, 0)
    last = instdisc_jax.load(trained).metrics[-1]
    assert last["loss"] == pytest.approx(0.5 * last["loss/bank"] + last["loss/fresh_keys"])


def test_a_backbones_keys_come_from_the_run_that_is_resumed_or_started_from(given):
    config, facts = flatten(small({"model.name": "auto"})), DataFacts(19, 16)
    assert resolve(config, facts, TWO_CORES, given.settings).flat()["model.width"] == 8
    config = {k: x for k, x in given.settings.flat().items() if k != "model.width"}
    found = resolve(config | {"model.name": "auto"}, facts, TWO_CORES, stored=given.settings)
    assert found == given.settings and "compare" in dir(instdisc_jax)


def test_a_name_follows_the_code_and_what_it_closes_over():
    def scaled(x):
        return lambda key, view: x * view

    makers = [functools.partial(optax.adam, x) for x in (0.1, 0.2)]
    makers += [functools.partial(scaled, x) for x in (1, 2, ROWS, -ROWS, jax.random.key(0))]
    makers += [lambda: jax.jit(scaled(3)), lambda: functools.partial(scaled(3), 1)]
    makers += [lambda: lambda x: x + 1, lambda: lambda x: x - 1, lambda: method.Augmentation(8)]
    makers += [
        lambda: nnx.Linear(2, 2, rngs=nnx.Rngs(0)),
        lambda: nnx.Linear(2, 2, rngs=nnx.Rngs(1)),
    ]
    names, again = ([naming.name_of(make()) for make in makers] for _ in range(2))
    assert names == again and len(set(names)) == len(names)
    assert naming.name_of(scene) == "support:scene"


def test_any_optimisers_state_can_be_stored():
    noisy = optax.noisy_sgd(optax.constant_schedule(1.0), key=0)
    params, held = {"w": jnp.ones(2)}, optim.storable(noisy)
    state = held.init(params)
    assert len(jax.tree.leaves(checkpoint._as_dicts({"optimizer": state}))) == 3
    checkpoint._checksum(state)
    assert_same(held.update(params, state, params)[0], noisy.update(params, noisy.init(params))[0])


def test_draw_names_the_rows_that_sample_takes():
    bank, key = Bank(jnp.asarray(ROWS), 19), jax.random.key(1)
    np.testing.assert_array_equal(bank.sample(key, 7), ROWS[bank.draw(key, 7)])


def test_an_own_augmentation_gets_a_key_for_each_view_of_each_size():
    sizes = method.multi_crop(*(method.Augmentation(n, views=2) for n in (8, 4)))
    views = method.followed_by(sizes, lambda key, x: 0 * x + jax.random.uniform(key))
    large, little = jax.jit(views)(jax.random.key(0), IMAGES[:3])
    assert len(np.unique(np.r_[np.ravel(large), np.ravel(little)])) == 12


def test_a_stored_config_does_its_run_again_and_eval_shows_what_differs(cli, trained):
    cli("train", f"--config={trained}/run.json")
    assert_same(instdisc_jax.load("runs/trained-pictures").bank, instdisc_jax.load(trained).bank)
    cli("train", f"--config={trained}", "--workdir=untrained", "--config.train.epochs=0")
    head, first, second, note = cli("eval", trained, "untrained").out.splitlines()
    assert head.split()[:4] == ["run", "train.epochs", "step", "top-1"] and "31 images" in note
    top1 = instdisc_jax.load("untrained").evaluate()["top1"]
    assert second.split()[:4] == ["untrained", "0", "0", f"{top1:.2f}"] and "20" in first.split()


def test_a_stored_config_is_data_and_its_code_needs_trust(cli, given):
    assert "--trust-code" in cli("train", f"--config={given.path}", status=2).err
    assert instdisc_jax.preset(given.path, trust_code=True).loss.gain == 2
    Path("run.json").write_text("open('ran', 'w')")
    assert "holds no run's config" in cli("train", "--config=run.json", status=2).err
    assert not Path("ran").exists()


def test_rows_come_from_the_file_that_embed_writes(cli, trained, pictures):
    cli("embed", trained, pictures, "--out=teacher.npz")
    changes = SMOOTH | {"bank.init": "teacher.npz", "loss.name": "proximal", "data.fraction": 0.5}
    cli("train", pictures, "--workdir=student", *flags(changes | {"train.epochs": 0}))
    run, teacher = instdisc_jax.load("student"), np.load("teacher.npz")
    rows = [teacher["ids"].tolist().index(name) for name in run.ids]
    np.testing.assert_allclose(run.bank, teacher["embeddings"][rows], atol=1e-6)


def test_the_manuals_lines_restore_four_devices_checkpoint_on_one(trained, tmp_path):
    text = (ROOT / "docs/runs.md").read_text().partition("## Weights in your own code")[2]
    restoring, running = re.findall(r"```python\n(.*?)```", text, re.S)[:2]
    shutil.copytree(trained, tmp_path / "runs/mine")
    np.save(tmp_path / "images.npy", IMAGES)
    program = [f"import os; os.chdir({str(tmp_path)!r})", restoring]
    program += ["images = np.load('images.npy')", running, "assert jax.device_count() == 1"]
    program += ["np.savez('found', bank=state['bank'], embeddings=embeddings, pooled=pooled)"]
    finish(spawn(program="\n".join(program), devices=1))
    run, found = instdisc_jax.load(trained), np.load(tmp_path / "found.npz")
    assert "instdisc" not in restoring
    np.testing.assert_array_equal(found["bank"][:43], run.bank)
    np.testing.assert_allclose(found["embeddings"], run.embed(IMAGES), atol=1e-5)
    np.testing.assert_allclose(found["pooled"], run.embed(IMAGES, "pooled"), atol=1e-5)


@pytest.mark.parametrize("name", ["swift", "resnet18", "vit_tiny"])
def test_a_public_backbone_takes_any_channels_and_aspect(name):
    def shapes(x):
        module = models.backbone(name, channels=5, size=(16, 48))
        return module(x)["pooled"], jnp.zeros((2, module.width))

    found, wanted = jax.eval_shape(shapes, jnp.zeros((2, 16, 48, 5)))
    assert found.shape == wanted.shape
    with pytest.raises(InputError, match="the names are"):
        models.backbone(name.upper())


def test_fine_tuning_keeps_its_weights_at_its_own_rate_with_no_control(cli, trained, pictures):
    command = "eval", trained, "--protocol=finetune", "--label-fraction=0.55", "--epochs=15"
    more = "--out=tuned", "--skip-control", "--learning-rate=0.5", "--json"
    result, tuned = cli(*command, *more).json, instdisc_jax.load("tuned")
    assert "scratch" not in result and "at rate 0.5" in result["method"]
    files = sorted(pictures.glob("val/*/*.png"))
    layer = checkpoint.read(tuned.path, 0, ["classifier"])["classifier"]
    guesses = (tuned.embed(files, "pooled") @ layer["kernel"] + layer["bias"]).argmax(1)
    right = [
        result["classes"][n] == file.parent.name for n, file in zip(guesses, files, strict=True)
    ]
    assert 100 * np.mean(right) == pytest.approx(result["top1"])
    assert (
        np.abs(
            tuned.embed(files, "pooled") - instdisc_jax.load(trained).embed(files, "pooled")
        ).max()
        > 0.01
    )
    assert "exists" in cli(*command, *more, status=2).err
    assert "above 0" in cli(*command, "--learning-rate=0", status=2).err
    assert "give only one" in cli("eval", trained, *command[1:], "--out=x", status=2).err
    assert "does not apply" in cli("eval", trained, "--skip-control", status=2).err
