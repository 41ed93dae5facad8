"""Students: runs whose bank a teacher fills. `full/test_pytorch.py` has one from real weights."""

import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support import (
    FOUR_CARDS,
    SMOOTH,
    TWO_CORES,
    assert_same,
    finish,
    scene,
    settings,
    spawn,
    spawn_pair,
    stored,
    write,
)

import instdisc_jax
from instdisc_jax.cli import main
from instdisc_jax.config import flatten, updated
from instdisc_jax.convert import importing
from instdisc_jax.data.sources import arrays
from instdisc_jax.gallery import filling
from instdisc_jax.report import advice, wording
from instdisc_jax.runs import agreement
from instdisc_jax.runs.snapshot import Pretrained
from instdisc_jax.settings.resolve import DataFacts, resolve
from instdisc_jax.training import teaching

STUDENT = SMOOTH | {"data.image_size": 16, "train.batch_size": 12, "train.epochs": 10}
STUDENT |= {"optim.name": "sgd", "optim.learning_rate": 0.2, "optim.weight_decay": 0.0}
STUDENT |= {"eval.batch_size": 8, "eval.every_epochs": 0}
DINO = {"model.name": "vit_small", "model.patch": 14, "model.dim": 384, "model.head": "none"}


def command(pictures, teacher, workdir, changes=None):
    keys = [f"--config.{key}={x}" for key, x in (STUDENT | (changes or {})).items()]
    return ["train", str(pictures), f"--teacher={teacher}", f"--workdir={workdir}", *keys]


def without_galleries(run, path):
    return shutil.copytree(run, path, ignore=shutil.ignore_patterns("galleries"))


@pytest.fixture
def teacher(trained, tmp_path):
    return without_galleries(trained, tmp_path / "old")


@pytest.fixture(scope="module")
def student(trained, pictures, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "student"
    assert main(command(pictures, without_galleries(trained, path.parent / "old"), path)) == 0
    return instdisc_jax.load(path, trust_code=True)


def test_the_bank_holds_the_teachers_rows_and_the_student_learns_them(student, trained, pictures):
    files, teacher = [pictures / name for name in student.ids], instdisc_jax.load(trained)
    theirs, ours = (run.embed(files, whole=True) for run in (teacher, student))
    np.testing.assert_allclose(student.bank, theirs, atol=1e-5)
    best_constant = np.linalg.norm(theirs.mean(0))
    assert 1 - (ours * theirs).sum(1).mean() < (1 - best_constant) / 2
    named = student.path.parent / "old"
    assert f"a student of {named}" in wording.encoder(student)
    assert f"--teacher={named}" in advice.training(student, "x", collapsed=True)[0].command
    assert "--config=distill" in advice.recipe_flags(student)


def test_the_agreement_is_of_pictures_that_were_not_trained_on(cli, student, trained, pictures):
    every = [str(x.relative_to(pictures)) for x in pictures.glob("train/*/*.png")]
    files = [pictures / name for name in every if name not in student.ids]
    theirs, ours = (run.embed(files, whole=True) for run in (instdisc_jax.load(trained), student))
    nearest = [np.argsort(-x @ student.bank.T)[:, :10] for x in (ours, theirs)]
    shared = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(*nearest, strict=True)])
    said = cli("train", pictures, *command(pictures, trained, student.path)[3:]).out
    assert said.startswith("On 4 pictures") and len(files) == 4
    assert f"is {(ours * theirs).sum(1).mean():.2f}, and it finds {shared:.0%} of" in said
    speed, times = map(float, re.search(r"embeds (\S+) pictures a second, (\S+)", said).groups())
    assert speed / times == pytest.approx(agreement.read(student).pictures_per_second, rel=0.1)


def test_a_student_searches_only_its_teachers_gallery(cli, student, trained, pictures, passes):
    query, gallery = pictures / "val/red/45.png", instdisc_jax.load(trained).gallery()
    similarity = gallery.embeddings @ student.embed([query], whole=True)[0]
    quick = "--student", student.path, "--trust-code"
    (found,) = cli("search", trained, query, *quick, "--json", "--k=1").json
    assert found["matches"][0]["id"] == gallery.ids[similarity.argmax()]
    assert found["matches"][0]["similarity"] == pytest.approx(similarity.max(), abs=1e-5)
    assert "from other weights" in cli("search", student.path, query, *quick, status=2).err
    assert "is no student" in cli("search", trained, query, "--student", trained, status=2).err


def test_a_stopped_pass_and_stopped_steps_go_on_to_the_same_student(
    cli, student, teacher, pictures, monkeypatch
):
    seen, outputs = [], filling._outputs

    def until_the_third_batch(encoder, batch, names):
        if len(seen) == 16:
            seen.append(None)
            signal.raise_signal(signal.SIGINT)
        seen.extend(batch.rows)
        return outputs(encoder, batch, names)

    monkeypatch.setattr(filling, "_outputs", until_the_third_batch)
    cli(*command(pictures, teacher, "run"), status=75)
    cli(*command(pictures, teacher, "run", {"train.stop_after_steps": 7}))
    cli(*command(pictures, teacher, "other", {"train.stop_after_steps": 1}))
    assert len(seen) == len(set(seen)) == 43 + 1  # Each training picture once, and no other.
    shutil.rmtree(teacher)
    said = cli(*command(pictures, teacher, "run"))
    assert "times as many as the teacher" in said.out
    assert "collapsed" not in said.err  # Its embeddings are as alike as this teacher's.
    assert_same(stored("run"), stored(student.path))
    assert "trained with teacher=" in cli(*command(pictures, "other", "run"), status=2).err


def test_a_pretrained_teacher_is_adapted_to_the_pictures_that_it_has_time_for(
    cli, model, pictures, passes, monkeypatch, tmp_path
):
    monkeypatch.setattr(teaching, "pictures_for_teacher", lambda *_: 24)
    monkeypatch.setattr(teaching, "MOST_HELD_OUT", 8)
    monkeypatch.setattr(agreement, "pictures_per_second", lambda *_: 1.0)
    folder = shutil.copytree(pictures, tmp_path / "pictures")
    first = command(folder, model, "run", {"train.stop_after_steps": 1})
    assert "embeds 24 of the 43 images for the bank, and 8 to test" in cli(*first).err
    assert sum(passes) == 24 + 8
    shutil.rmtree("run/checkpoints")  # As after a kill before the student's first save.
    cli(*command(folder, model, "run"))
    assert sum(passes) == 24 + 8 + 74 + 8  # The rest are the student's.
    run, adapted = instdisc_jax.load("run", trust_code=True), instdisc_jax.load("run/teacher")
    assert run.ids == adapted.ids and len(run.gallery().ids) == 74
    np.testing.assert_allclose(run.bank, adapted.embed([folder / x for x in run.ids]), atol=1e-4)
    assert len(adapted.gallery().search(folder / "val/red/45.png", student=run)) == 10


def test_unreadable_pictures_neither_teach_nor_test(cli, student, teacher, pictures, tmp_path):
    folder, held_out = shutil.copytree(pictures, tmp_path / "pictures"), agreement.read(student).ids
    for name in student.ids[0], held_out[0]:
        (folder / name).write_bytes(b"no picture")
    assert "On 3 pictures" in cli(*command(folder, teacher, "run")).out
    np.testing.assert_allclose(stored("run")["bank"][1:], student.bank[1:], atol=1e-5)
    for name in held_out:
        (folder / name).unlink()
    assert "held out of training are gone" in cli(*command(folder, teacher, "run")).err
    Path("run/teacher.npz").write_bytes(b"")
    assert "teacher.npz cannot be read" in cli(*command(folder, teacher, "run")).err
    for name in student.ids:
        (folder / name).write_bytes(b"no picture")
    write(folder / held_out[0], scene(0))
    assert "cannot be read" in cli(*command(folder, teacher, "none"), status=2).err


def test_arrays_leave_nothing_with_the_teacher_and_may_all_be_trained_on(teacher, tmp_path, caplog):
    images = np.stack([scene(n, 24, 24) for n in range(39)])
    changes = STUDENT | {"teacher": teacher, "data.fraction": 1.0}
    config = updated(instdisc_jax.preset("distill"), changes)
    run = instdisc_jax.train(config, tmp_path / "run", images)
    expected = instdisc_jax.load(teacher).embed(images, whole=True)
    np.testing.assert_allclose(run.bank, expected, atol=1e-5)
    assert "No picture was held out" in caplog.text and not (teacher / "galleries").exists()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.dim": 8}, "has model.dim=32, not 8"),
        ({"data.white_level": 4095}, "has data.white_level=0"),
        ({"bank.momentum": 0.5}, "augment.mixup=0.5 must be 0"),
        ({"model.frozen_stages": 1}, "must be 0 for outside:smooth"),
        ({"bank.init": "rows.npy"}, "but not both"),
        ({"train.batch_size": 7}, "cannot be split"),
    ],
)
def test_wrong_input_is_refused_before_the_teachers_pass(cli, teacher, pictures, changes, words):
    assert words in cli(*command(pictures, teacher, "run", changes), status=2).err
    assert not (teacher / "galleries").exists() and not Path("run").exists()


def test_a_teacher_must_be_there_and_be_trusted(cli, student, pictures):
    assert "There is no teacher" in cli("train", pictures, "--config=distill", status=2).err
    assert "is not a run" in cli("train", pictures, "--teacher=typo", status=2).err
    assert "--trust-code" in cli("train", pictures, f"--teacher={student.path}", status=2).err


def planned(monkeypatch, count, side, machine=TWO_CORES, changes=None, teacher=None):
    """Returns the settings of a student of DINOv2 on such pictures, and the teacher's size."""
    dino = Pretrained(settings(DINO | (teacher or {})), {}, {}, None)
    monkeypatch.setattr(importing, "read", lambda *_: dino)
    pictures = arrays.open_arrays(np.zeros((1, side, side, 3), np.uint8)).train.subset([0] * count)
    config = flatten(instdisc_jax.preset("distill")) | {"teacher": "hf:a/b"} | (changes or {})
    config, size = teaching.plan(config, pictures, machine, trust_code=False)
    parent = settings({"model.name": "resnet18"}) if config["init"] else None
    facts = DataFacts(int(np.ceil(config["data.fraction"] * count)), side)
    return resolve(config, facts, machine, parent), facts.images, size


@pytest.mark.parametrize(
    ("count", "side", "more", "taught", "size"),
    [
        (9, 400, {}, 9, 224),
        (3068, 400, {}, 3068 - 128, 224),
        (5000, 32, {}, 5000 - 128, 224),
        (50_000, 400, {}, 5124, 224),
        (50_000, 32, {}, 20_499, 112),
        (50_000, 32, {"teacher": {"model.patch": 32}}, 5124, 224),
        (50_000, 400, {"changes": {"train.minutes": 60.0}}, 16_399, 224),
        (50_000, 32, {"machine": FOUR_CARDS}, 50_000 - 128, 224),
    ],
)
def test_the_teacher_sees_what_it_has_time_for(monkeypatch, count, side, more, taught, size):
    assert planned(monkeypatch, count, side, **more)[1:] == (taught, size)


def test_a_student_starts_from_a_short_resnet_unless_it_cannot(monkeypatch):
    usual = planned(monkeypatch, 1000, 400)[0]
    assert (usual.init, usual.model.stages, usual.model.dim) == (teaching.STUDENT, 3, 384)
    assert (usual.model.frozen_stages, usual.train.epochs) == (1, 33)
    assert not planned(monkeypatch, 1000, 400, changes={"model.name": "swift"})[0].init
    bands = {"data.channels": 3}
    assert not planned(monkeypatch, 1000, 400, teacher=bands)[0].init


@pytest.mark.slow
def test_one_device_and_two_hosts_give_one_student(teacher, pictures, tmp_path):
    changes = {"model.sync_batch_norm": True, "model.name": "tiny", "train.epochs": 1}
    changes |= {"optim.learning_rate": 0.01}
    one, two = (command(pictures, teacher, tmp_path / x, changes) for x in ("one", "two"))
    outcomes = finish(spawn(*one, devices=1), *spawn_pair(*two))
    assert_same(stored(tmp_path / "two"), stored(tmp_path / "one"), 1e-3)
    assert outcomes[0].out[:90] == outcomes[1].out[:90] and not outcomes[2].out
