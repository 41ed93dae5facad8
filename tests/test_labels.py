"""An accuracy is right, or comes with what bears on it."""

import shutil
from pathlib import Path

import pytest
from support import flags

from instdisc_jax.data.names import match_classes


@pytest.fixture
def folder(cli, pictures):
    return Path(shutil.copytree(pictures, "folder"))


def test_classes_match_whatever_their_case_and_unicode_form(cli, trained, folder):
    clean = cli("eval", trained, "--json").json
    for old, new in ("red", "Red"), ("green", "GREEN"), ("blue", "ｂｌｕｅ"):
        (folder / "val" / old).rename(folder / "val" / new)
    found = cli("eval", trained, "--data=folder", "--json").json
    assert found["per_class"] == clean["per_class"] and not found["notes"]


def test_spellings_that_one_split_keeps_apart_stay_apart():
    names, numbers = match_classes([{"a", "A", "b"}, {"A", "B"}])
    assert names == ["A", "a", "b"] and numbers == {"A": 0, "a": 1, "b": 2, "B": 2}


def test_classes_of_one_split_and_pictures_left_out_are_named(cli, trained, folder):
    (folder / "val/red/45.png").rename(folder / "val/loose.png")
    (folder / "val/red/48.png").write_bytes(b"")
    (folder / "val/blue").rename(folder / "val/azure")
    outcome = cli("eval", trained, "--data=folder", "--json")
    wanted = ["evaluation split has azure: 10 images count as wrong", "training split has blue"]
    wanted += ["no class folder or label: val/loose.png", "cannot be read: val/red/48.png"]
    assert all(x in note for x, note in zip(wanted, outcome.json["notes"], strict=True))
    assert all(x in outcome.err for x in wanted) and outcome.json["count"] == 29


def test_a_single_class_gets_no_score(cli, trained, folder):
    for path in [*folder.glob("*/green"), *folder.glob("*/blue")]:
        shutil.rmtree(path)
    for protocol in "knn", "finetune":
        command = "eval", trained, "--data=folder", f"--protocol={protocol}"
        assert "the one class red" in cli(*command, status=2).err


def test_training_says_why_a_flat_val_gives_no_accuracy(cli, folder):
    for path in list(folder.glob("val/*/*")):
        path.rename(folder / "val" / path.name)
    log = cli("train", folder, *flags({"eval.every_epochs": 1, "eval.baselines": True})).err
    assert log.count("kNN is skipped. The evaluation split") == 1 and "no comparison" in log


def test_a_k_beyond_the_gallery_is_reported_as_it_was_used(cli, pictures, trained):
    result = cli("eval", trained, "--k=500", "--json").json
    assert result["k"] == 43 and "k = 43 (all; 500 was asked)" in result["method"]
    outcome = cli("train", pictures, *flags({"eval.k": 500, "eval.baselines": True}))
    assert "k = 43 (all" in outcome.err and outcome.out.count("k = 43 (all") == 3
