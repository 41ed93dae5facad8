"""The fitted classifier and inspector, mostly with a NumPy encoder whose maps are its pixels."""

import itertools
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import Ridge as Reference
from support import ROOT, reported, scene, unit, write

import instdisc_jax
from instdisc_jax import Framing, Gallery, InputError
from instdisc_jax.jobs import classifier_fitting, conformal, inspector_fitting, patches, ridge


class Pixels:
    """Its embedding is the mean colour, which knows nothing of place."""

    fingerprint, framing, maps, seen = "pixels", Framing(16), {"map": (16, 16, 3)}, 0

    def __call__(self, pixels, outputs):
        self.seen += len(pixels)
        x = np.float32(pixels) / 255 - 0.3
        made = {
            f"map/{n}": x.reshape(-1, n, 16 // n, n, 16 // n, 3).mean((2, 4)) for n in (2, 4, 16)
        }
        return {name: made.get(name, x.mean((1, 2))) for name in outputs}


def noisy(rng, colour, spread=12):
    tint = np.add(colour, rng.normal(0, spread, 3))
    return np.uint8(np.clip(tint + rng.normal(0, 6, (16, 16, 3)), 0, 255))


def tinted(seed, sizes, spread=25):
    rng, colours = np.random.default_rng(seed), [(170, 130, 130), (130, 170, 130), (130, 130, 170)]
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return {"images": [noisy(rng, colours[n], spread) for n in labels], "labels": labels}


def spotted(seed, count):
    """A class is the corner that has a spot."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = np.stack([noisy(rng, (150, 120, 100), 30) for _ in labels])
    images[labels == 0, :4, :4] = images[labels == 1, -4:, -4:] = 255
    return {"images": images, "labels": labels}


def right(rows):
    return np.array([row["label"] == row["actual"] for row in rows])


@pytest.mark.parametrize(("count", "width"), [(12, 30), (30, 5)])
def test_ridge_gives_scikit_learns_layer_and_its_held_out_scores(count, width):
    rng = np.random.default_rng(0)
    x, labels, weights = unit(rng, count, width), np.arange(count) % 3, rng.uniform(0.5, 2, count)
    weights = np.float32(weights / weights.mean())
    ours, targets = ridge.Ridge(x, labels, weights), np.eye(3)[labels]
    theirs = Reference(0.1 * ours._squares.mean())
    expected = theirs.fit(x, targets, weights).predict(x)
    np.testing.assert_allclose(ours.layer(0.1, 2)(x), 2 * expected, atol=1e-4)
    without = theirs.fit(x[1:], targets[1:], weights[1:]).predict(x[:1])
    np.testing.assert_allclose(ours.held_out(0.1, np.array([0])), without, atol=1e-3)


def test_many_directions_are_cut_to_the_strongest(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    x = unit(rng, 3, 50)[labels] + 0.5 * unit(rng, 60, 50)
    monkeypatch.setattr(ridge, "_MOST_EXACT", 20), monkeypatch.setattr(ridge, "_KEPT", 10)
    fitted = ridge.Ridge(x, labels, np.ones(60, "f4"))
    assert len(fitted._squares) == 10 and (fitted.layer(0.1, 1)(x).argmax(1) == labels).all()


def test_where_place_decides_a_grid_is_chosen_from_one_pass():
    encoder = Pixels()
    classifier = Gallery(encoder, spotted(0, 30)).classifier()
    assert encoder.seen == 30 and "Chose a linear layer on map at" in classifier.summary
    assert right(classifier(spotted(1, 40))).all() and encoder.seen == 70
    assert right(Gallery(encoder, spotted(1, 40)).classify(spotted(0, 30), k=5)).mean() < 0.7


def test_confidence_and_the_promised_accuracy_hold_for_new_pictures():
    classifier = Gallery(Pixels(), tinted(0, [60] * 3)).classifier()
    rows = classifier(tinted(1, [300] * 3))
    confidence, (_, low, high) = (
        np.array([x["confidence"] for x in rows]),
        classifier.model.accuracy,
    )
    assert low < 100 * right(rows).mean() < high < 90
    error = np.abs(np.bincount((5 * confidence).astype(int), confidence - right(rows))).sum()
    assert error / len(rows) < 0.05 and np.mean([x["familiar"] for x in rows]) > 0.95


def test_labels_that_mean_nothing_promise_nothing_even_with_copies():
    images = [scene(n, 16, 16) for n in range(60)]
    labels = np.random.default_rng(0).integers(2, size=60).tolist()
    gallery = Gallery(Pixels(), {"images": images * 3, "labels": labels * 3})
    assert gallery.classifier().model.accuracy[1] < 50 and right(gallery.classify()).mean() < 0.7


def test_a_rare_class_is_not_given_up(monkeypatch):
    for most in 1000, 100:
        monkeypatch.setattr(classifier_fitting, "MOST_EXAMPLES", most)
        classifier = Gallery(Pixels(), tinted(0, [300, 6], 15)).classifier()
        assert np.bincount(classifier.model.voters.labels)[1] == 6
        assert right(classifier(tinted(1, [0, 100], 15))).mean() > 0.8


def test_a_stranger_is_unfamiliar_and_has_no_confidence():
    (row,) = Gallery(Pixels(), tinted(0, [20] * 3, 8)).classifier()(np.zeros((9, 9, 3), "u1"))
    assert not row["familiar"] and row["confidence"] < 0.34


def test_too_few_pictures_get_one_line(caplog):
    with pytest.raises(InputError, match="no two labels"):
        Gallery(Pixels(), tinted(0, [5])).classifier()
    assert "too few pictures" in Gallery(Pixels(), tinted(0, [1, 1], 2)).classifier().summary
    caplog.clear()
    assert right(Gallery(Pixels(), tinted(0, [9, 1], 2)).classifier()(tinted(1, [5, 5], 2))).all()
    assert caplog.text.count("One picture is too few to learn a class well: 1.") == 1
    with pytest.raises(InputError, match="too few good pictures"):
        Gallery(Pixels(), [scene(0), scene(0)]).inspector()
    Gallery(Pixels(), [scene(0), scene(1)]).inspector()
    assert "too few for 5.0% false alarms, which takes 19" in caplog.text


def test_the_threshold_fails_at_most_the_share_asked_for():
    scores = np.random.default_rng(0).random((4000, 20))
    failed = np.mean([x[0] > conformal.threshold(x[1:], 0.1) for x in scores])
    assert failed == pytest.approx(0.1, abs=0.015)


def test_a_coreset_keeps_the_rare_patches():
    points = np.random.default_rng(0).standard_normal((3000, 4), "f4")
    points[7:12] += 30 * np.arange(1, 6)[:, None]
    assert {7, 8, 9, 10, 11} < set(patches.coreset(points, 100))


def good(seed, count, spread=3):
    rng = np.random.default_rng(seed)
    return [noisy(rng, (150, 120, 100), spread) for _ in range(count)]


def test_a_crack_and_a_wrong_product_fail_and_the_bank_is_bounded(monkeypatch):
    monkeypatch.setattr(inspector_fitting, "_BANK", 256)
    encoder, new = Pixels(), good(1, 300)
    inspector = Gallery(encoder, good(0, 100)).inspector(0.1)
    assert encoder.seen == 100 and len(inspector.model.bank) <= 256
    new[0][10:12, 3:5], new[1][:] = 20, (100, 150, 120)
    passes = [row["passes"] for row in inspector(new)]
    assert not any(passes[:2]) and 0.02 < 1 - np.mean(passes) < 0.2
    heat = inspector.heatmaps(new[:3])
    assert heat.shape == (3, 16, 16) and heat.dtype == np.float32
    assert heat[0, 10:12, 3:5].max() == heat[0].max() > inspector.threshold


def test_a_fixed_cameras_frames_are_not_taken_for_copies(tmp_path):
    """A small flaw must not get the verdict of a good frame that it is nearly the same as."""
    rng, still, numbers = np.random.default_rng(0), scene(0, 64, 64) // 2, itertools.count()

    def write_jpeg(pixels):
        return str(write(tmp_path / f"{next(numbers)}.jpg", pixels))

    frames = [write_jpeg(still + rng.integers(0, 3, still.shape, "u1")) for _ in range(26)]
    frames[25] = write_jpeg(
        still + np.pad(np.full((4, 4, 3), 14, "u1"), [(28, 32), (28, 32), (0, 0)])
    )
    new = Gallery(Pixels(), frames[20:])
    assert len(set(new.originals)) == 1  # Other jobs count them once.
    rows = new.outliers(frames[:20])
    assert rows[0]["id"] == frames[25] and not rows[0]["passes"] and rows[-1]["passes"]


def test_several_photos_of_one_item_are_held_out_together():
    def items(seeds, photos):
        shapes = [scene(seed, 16, 16) // 2 for seed in seeds]
        rng = np.random.default_rng(0)
        return [x + rng.integers(0, 30, x.shape, "u1") for x in shapes for _ in range(photos)]

    rows = Gallery(Pixels(), items(range(40), 4)).inspector(0.1)(items(range(100, 200), 1))
    assert np.mean([row["passes"] for row in rows]) > 0.75


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("fitted"))


def exported(cli, kind):
    """Returns the names in the printed program, after the run has been deleted."""
    program = cli("export", "moved", "--format=onnx", f"--{kind}", "--out=model.onnx").out
    shutil.rmtree("moved")
    exec(program, names := {})
    return names


def test_the_classifier_is_kept_follows_its_labels_and_travels(cli, run, tmp_path):
    for part, seed in ("labelled", 0), ("new", 1):
        for number, (image, label) in enumerate(zip(*spotted(seed, 24).values(), strict=True)):
            write(tmp_path / part / ("left", "right")[label] / f"{number}.png", image)
    write(tmp_path / "new/stranger.png", np.tile(np.uint8([0, 0, 255]), (16, 16, 1)))
    assert (
        "no classifier yet"
        in cli("export", run, "--format=onnx", "--classifier", "--out=x.onnx", status=2).err
    )
    first = cli("classify", run, "new", "--gallery=labelled")
    assert "Accuracy 100.00%" in first.err and "?  (unfamiliar)  stranger.png" in first.out
    Path("labelled/left").rename("labelled/port")
    rows = cli("classify", run, "new", "--json").json
    assert {x["label"] for x in rows if "left" in x["id"]} == {"port"}

    Path("labelled/port").rename("drive"), shutil.copytree("labelled/right", "labelled/twin")
    write(Path("labelled/twin/other.png"), scene(0))
    assert cli("classify", run, "new", "--json").json == rows  # A class is only away.

    shutil.rmtree("labelled"), shutil.rmtree(run / "galleries"), run.rename("moved")
    assert cli("classify", "moved", "new", "--json").json == rows
    files = [f"new/{row['id']}" for row in rows]
    alone = instdisc_jax.load("moved").classifier()(Image.open(files[0]))
    assert len(instdisc_jax.load("moved").classifier().model.layers) > 1
    assert alone[0]["confidence"] == pytest.approx(rows[0]["confidence"], abs=2e-4)
    expected = [(x["label"], pytest.approx(x["confidence"], abs=1e-3), x["familiar"]) for x in rows]
    assert exported(cli, "classifier")["classify"](files) == expected


@pytest.fixture
def products(tmp_path):
    images = good(0, 40, spread=0)
    for number, image in enumerate(images):
        if number >= 36:
            image[2:6, 10:14] = 255
        part = "normal" if number < 24 else "new/good" if number < 36 else "new/cracked"
        write(tmp_path / part / f"{number}.png", image)


def test_the_inspector_is_kept_draws_and_travels(cli, run, products):
    assert "no inspector yet" in cli("outliers", run, "new", status=2).err
    for wrong, words in (
        ("--false-alarms=5", "must be a share"),
        ("--heatmaps=new/maps", "would gain"),
    ):
        assert words in cli("outliers", run, "new", "--against=normal", wrong, status=2).err
    found = cli("outliers", run, "new", "--against=normal", "--heatmaps=maps", "--json")
    assert "Taking good for good: AUROC 1.000, recall 100.0% of 4" in found.err
    drawn, plain = (
        np.int16(Image.open(x)) for x in ("maps/cracked/36.png.heat.png", "new/cracked/36.png")
    )
    assert drawn[4, 12, 0] - drawn[4, 12, 2] > 100 and plain[4, 12, 2] == 255
    own = cli("outliers", run, "normal", "--against=normal", "--json").json
    assert np.median([x["score"] for x in own]) == pytest.approx(0, abs=1e-3)  # Held out.

    shutil.rmtree("normal"), shutil.rmtree(run / "galleries"), run.rename("moved")
    rows, inspector = (
        cli("outliers", "moved", "new", "--json").json,
        instdisc_jax.load("moved").inspector(),
    )
    assert rows == found.json == inspector("new")
    failing = sum(not x["passes"] for x in rows)
    assert cli("outliers", "moved", "new", "--false-alarms=0.9").out.count("FAILS") > failing
    heat = inspector.heatmaps("new")
    scores, passes, maps = exported(cli, "inspector")["inspect"]([f"new/{x['id']}" for x in rows])
    assert passes.tolist() == [x["passes"] for x in rows]
    np.testing.assert_allclose(scores, [x["score"] for x in rows], rtol=0.01, atol=0.02)
    np.testing.assert_allclose(maps, heat, rtol=0.01, atol=0.02)


def test_a_fitted_model_of_other_weights_or_with_damage_is_refused(cli, run, products):
    cli("outliers", run, "new", "--against=normal")
    other = instdisc_jax.load(run)
    other.stats = other.stats | {"changed": np.ones(1)}
    with pytest.raises(InputError, match="other weights"):
        other.inspector()
    (run / "fitted/inspector.npz").write_bytes(b"PK")
    assert "is damaged" in cli("outliers", run, "new", status=2).err
    cli("outliers", run, "new", "--against=normal")


def test_the_report_shows_the_inspectors_verdicts_and_maps(cli, run, products):
    cli("outliers", run, "new", "--against=normal")
    data = reported(cli, run, "--gallery=new", "--against=normal")
    first = data["outliers"][0]
    assert (
        "cracked" in data["ids"][first["picture"]] and first["reason"] == "It fails the inspection."
    )
    assert first["heat"].startswith("data:image/webp") and data["scores"]["threshold"] is not None
    assert instdisc_jax.load(run)._inspector_for(instdisc_jax.load(run).gallery("new")) is None


def test_the_worked_examples(cli, run, pictures, products, monkeypatch, capsys):
    def example(name, *arguments):
        monkeypatch.setattr(sys, "argv", ["", *map(str, (run, *arguments))])
        runpy.run_path(str(ROOT / f"examples/{name}.py"))
        return capsys.readouterr().out

    assert example("sort_pictures", pictures / "train", pictures / "val/red").count(".png red") >= 8
    assert example("inspect_products", "normal", "new/cracked").count("fails") == 4
    assert Path("classifier.onnx").exists() and Path("inspector.onnx").exists()
