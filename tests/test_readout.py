"""The read-out that a run ends by fitting, and that then gives its embeddings."""

import shutil

import numpy as np
import onnxruntime
import pytest
import scipy.linalg
from support import assert_same, flags, reported, scene, stored

import instdisc_jax
from instdisc_jax.cli import main
from instdisc_jax.evaluate.readout import discriminant

READOUT = {"model.readout": True}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, pictures):
    """The run `trained`, but for its read-out."""
    workdir = tmp_path_factory.mktemp("runs") / "fitted"
    assert main(["train", str(pictures), f"--workdir={workdir}", *flags(READOUT)]) == 0
    return workdir


def test_it_keeps_what_tells_images_apart_and_drops_what_views_change():
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((6, 6)))[0]
    # Principal components would be the first two directions.
    images = 3 + rng.standard_normal((5000, 6)) * [9, 9, 4, 4, 0.1, 0.1]
    views = images + rng.standard_normal((5000, 6)) * [20, 20, 0.1, 0.1, 0.1, 0.1]
    found = discriminant(np.float32(images @ turn), np.float32(views @ turn), 2)
    assert scipy.linalg.subspace_angles(turn @ found["matrix"], np.eye(6)[:, 2:4]).max() < 0.05
    np.testing.assert_allclose(found["centre"], (images @ turn).mean(0), atol=1e-3)


def test_few_features_no_augmentation_and_equal_images_are_all_handled():
    images = np.random.default_rng(0).standard_normal((50, 3), np.float32)
    matrix = discriminant(images, images, 5)["matrix"]
    assert matrix.shape == (3, 5) and np.linalg.matrix_rank(matrix) == 3
    assert discriminant(images * 0, images, 5) == {}


def test_every_command_embeds_by_it_and_training_is_unchanged(cli, pictures, fitted, trained):
    assert_same(stored(fitted), stored(trained))
    run, plain = instdisc_jax.load(fitted), instdisc_jax.load(trained)
    images = np.stack([scene(n, 16, 16) for n in range(8)])
    inner = (run.embed(images, "inner") + run.embed(images[:, :, ::-1], "inner")) / 2
    expected = (inner - run.stats["readout"]["centre"]) @ run.stats["readout"]["matrix"]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(run.embed(images), expected, atol=1e-4)
    np.testing.assert_allclose(run.embed(images, "head"), plain.embed(images), atol=1e-6)

    gallery = run.gallery()
    fresh = run.embed([pictures / name for name in gallery.ids[:8]])
    np.testing.assert_allclose(gallery.embeddings[:8], fresh, atol=1e-4)
    on_bank = [cli("eval", x, "--bank", "--json").json["per_class"] for x in (fitted, trained)]
    assert on_bank[0] == on_bank[1]

    cli("export", fitted, "--format=onnx", "--out=model.onnx")
    pixels = {"images": np.float32(images.transpose(0, 3, 1, 2) / 255)}
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["embedding"], pixels)
    np.testing.assert_allclose(exported, expected, atol=1e-4)


def test_a_resumed_run_fits_the_same_and_a_child_starts_without_it(cli, pictures, fitted):
    cli(pictures, "--workdir=parts", *flags(READOUT | {"train.stop_after_steps": 7}))
    assert "readout" not in instdisc_jax.load("parts").stats
    cli(pictures, "--workdir=parts", *flags(READOUT))
    assert "finished" in cli(pictures, "--workdir=parts", *flags(READOUT)).err
    assert_same(instdisc_jax.load("parts").stats, instdisc_jax.load(fitted).stats)

    changes = {"train.stop_after_steps": 1, "seed": 1}
    cli(pictures, f"--init={fitted}", "--workdir=child", *flags(changes))
    assert "readout" not in instdisc_jax.load("child").stats


def test_the_untrained_control_has_a_readout_too(cli, pictures, fitted):
    cli(pictures, "--workdir=control", *flags(READOUT | {"train.epochs": 0}))
    control = instdisc_jax.load("control")
    assert control.step == 0 and control.stats["readout"]["matrix"].shape[1] == 32
    top1 = cli("eval", "control", "--k=5", "--json").json["top1"]
    shutil.copytree(fitted, "run")
    lines = cli(pictures, "--workdir=run", *flags(READOUT | {"eval.baselines": True})).out
    (line,) = (x for x in lines.splitlines() if "untrained" in x)
    assert float(line.split()[-1][:-1]) == pytest.approx(top1, abs=0.06)
    assert "untrained" in str(reported(cli, "run")["verdict"])
