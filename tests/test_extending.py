"""Encoders and losses from outside the package, and the Vision Transformer."""

import shutil
import sys

import jax
import numpy as np
import outside
import pytest
from support import assert_same, flags, resolved, scene, small, stored

import instdisc_jax
from instdisc_jax.cli import main
from instdisc_jax.models import encoder
from instdisc_jax.runs import metrics
from instdisc_jax.runs.embedding import architecture

OWN = {"model.name": "outside:WithDropout", "model.head": "linear", "loss.name": "outside:pull"}
OWN |= {"augment.color_strength": 0.0}


@pytest.fixture(scope="module")
def own(tmp_path_factory, pictures):
    workdir = tmp_path_factory.mktemp("own") / "run"
    assert main(["train", str(pictures), f"--workdir={workdir}", *flags(OWN)]) == 0
    return workdir


def test_dropout_and_a_loss_with_state_resume_exactly(cli, own, pictures):
    cli("train", pictures, "--workdir=run", *flags(OWN | {"train.stop_after_steps": 7}))
    cli("train", pictures, "--workdir=run", *flags(OWN))
    assert_same(stored("run"), stored(own))
    state = stored(own)
    assert state["stats"] == {} and state["loss"]["seen"]["0"] == 20
    assert state["params"]["loss"]["gain"] > metrics.read(own)[0]["gain"] == 1


def test_dropout_follows_the_key_in_training_and_is_off_otherwise():
    outputs, pixels = [], np.float32([scene(0, 16, 16) / 255])
    for training, seed in (True, 0), (True, 0), (True, 1), (False, 0), (False, 1):
        apply, *weights, _ = encoder.build(architecture(resolved(small(OWN))), training=training)
        outputs.append(apply(*weights, pixels, jax.random.key(seed))[0]["pooled"].tobytes())
    assert [outputs.index(x) for x in outputs] == [0, 0, 2, 3, 3]


@pytest.mark.parametrize(
    "command",
    [
        "eval {} --layer=features",
        "eval {} --protocol=svm",
        "eval {} --protocol=linear --augment --epochs=2",
        "eval {} --protocol=finetune --epochs=2",
        "embed {} synthetic:3 --out=x.npz",
        "search {} train/red/0.png",
    ],
)
def test_every_command_takes_it_once_trusted(cli, own, command):
    assert "--trust-code" in cli(*command.format(own).split(), status=2).err
    outcome = cli(*command.format(own).split(), "--trust-code")
    assert any(
        x in outcome.out + outcome.err for x in ("31 images", "Wrote 6", "1.000  train/red/0")
    )


def test_init_takes_it_once_named_or_trusted(cli, own, pictures):
    changes = OWN | {"train.stop_after_steps": 1, "optim.learning_rate": 1e-12, "seed": 1}
    command = "train", pictures, f"--init={own}", "--workdir=next"
    unnamed = flags(changes | {"model.name": "auto"})
    assert "--trust-code" in cli(*command, *unnamed, status=2).err
    cli(*command, *unnamed, "--trust-code")
    assert "--trust-code" in cli(*command, *unnamed, status=2).err
    cli(*command, *flags(changes))
    assert_same(instdisc_jax.load("next").params, instdisc_jax.load(own).params, 1e-8)


def test_opening_a_run_imports_nothing(cli, own, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("from outside import WithDropout")
    monkeypatch.syspath_prepend(tmp_path)
    manifest = shutil.copytree(own, tmp_path / "run") / "run.json"
    manifest.write_text(manifest.read_text().replace("outside:With", "planted:With"))
    run = instdisc_jax.load("run")
    assert run.bank.shape == (43, 32) and len(run.ids) == 43
    with pytest.raises(instdisc_jax.InputError, match="trust_code=True"):
        run.embed([scene(0)])
    for command in "report", "duplicates", "export --format=onnx --out=x.onnx":
        cli(*command.split(), "run", status=2)
    assert "planted" not in sys.modules
    assert instdisc_jax.load("run", trust_code=True).embed([scene(0)]).shape == (1, 32)
    assert sys.modules.pop("planted")


def test_code_that_has_changed_is_named_and_the_run_left_alone(cli, own, pictures, monkeypatch):
    monkeypatch.setattr(outside, "WIDTH", 25)
    before, train = (own / "run.json").read_bytes(), ["train", pictures, *flags(OWN)]
    for command in [*train, f"--workdir={own}"], [*train, f"--init={own}"], ["eval", own]:
        assert "layers/2/bias of shape [25]" in cli(*command, "--trust-code", status=2).err
    assert (own / "run.json").read_bytes() == before


def test_flaxs_batch_norm_learns_its_statistics_and_is_frozen_for_embedding(cli, pictures):
    changes = {"model.name": "outside:with_batch_norm", "augment.color_strength": 0.0}
    cli("train", pictures, "--workdir=run", *flags(changes))
    run, images = instdisc_jax.load("run", trust_code=True), [scene(n) for n in range(8)]
    assert np.abs(run.stats["backbone"]["layers"]["2"]["mean"]).max() > 0.01
    np.testing.assert_allclose(run.embed(images)[:1], run.embed(images[:1] * 8)[:1], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.name": "nowhere:Net"}, "No module named 'nowhere'. Is its folder in PYTHONPATH?"),
        ({"model.name": "outside:Missing"}, "no attribute 'Missing'"),
        ({"model.name": "outside:no_module"}, "must give an nnx.Module"),
        ({"model.name": "outside:no_batch"}, "must give [B, F] or [B, h, w, F]"),
        ({"loss.name": "outside:no_loss"}, "must give a method.Loss"),
        ({"model.name": "vit_tiny", "data.image_size": 18}, "multiple of vit_tiny's 4"),
        ({"loss.name": "parametric", "data.source": "synthetic:9000000"}, "above the limit"),
    ],
)
def test_what_does_not_fit_is_refused_before_anything_is_written(cli, tmp_path, changes, words):
    assert words in cli("train", *flags({"data.source": "synthetic:9"} | changes), status=2).err
    assert not list(tmp_path.iterdir())
