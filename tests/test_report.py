"""What the report holds. `full/test_browser*.py` work the page itself."""

import base64
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import flags, reported, scene, unit, write

import instdisc_jax
from instdisc_jax.config import AUTO, flatten, preset
from instdisc_jax.data.decode import Photo
from instdisc_jax.gallery import projection, sketches, thumbnails
from instdisc_jax.gallery.neighbors import others
from instdisc_jax.report import advice, findings, verdict, wording
from instdisc_jax.report import build as report
from instdisc_jax.report.evidence import Evidence, NotClasses, Rival, why_not_classes
from instdisc_jax.report.history import Metric
from instdisc_jax.report.verdict import Kind

OURS, UNTRAINED, PIXELS, GUESS = Rival

# Collapse: each embedding is only drawn towards its row.
RUNS = {
    "untrained": {"optim.learning_rate": 1e-9},
    "collapsed": {"loss.proximal": 30.0, "loss.bank_weight": 0.0, "loss.batch_weight": 0.0},
    "good": {"optim.name": "muon", "optim.learning_rate": 0.003, "train.batch_size": 40},
}


def test_past_its_limit_it_has_a_sample_with_true_neighbours(cli, trained, monkeypatch):
    monkeypatch.setattr(report, "MOST_PICTURES", 70)
    data = reported(cli, trained)
    shown = [n for n, url in enumerate(data["thumbnails"]) if url]
    assert (len(shown), len(data["ids"]), data["splits"].count("val")) == (70, 74, 31)
    assert {len(rows) for rows in data["neighbors"]} == {10}
    assert shown == [n for n, cell in enumerate(data["cells"]) if cell]
    found = cli("search", trained, *(data["ids"][n] for n in shown), "--k=11", "--json").json
    for result, row in zip(found, shown, strict=True):
        nearest = [data["ids"][n] for n in data["neighbors"][row]]
        assert [x["id"] for x in result["matches"][1:]] == nearest
    assert len({url for _, urls in data["training"]["views"] for url in urls}) == 35


def test_it_takes_the_options_of_duplicates_and_its_export_runs(cli, trained, tmp_path):
    name = "<!--<script></script>$css.png"
    write(tmp_path / "my photos" / name, scene(0, 90, 30))
    write(tmp_path / "new/a.jpg", scene(0, 90, 30))
    options = "--gallery=my photos", "--against=new", "--threshold=0.8", "--step=20"
    data = reported(cli, trained, *options)
    assert data["ids"] == [name, "a.jpg"] and data["verdict"]["kind"] == "unknown"
    (leak,) = data["groups"]
    assert [(x["picture"], x["action"]) for x in leak] == [(0, "review"), (1, "keep")]
    assert Photo(base64.b64decode(data["thumbnails"][1].partition(",")[2])).pixels().shape[1] == 90
    cli(*shlex.split(data["commands"]["export"])[1:])
    assert (tmp_path / "embeddings.parquet").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", RUNS)
def test_the_verdict_is_right_with_and_without_labels(cli, kind, pictures, tmp_path):
    changes = {
        "train.epochs": 100 if kind == "good" else 20,
        "log.every_steps": 10,
        "loss.ramp": 0.0,
    } | RUNS[kind]
    cli("train", pictures, "--workdir=run", *flags(changes))
    (tmp_path / "flat").mkdir()
    for path in pictures.rglob("*.png"):
        shutil.copy(path, tmp_path / "flat")
    for gallery, labelled in (pictures, True), ("flat", False):
        found = reported(cli, "run", f"--gallery={gallery}")["verdict"]
        assert found["kind"] == ("untested" if kind == "good" and not labelled else kind), found
        assert ("raw pixels" in found["facts"][0]) == labelled
        assert ("The loss went" in str(found["facts"])) == (gallery == pictures)
        assert bool(found["advice"]) == (found["kind"] != "good")
    if kind != "good":
        words = shlex.split(found["advice"][0][1])
        cli(*words[1:], *(flags() if kind == "collapsed" else ["--config.train.epochs=1"]))
        assert instdisc_jax.load(words[3].partition("=")[2]).step


OWN_VIEWS = {"augment.max_area": 1.0, "augment.min_area": 0.7, "augment.size": 0}
OWN_VIEWS |= {"augment.views": 2}


@pytest.mark.parametrize(
    ("name", "changes"),
    [("auto", {}), ("auto", OWN_VIEWS), ("adapt", {"loss.temperature": 0.25}), ("cifar10", {})],
)
def test_training_longer_goes_on_from_the_runs_weights_and_recipe(trained, name, changes):
    chosen = {key: x for key, x in flatten(preset(name)).items() if x != AUTO}
    chosen |= {"augment.views": 1} if name == "adapt" else {}
    chosen |= changes | {"data.source": "demo", "init": "hf:owner/name", "train.epochs": 2}
    settings = instdisc_jax.load(trained).settings.replace(chosen)
    run = SimpleNamespace(step=10**6, num_instances=43, path="run", settings=settings)
    assert shlex.split(advice.training(run, "demo")[0].command)[4:] == [
        "--init=run",
        f"--config={name}",
        *(f"--config.{key}={value}" for key, value in changes.items()),
        "--config.train.epochs=6",
    ]


@pytest.mark.parametrize(
    ("origin", "names", "accuracy", "guess", "are_classes"),
    [
        ("folders", ["2019", "2021-07 Rome", "misc"], 99, 40, False),
        ("folders", ["Wedding", "Zoo"], 53, 48, False),
        ("folders", ["cat", "dog"], 70, 50, True),
        ("folders", ["defect", "ok"], 88, 90, True),
        ("folders", ["n02012849", "n01980166"], 12, 1, True),
        ("split folders", ["2019", "2021"], 53, 48, True),
        ("table", ["Wedding", "Zoo"], 53, 48, True),
    ],
)
def test_only_an_albums_folders_are_no_classes(origin, names, accuracy, guess, are_classes):
    dataset = SimpleNamespace(label_origin=origin, classes=names)
    assert bool(why_not_classes(dataset, {OURS: accuracy, GUESS: guess})) != are_classes


def test_every_doubtful_label_is_listed():
    rng, labels = np.random.default_rng(0), np.arange(2000) % 4
    points = np.eye(32, dtype="f4")[labels] + 0.1 * unit(rng, 2000, 32)
    own = np.arange(2000)
    labels[:250] = (labels[:250] + 1) % 4
    gallery = SimpleNamespace(embeddings=points, dataset=SimpleNamespace(classes=list("abcd")))
    found = {x.picture: x.suggested for x in findings.doubts(gallery, labels, own)}
    assert found.items() >= {n: "abcd"[n % 4] for n in range(250)}.items()


def test_copies_do_not_hide_an_outlier():
    points = np.eye(32, dtype="f4")[0] + 0.1 * unit(np.random.default_rng(0), 100, 32)
    points[88:], notes = np.eye(32)[1], np.zeros(100, sketches.NOTES)
    notes["size"] = 32
    gallery = SimpleNamespace(ids=range(100), embeddings=points, notes=notes)
    (first, *_), scores = findings.outliers(
        gallery, np.arange(89), others(points, np.arange(100), 10)
    )
    assert first.picture == 88 and max(first.nearest) < 88
    assert (scores.unusual, sum(scores.counts)) == (1, 89)


def test_strangers_stand_out_where_scores_vary_widely():
    """The quartiles and the six highest scores are those of DINOv2 on clothes and six animals."""
    scores = np.r_[np.linspace(0.17, 0.55, 400), 0.79, 0.8, 0.86, 0.87, 0.87, 0.87]
    near = 1 - np.tile(scores[:, None], 10), np.zeros((406, 10), int)
    notes = np.zeros(406, sketches.NOTES)
    notes["size"] = 32
    gallery = SimpleNamespace(ids=range(406), notes=notes)
    assert findings.outliers(gallery, np.arange(406), near)[1].unusual == 6


def test_the_map_keeps_clusters_apart_and_gives_each_picture_a_square():
    rng, labels = np.random.default_rng(0), np.arange(400) % 8
    points = unit(rng, 8, 32)[labels] + 0.5 * unit(rng, 400, 32)
    points[:80:8] = points[0]
    cells = projection.cells(projection.project(points, others(points, np.arange(400), 10)[1]))
    assert len(np.unique(cells, axis=0)) == 400
    distance = np.linalg.norm(cells[:, None] - cells, axis=-1) + 999 * np.eye(400)
    assert (labels[distance.argmin(1)] == labels).mean() > 0.95


def test_a_thumbnail_shrinks_to_its_share_of_the_file():
    noise = np.random.default_rng(0).integers(0, 256, (200, 100, 3), np.uint8)
    url = thumbnails.data_url(noise, 2000)
    photo = Photo(base64.b64decode(url.partition(",")[2]))
    assert 1000 < len(url) <= 2000 and photo.height == pytest.approx(2 * photo.width, abs=1)


@pytest.fixture
def judge(trained):
    """Returns the verdict and its headline, for a run on the demo with these changes."""
    settings = instdisc_jax.load(trained).settings

    def judged(accuracy, changes=None, step=1000, source="demo", not_classes=None):
        own = settings.replace({"data.source": "demo"} | (changes or {}))
        run = SimpleNamespace(step=step, num_instances=43, path="run", settings=own)
        agreement = {OURS: 90, UNTRAINED: 20} if step else {}
        evidence = Evidence(1000, 0.3, 20, None, accuracy, 1000, agreement, 256, not_classes)
        found = verdict.of(run, evidence, {Metric.LOSS: [(0, 9), (1, 5)]}, source)
        return found, wording.headline(run, found)

    return judged


@pytest.mark.parametrize(
    ("accuracy", "headline"),
    [
        ({OURS: 90, PIXELS: 60, GUESS: 50}, "This pretrained encoder suits"),
        ({OURS: 99, PIXELS: 99, GUESS: 50}, "This pretrained encoder suits"),
        ({OURS: 50, PIXELS: 30, GUESS: 48}, "These embeddings are not clearly better"),
        ({OURS: 96, PIXELS: 80, GUESS: 96}, "These embeddings are not clearly better"),
        ({OURS: 95, PIXELS: 80, GUESS: 94}, "These embeddings are not clearly better"),
        ({OURS: 95, PIXELS: 99, GUESS: 50}, "These embeddings are not clearly better"),
        ({}, "There is too little evidence here to judge this encoder, a pretrained tiny"),
    ],
)
def test_an_imported_encoder_must_beat_pixels_and_a_guess(judge, accuracy, headline):
    assert judge(accuracy, {"data.source": ""}, step=0)[1].startswith(headline)


def test_too_little_evidence_names_the_pretrained_encoder(judge):
    assert "the pretrained hf:owner/name" in judge({}, {"init": "hf:owner/name"}, step=0)[1]


def test_without_labels_nothing_is_good_and_another_collections_loss_is_not_quoted(judge):
    (own, headline), (other, _) = judge({}), judge({}, source="synthetic:5")
    assert own.kind is other.kind is Kind.UNTESTED and "worked" not in headline
    assert (own.losses, other.losses) == ([9, 5], [])
    assert "worked" not in judge({OURS: 90, GUESS: 50}, source="synthetic:5")[1]


@pytest.mark.parametrize("guess", [10, 50, 75, 90, 96])
@pytest.mark.parametrize("lead", [-5, 2, 4])
def test_a_poorer_accuracy_never_improves_the_verdict(judge, guess, lead):
    folders, kinds = SimpleNamespace(label_origin="folders", classes=["ok", "defect"]), []
    for ours in range(101):
        accuracy = {OURS: ours, PIXELS: guess + lead, GUESS: guess}
        kinds.append(judge(accuracy, not_classes=why_not_classes(folders, accuracy))[0].kind)
    good = kinds.count(Kind.GOOD)
    assert kinds == [Kind.WEAK] * (101 - good) + [Kind.GOOD] * good and 0 < good <= 100 - guess


def test_folders_that_are_not_told_apart_come_with_a_way_to_judge_without_them(judge, pictures):
    doubt = NotClasses.NOT_TOLD_APART
    found, headline = judge({OURS: 51, GUESS: 50}, source=str(pictures), not_classes=doubt)
    assert "do not tell the folders apart" in headline
    assert found.advice[0].command == f"instdisc report run --gallery=all:{pictures}"
