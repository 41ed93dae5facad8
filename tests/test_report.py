"""What the report holds. `full/test_browser.py` works the page itself."""

import base64
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import flags, reported, scene, unit, write

import instdisc_jax
from instdisc_jax.config import preset, updated
from instdisc_jax.data.decode import Photo
from instdisc_jax.evaluate.neighbors import others
from instdisc_jax.gallery import projection, thumbnails
from instdisc_jax.report import build as report
from instdisc_jax.report.evidence import OURS, PIXELS, Evidence
from instdisc_jax.report.verdict import of as verdict_of

# Collapse: each embedding is only drawn towards its row.
RUNS = {
    "untrained": {"optim.learning_rate": 1e-9},
    "collapsed": {"loss.proximal": 30.0, "loss.bank_weight": 0.0, "loss.batch_weight": 0.0},
    "good": {"optim.name": "muon", "optim.learning_rate": 0.003, "train.batch_size": 40},
}


def test_past_its_limit_it_has_a_sample_with_true_neighbours(cli, trained, monkeypatch):
    monkeypatch.setattr(report, "MOST_PICTURES", 70)
    data = reported(cli, trained)
    assert (data["total"], len(data["thumbnails"]), len(data["ids"])) == (74, 70, 74)
    found = cli("search", trained, *data["ids"][:70], "--k=11", "--json").json
    for result, rows in zip(found, data["neighbors"], strict=True):
        assert [x["id"] for x in result["matches"][1:]] == [data["ids"][n] for n in rows]
    assert len({url for _, urls in data["views"] for url in urls}) == 35


def test_it_takes_the_options_of_duplicates_and_its_commands_run(cli, trained, tmp_path):
    name = "<!--<script></script>$css.png"
    write(tmp_path / "my photos" / name, scene(0, 90, 30))
    write(tmp_path / "new/a.jpg", scene(0, 90, 30))
    data = reported(
        cli, trained, "--gallery=my photos", "--against=new", "--threshold=0.8", "--step=20"
    )
    assert data["ids"] == [name, "a.jpg"] and data["verdict"]["kind"] == "unknown"
    assert Photo(base64.b64decode(data["thumbnails"][0].partition(",")[2])).pixels().shape[1] == 90
    for command in data["commands"].values():
        cli(*shlex.split(command)[1:])
    lines = [data["columns"], *(member["cells"] for member in data["groups"][0])]
    assert (tmp_path / "duplicates.csv").read_text("utf-8-sig").split("\n")[:-1] == list(
        map(",".join, lines)
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", RUNS)
def test_the_verdict_is_right_with_and_without_labels(cli, kind, pictures, tmp_path):
    changes = {
        "train.epochs": 100 if kind == "good" else 20,
        "log.every_steps": 10,
        "loss.soft_weight": 0.0,
    } | RUNS[kind]
    cli("train", pictures, "--workdir=run", *flags(changes))
    (tmp_path / "flat").mkdir()
    for path in pictures.rglob("*.png"):
        shutil.copy(path, tmp_path / "flat")
    for gallery, labelled in (pictures, True), ("flat", False):
        verdict = reported(cli, "run", f"--gallery={gallery}")["verdict"]
        assert verdict["kind"] == kind and ("raw pixels" in verdict["facts"][0]) == labelled, (
            verdict
        )
        assert bool(verdict["advice"]) == (kind != "good")
    for _, command in verdict["advice"][:1]:
        cli(*(x for x in shlex.split(command)[1:] if "minutes" not in x), *flags())
        assert instdisc_jax.load(shlex.split(command)[3].partition("=")[2]).step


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


@pytest.mark.parametrize(
    ("accuracy", "headline"),
    [({OURS: 90, PIXELS: 60}, "This pretrained encoder suits"), ({}, "There is too little")],
)
def test_an_imported_encoder_is_judged_only_by_labels(accuracy, headline):
    run = SimpleNamespace(step=0, path="run", settings=updated(preset("auto"), {"data.source": ""}))
    evidence = Evidence(100, 0.3, 20, None, None, accuracy, 100, {OURS: 80})
    assert verdict_of(run, evidence, 100, "demo")["headline"].startswith(headline)
