"""A run's galleries: through moves, without their pictures, and from earlier formats."""

import csv
import json
import shutil
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from support import finish, scene, spawn, write

import instdisc_jax
from instdisc_jax.data.split import file_stamp
from instdisc_jax.gallery.catalog import pack
from instdisc_jax.gallery.store import short_hash
from instdisc_jax.runs.embedding import Embedder


@pytest.fixture
def embedded(monkeypatch):
    """The number of pictures in each call of the encoder."""
    counts, call = [], Embedder.__call__
    monkeypatch.setattr(Embedder, "__call__", lambda *x: counts.append(len(x[1])) or call(*x))
    return counts


def copied(trained, path, source):
    """Returns a copy of the run that has stored nothing, and whose pictures are `source`."""
    shutil.copytree(trained, path, ignore=shutil.ignore_patterns("galleries", "fitted"))
    manifest = json.loads((path / "run.json").read_text())
    manifest["config"]["data"]["source"] = str(source)
    (path / "run.json").write_text(json.dumps(manifest))
    return instdisc_jax.load(path)


@pytest.fixture
def folder(pictures, tmp_path):
    return shutil.copytree(pictures, tmp_path / "photos")


@pytest.fixture
def run(trained, folder, tmp_path):
    return copied(trained, tmp_path / "run", folder)


def test_a_moved_folder_is_not_embedded_again_and_its_place_is_remembered(
    cli, run, folder, embedded
):
    run.gallery(), run.gallery(folder / "val")
    Path("list.csv").write_text("path\n" + "\n".join(f"photos/{x}" for x in run.gallery().ids))
    run.gallery("list.csv")
    folder.rename("moved")
    assert "are gone" in cli("outliers", "run").err
    cli("outliers", "run", "--gallery=moved"), cli("outliers", "run", "--gallery=moved/val")
    write(Path("moved/train/red/new.png"), scene(0))
    found = cli("outliers", "run", "--json")
    assert len(found.json) == 75 == sum(embedded) and "have moved to" in found.err
    assert cli("eval", "run", "--json").json["data"] == str(Path("moved").resolve())


def test_a_list_made_while_the_drive_is_away_finds_its_pictures(cli, run, folder):
    run.gallery()
    folder.rename("drive")
    cli("select", "run", "--count=9", "--out=new/labels.csv")
    with open("new/labels.csv", encoding="utf-8-sig") as file:
        chosen = [row["path"] for row in csv.DictReader(file)]
    lines = (f"{path},{Path(path).parent.name}" for path in chosen)
    Path("new/labels.csv").write_text("\n".join(["path,label", *lines]))
    command = "classify", "run", "drive/val/red/45.png", "--gallery=new/labels.csv", "--json"
    assert cli(*command).json[0]["label"] == "red"
    shutil.copytree("drive", folder)
    assert "are gone" not in cli(*command).err and all(map(Path.exists, map(Path, chosen)))


def test_without_its_pictures_a_run_keeps_their_labels_and_splits(cli, run, folder):
    hats = [shutil.copy(folder / name, ".") for name in ("val/red/45.png", "val/blue/44.png")]
    commands = [("classify", "run", *hats), ("labels", "run"), ("eval", "run", "--whole")]
    before = [cli(*command, "--json").json for command in commands]
    shutil.rmtree(folder)
    assert [cli(*command, "--json").json for command in commands] == before
    assert [(x["id"], x["label"]) for x in before[0]] == [("./45.png", "red"), ("./44.png", "blue")]
    assert "are gone" in cli("eval", "run", "--protocol=finetune", status=2).err
    assert "no embeddings of 74" in cli("eval", "run", "--layer=pooled", status=2).err


def test_pictures_in_memory_are_searched_and_evaluated_and_leave_no_file(run, folder):
    gallery, expected = run.gallery(), run.evaluate(data=folder, whole=True)
    images = [np.asarray(Image.open(folder / name)) for name in gallery.ids]
    splits, labels, _ = zip(*(name.split("/") for name in gallery.ids), strict=True)
    before = sorted(Path(run.path, "galleries").rglob("*"))
    result = run.evaluate(data={"images": images, "labels": labels, "splits": splits}, whole=True)
    assert result["per_class"] == expected["per_class"]
    np.testing.assert_allclose(
        run.gallery(images[5]).embeddings[0], gallery.embeddings[5], atol=1e-5
    )
    assert gallery.search(Image.fromarray(images[5]), k=1)[0]["id"] == gallery.ids[5]
    assert sorted(Path(run.path, "galleries").rglob("*")) == before


def test_evaluations_and_embed_share_one_pass_for_each_layer(
    cli, run, folder, embedded, monkeypatch
):
    def first_class(kind, train, test, seed):
        return np.zeros((len(test.labels), 3), int), {"c": 1}

    monkeypatch.setattr("instdisc_jax.evaluate.cached.classify", first_class)
    run.evaluate("linear"), instdisc_jax.load(run.path).evaluate("svm")
    cli("embed", "run", folder, "--layer=pooled", "--out=pooled.npz")
    assert sum(embedded) == 74


def test_a_runs_encoder_gives_maps_and_grids(run):
    pixels = np.stack([scene(n, 16, 16) for n in range(3)])
    found = run.encoder(pixels, ["conv1", "conv1/2", "conv1/flat"])
    side = found["conv1"].shape[1]
    quarters = found["conv1"].reshape(3, 2, side // 2, 2, side // 2, -1).mean((2, 4))
    np.testing.assert_allclose(found["conv1/2"], quarters, atol=1e-5)
    np.testing.assert_allclose(
        found["conv1/flat"], run.embed(pixels, "conv1", whole=True), atol=1e-5
    )
    with pytest.raises(instdisc_jax.InputError, match="must be LAYER"):
        run.encoder(pixels, ["pooled/2"])


def test_other_weights_embed_anew_and_prune_drops_them(cli, run, embedded):
    run.gallery()
    other = instdisc_jax.load(run.path)
    other.params = jax.tree.map(lambda x: 2 * x, other.params)
    other.gallery()
    assert sum(embedded) == 2 * 74 and len(list(run.path.glob("galleries/columns/*"))) == 3
    assert cli("prune", "run").out == "Dropped 0 pictures, and kept 74.\n"
    shutil.rmtree("photos")
    assert "may only be away" in cli("prune", "run").err
    assert len(cli("outliers", "run", "--json").json) == 74
    assert len(list(run.path.glob("galleries/columns/*"))) == 2
    assert "Dropped 74" in cli("prune", "run", "--away").out


def as_released(run, version, source, name="embeddings.npz"):
    """Stores the gallery as that format did, but with the embeddings negated, to know them by."""
    gallery, weights = run.gallery(source), 0
    for leaf in jax.tree.leaves((run.params, run.stats)):
        weights = zlib.crc32(np.ravel(leaf).tobytes(), weights)
    stamps = [file_stamp(source / name) for name in gallery.ids]
    old = {"ids": pack(gallery.ids), "stamps": pack(stamps), "notes": np.asarray(gallery.notes)}
    if version == 1:
        old["sketches"] = old.pop("notes")["sketches"][:, 0, :24, :24]
    if version == 3:
        old |= {"root": str(source), "recipe": "sRGB embedding False 16 1.0 whole area"}
    shutil.rmtree(run.path / "galleries")
    (run.path / name).parent.mkdir(exist_ok=True)
    np.savez(run.path / name, weights=weights, embeddings=-gallery.embeddings, **old)
    return gallery


@pytest.mark.parametrize("version", [1, 2, 3])
def test_released_galleries_serve_while_the_pictures_are_gone(cli, run, folder, version):
    Image.fromarray(scene(0)).save(folder / "val/red/zz.tif")  # Its decoder has changed since.
    right = as_released(run, version, folder)
    folder.rename("away")
    gone = instdisc_jax.load("run").gallery()
    np.testing.assert_array_equal(gone.embeddings, -right.embeddings)
    assert gone.picture(73, 99).shape == (32, 32, 1) and gone.path(0) == right.path(0)
    cli("prune", "run")
    assert not Path("run/embeddings.npz").exists()
    assert len(cli("outliers", "run", "--json").json) == 75
    shutil.copytree("away", folder)
    signs = (instdisc_jax.load("run").gallery().embeddings * right.embeddings).sum(1).round()
    assert signs.tolist() == [-1 if version == 3 else 1] * 74 + [1]


def test_a_released_gallery_of_another_folder_is_found_by_its_name(cli, run, folder):
    source = folder / "val"
    right = as_released(run, 3, source, f"galleries/{short_hash(str(source))}.npz")
    shutil.rmtree(folder)
    np.testing.assert_array_equal(
        instdisc_jax.load("run").gallery(source).embeddings, -right.embeddings
    )


def test_a_run_without_pictures_remembers_its_last_gallery(cli, trained, folder, tmp_path):
    copied(trained, tmp_path / "imported", "")
    assert "give --gallery" in cli("outliers", "imported", status=2).err
    first = cli("outliers", "imported", "--gallery=photos/val", "--against=photos/train", "--json")
    assert len(first.json) == len(cli("outliers", "imported", "--json").json) == 31
    shutil.rmtree(folder)
    assert cli("outliers", "imported", "--against=photos/train", "--json").json == first.json
    assert "does not exist" in cli("outliers", "imported", "--gallery=typo", status=2).err


@pytest.mark.slow
def test_a_run_in_a_bucket_stores_its_galleries(bucket, run, tmp_path):
    bucket.upload(tmp_path / "run", "run")
    program = """
import contextlib, instdisc_jax
from instdisc_jax.runs.embedding import Embedder
counts, call = [], Embedder.__call__
def stopping(embedder, pixels, outputs):
    counts.append(len(pixels))
    if len(counts) == 6:
        raise KeyboardInterrupt
    return call(embedder, pixels, outputs)
Embedder.__call__ = stopping
with contextlib.suppress(KeyboardInterrupt):
    instdisc_jax.load("gs://bucket/run").gallery(lazy=True).embeddings
first, second = (instdisc_jax.load("gs://bucket/run").gallery(lazy=True) for _ in range(2))
assert (first.notes[:] == second.notes[:]).all() and (first.embeddings == second.embeddings).all()
print(sum(counts) - counts[5], instdisc_jax.load("gs://bucket/run").prune().kept)
"""
    (outcome,) = finish(spawn(program=program, env=bucket.environment))
    assert outcome.out.split() == ["74", "74"] and len(bucket.names("run/galleries/")) == 5
