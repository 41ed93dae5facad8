"""`instdisc eval` and `instdisc table`."""

import json
import shutil

import jax
import numpy as np
import pytest
from support import finish, flags, scene, settings, spawn, write

import instdisc_jax
from instdisc_jax.evaluate import results, supervised
from instdisc_jax.models import encoder
from instdisc_jax.runs.embedding import architecture, flatten, untrained


def checkpoint_files(run):
    return {path: path.read_bytes() for path in (run / "checkpoints").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--protocol=knn", "fresh embeddings"),
        ("--bank", "against the bank"),
        ("--protocol=svm", "SVM"),
        ("--protocol=linear", "quick protocol"),
        ("--protocol=linear --augment --epochs=5 --layer=conv2", "standard protocol"),
        ("--protocol=finetune --label-fraction=0.55 --epochs=15", "Fine-tuned on 24 labels"),
    ],
)
def test_each_protocol_counts_every_image_once_and_changes_no_checkpoint(
    cli, trained, pictures, arguments, words, monkeypatch
):
    before, starts, fit = checkpoint_files(trained), [], supervised.fit
    monkeypatch.setattr(supervised, "fit", lambda *x, **y: starts.append(x[4][0]) or fit(*x, **y))
    result = cli("eval", trained, *arguments.split(), "--json").json
    assert result["count"] == sum(x["count"] for x in result["per_class"].values()) == 31
    assert words in result["method"]
    if "--bank" in arguments:
        run, images = instdisc_jax.load(trained), sorted(pictures.glob("val/*/*"))
        labels, truth = (
            np.unique(x, return_inverse=True)[1]
            for x in (
                [name.split("/")[1] for name in run.ids],
                [path.parent.name for path in images],
            )
        )
        predicted = instdisc_jax.knn_predict(run.bank, labels, run.embed(images), 5, 0.1)
        assert result["top1"] == pytest.approx(100 * np.mean(predicted == truth))
    else:
        assert result["top1"] > 80  # Even an untrained encoder tells tints apart.
    assert result in results.read_all(trained)
    assert checkpoint_files(trained) == before
    if "finetune" in arguments:
        assert result["scratch"]["top1"] > 80
        learned = jax.tree.leaves(instdisc_jax.load(trained).params["backbone"])
        tuned, scratch = (jax.tree.leaves(start["backbone"]) for start in starts)
        assert all(map(np.array_equal, tuned, learned))
        assert not any(map(np.array_equal, scratch, learned))


@pytest.mark.parametrize("layer", ["embedding", "pooled"])
def test_the_accuracy_is_the_trained_encoders_and_not_the_untrained_ones(trained, tmp_path, layer):
    """A test picture's class is that of its nearest training picture, by the trained encoder."""
    run, fresh = (instdisc_jax.load(x) for x in (trained, shutil.copytree(trained, tmp_path / "x")))
    fresh.params, fresh.stats = untrained(fresh.settings)
    images, labels = [scene(number, 24, 24) for number in range(74)], np.arange(43) % 7
    points = run.embed(images, layer)
    nearest = instdisc_jax.knn_predict(points[:43], labels, points[43:], k=1)
    for number, label in enumerate([*labels, *nearest]):
        split = "train" if number < 43 else "val"
        write(tmp_path / f"data/{split}/{label}/{number}.png", images[number])
    options = {"data": tmp_path / "data", "layer": layer, "k": 1}
    assert run.evaluate(**options)["top1"] == 100 and fresh.evaluate(**options)["top1"] < 90


def test_leaving_one_out_refuses_one_class_and_names_a_class_of_one(
    cli, trained, pictures, tmp_path
):
    shutil.copytree(pictures / "train/red", tmp_path / "sorted/red")
    (tmp_path / "one.csv").write_text("path,label\nsorted/red/0.png,red\nsorted/red/3.png,red")
    assert "no two labels" in cli("eval", trained, "--data=one.csv", status=2).err
    write(tmp_path / "sorted/single/0.png", scene(0))
    result = cli("eval", trained, "--data=sorted", "--whiten", "--k=99", "--json").json
    assert result["method"] == "kNN, leaving each picture out, k = 15, whitened"
    assert result["per_class"]["single"]["top1"] == 0 and "wrong: single" in result["notes"][0]


def test_top_5_counts_the_five_likeliest_classes_that_got_a_vote(cli, trained, tmp_path):
    """Every query is the one picture of the last class, so k classes get a vote."""
    for number in range(8):
        write(tmp_path / f"eight/train/{number}/0.png", scene(number, 24, 24))
        write(tmp_path / f"eight/val/{number}/0.png", scene(7, 24, 24))
    for k, credited in (1, 1), (3, 3), (8, 5):
        result = cli("eval", trained, "--data=eight", f"--k={k}", "--json").json
        assert (result["top1"], result["top5"]) == (100 / 8, 100 * credited / 8)


@pytest.mark.slow
def test_one_device_gives_the_same_accuracy(cli, trained, tmp_path):
    for number in range(74):  # Labels that mean nothing, so that accuracy is far from 100%.
        split = "train" if number < 43 else "val"
        write(tmp_path / f"hard/{split}/{number % 3}/{number}.png", scene(number, 24, 24))
    command = ["eval", str(trained), f"--data={tmp_path / 'hard'}", "--json"]
    commands = [[*command, f"--protocol={x}"] for x in ("knn", "svm", "linear")]
    program = f"from instdisc_jax.cli import main; assert not any(map(main, {commands}))"
    lines = finish(spawn(program=program, devices=1))[0].out.splitlines()
    for command, line in zip(commands, lines, strict=True):
        assert cli(*command).json["per_class"] == json.loads(line)["per_class"], command


@pytest.mark.parametrize(
    "protocol", ["knn", "svm", "linear", "finetune --label-fraction=0.55 --epochs=15"]
)
def test_missing_classes_and_a_class_of_one(cli, trained, pictures, tmp_path, protocol):
    other = shutil.copytree(pictures, tmp_path / "other")
    (other / "val/red").rename(other / "val/crimson")
    (other / "train/a single").mkdir()
    (other / "train/red/0.png").rename(other / "train/a single/0.png")
    result = cli("eval", trained, "--data=other", *f"--protocol={protocol}".split(), "--json").json
    assert result["count"] == 31 and set(result["per_class"]) == {"blue", "crimson", "green"}
    assert result["per_class"]["crimson"]["top1"] == 0
    assert result["per_class"]["blue"]["top1"] > 80


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--data={}/train/red", "has no labels"),
        ("--data={}/train --protocol=svm", "has no evaluation split"),
        ("--layer=conv5", "tiny has no layer conv5"),
        ("--step=3", "it has [20]"),
        ("--protocol=svm --k=3", "--k does not apply"),
        ("--protocol=finetune --label-fraction=0", "must be above 0"),
        ("--bank --data=demo", "--bank needs the images"),
        ("--config.model.dim=8", "cannot change model.dim"),
    ],
)
def test_wrong_input_gets_its_cause(cli, trained, pictures, arguments, words):
    assert words in cli("eval", trained, *arguments.format(pictures).split(), status=2).err


@pytest.mark.parametrize(
    ("name", "parameters"),  # torchvision's counts without the classifier, and with our BatchNorm.
    [
        ("resnet18", 11_176_512),
        ("resnet34", 21_284_672),
        ("resnet50", 23_508_032),
        ("alexnet", 57_003_840 + 1152 + 8192),
        ("vgg16", 134_260_544 + 4224 + 8192),
    ],
)
def test_the_papers_models_have_their_sizes_and_five_stages(name, parameters):
    model = encoder.build(architecture(settings({"model.name": name})), training=False, draw=False)
    assert sum(x.size for x in jax.tree.leaves(model.params["backbone"])) == parameters

    def layers(params, pixels):
        return jax.tree.map(flatten, model.apply(params, model.stats, pixels)[0])

    shapes = jax.eval_shape(layers, model.params, np.zeros((1, 224, 224, 3), np.float32))
    assert all(8000 < shapes[f"conv{n}"].shape[1] < 10_000 for n in range(1, 6))
    assert shapes["embedding"].shape == (1, 128)


def test_a_table_fills_the_rows_asked_for_and_keeps_them(cli, pictures):
    command = "table", "cifar10", pictures, "--demo", *flags({"train.epochs": 1})
    first = cli(*command, "--rows=1").out.splitlines()
    assert first[3].startswith("| Parametric softmax |") and "not run" not in first[3]
    assert first[8] == "| NCE, m = 4096 | not run | 70.2 | not run | 80.4 |"
    second = cli(*command, "--rows=0,1,3")
    assert second.out.splitlines()[3] == first[3] and second.out.count("not run") == 8
    assert second.out.splitlines()[2].startswith("| Untrained |")
    assert second.err.count("Training tiny") == 1
