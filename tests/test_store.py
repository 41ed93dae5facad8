"""The embeddings that a run stores: when they are reused, and what survives a stop."""

import json
import os
import shutil

import numpy as np
import pytest
from support import finish, scene, spawn, write

import instdisc_jax
from instdisc_jax.data import paths
from instdisc_jax.data.sources import open_source
from instdisc_jax.gallery import archive, filling, sketches, store
from instdisc_jax.runs.embedding import Embedder


@pytest.fixture
def embedded(monkeypatch):
    """The number of pictures in each pass through the encoder."""
    counts, batches = [], Embedder.batches
    monkeypatch.setattr(
        Embedder, "batches", lambda e, *x: counts.append(len(x[0])) or batches(e, *x)
    )
    monkeypatch.setattr(archive, "CHUNK", 16)
    return counts


def copied(trained, path, source):
    """Returns a copy of the run that has stored nothing, and whose pictures are `source`."""
    shutil.copytree(trained, path, ignore=shutil.ignore_patterns("galleries", "embeddings.npz"))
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


def assert_right(run, gallery):
    """Compares with embeddings and sizes that no store has touched."""
    files = [gallery.path(row) for row in range(len(gallery.ids))]
    np.testing.assert_allclose(gallery.embeddings, run.embed(files, whole=True), atol=1e-5)
    assert gallery.notes["bytes"].tolist() == list(map(os.path.getsize, files))


def test_only_new_and_changed_pictures_are_embedded(run, folder, embedded):
    store.of(run)
    assert isinstance(store.of(run).notes, np.memmap) and embedded == [74]
    write(folder / "train/red/0.png", scene(99))
    write(folder / "train/blue/new.png", scene(98))
    (folder / "train/red/3.png").unlink()
    (folder / "train/green/1.png").write_bytes(b"damaged")
    changed, again = store.of(run), store.of(run)
    assert len(changed.ids) == 73 and embedded == [74, 3]  # Not even for the damaged one.
    assert list(again.pictures.unreadable) == ["train/green/1.png"]
    (folder / "train/red/6.png").unlink()
    assert len(store.of(run).ids) == 72 and embedded == [74, 3]
    (folder / "train/red/6.png").write_bytes((folder / "train/red/0.png").read_bytes())
    assert_right(run, store.of(run))
    np.testing.assert_array_equal(changed.notes, again.notes)
    assert not (run.path / "galleries").exists()


def test_other_weights_embed_anew_and_an_older_step_stores_nothing(run, embedded, monkeypatch):
    store.of(run)
    before = (run.path / "embeddings.npz").read_bytes()
    run.stats = {**run.stats, "changed": np.ones(1)}
    monkeypatch.setattr(store.checkpoint, "steps", lambda _: [run.step, run.step + 1])
    store.of(run)
    assert embedded == [74, 74] and (run.path / "embeddings.npz").read_bytes() == before


def test_a_list_or_subfolder_reuses_the_gallerys_embeddings(cli, run, folder, embedded, tmp_path):
    store.of(run)
    (tmp_path / "list.csv").write_text(f"path\n{folder}/val/red/45.png\nphotos/train/red/0.png")
    galleries = [store.of(run, source) for source in ("list.csv", "photos/val")]
    cli("embed", "run", folder, "--whole", "--out=whole.npz")
    assert embedded == [74]
    for _ in range(2):
        cli("embed", "run", folder, "--layer=pooled", "--out=pooled.npz")
    store.of(run)
    assert embedded == [74, 74]
    for gallery in galleries:
        assert_right(run, gallery)


@pytest.mark.parametrize("killed", [False, True])
def test_embedding_goes_on_where_it_was_stopped(run, embedded, monkeypatch, killed):
    batches = Embedder.batches

    def stopping(*arguments):
        for number, batch in enumerate(batches(*arguments)):
            if number == 5:
                if killed:  # Nothing more is written.
                    patch.setattr(filling.Slot, "save_part", lambda *_: None)
                raise KeyboardInterrupt
            yield batch

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Embedder, "batches", stopping)
        patch.setattr(filling, "_SAVE_ROWS", 16)
        store.of(run)
    gallery = store.of(run)
    assert embedded == [74, 74 - (32 if killed else 40)]
    assert_right(run, gallery)
    assert not (run.path / "galleries").exists()


def test_a_run_that_cannot_be_written_still_gives_its_gallery(run, monkeypatch, caplog):
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(paths, "atomic_file", refuse)
    monkeypatch.setattr(filling, "_SAVE_SECONDS", 0)
    assert_right(run, store.of(run))
    assert caplog.text.count("Cannot store") == 1


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damaged_embeddings_are_made_again(run, damage):
    row = store.of(run).embeddings[70].tobytes()
    content = (run.path / "embeddings.npz").read_bytes()
    damaged = content[:999] if damage == "cut" else content.replace(row, row[::-1])
    (run.path / "embeddings.npz").write_bytes(damaged)
    assert_right(run, store.of(run))


@pytest.mark.parametrize("version", [1, 2])
def test_released_formats_serve_until_the_pictures_are_back(cli, run, folder, tmp_path, version):
    right = store.of(run).embeddings
    with np.load(run.path / "embeddings.npz") as new:
        old = {name: new[name] for name in ("weights", "ids", "stamps", "notes")}
    if version == 1:
        del old["notes"]
        old["sketches"] = np.stack([scene(n, 24, 24)[..., 0] for n in range(74)])
    np.savez(run.path / "embeddings.npz", **old, embeddings=-right)
    folder.rename(tmp_path / "away")
    gone = store.of(run)
    np.testing.assert_array_equal(gone.embeddings, -right)
    assert gone.notes.dtype == sketches.NOTES and gone.picture(73, 99).shape == (32, 32, 1)
    assert version == 1 or (gone.notes == old["notes"]).all()
    assert len(cli("outliers", "run", "--json").json) == 74
    (tmp_path / "away").rename(folder)
    np.testing.assert_allclose(store.of(run).embeddings, right, atol=1e-6)


def test_a_run_without_pictures_remembers_its_last_gallery(cli, trained, folder, tmp_path):
    copied(trained, tmp_path / "imported", "")
    assert "give --gallery" in cli("outliers", "imported", status=2).err
    first = cli("outliers", "imported", "--gallery=photos/val", "--against=photos/train", "--json")
    assert len(first.json) == len(cli("outliers", "imported", "--json").json) == 31
    shutil.rmtree(folder)
    assert cli("outliers", "imported", "--against=photos/train", "--json").json == first.json
    assert "does not exist" in cli("outliers", "imported", "--gallery=typo", status=2).err


def test_features_become_the_gallery_with_no_second_pass(run, folder, embedded):
    arguments = run.path, open_source(folder), run.embedder("pooled", whole=True), run.params
    store.features(*arguments)
    features = store.features(*arguments)
    store.adopt(run, features, features.embeddings[:, :32])
    np.testing.assert_array_equal(store.of(run).embeddings, features.embeddings[:, :32])
    assert embedded == [74] and not list(run.path.glob("galleries/*"))


@pytest.mark.slow
def test_a_run_in_a_bucket_stores_parts_and_galleries(bucket, run, tmp_path):
    bucket.upload(tmp_path / "run", "run")
    program = """
import contextlib, instdisc_jax
from instdisc_jax.gallery import filling
from instdisc_jax.runs.embedding import Embedder
run, batches = instdisc_jax.load("gs://bucket/run"), Embedder.batches
def stopping(embedder, split, *notes):
    print(len(split))
    yield from (x for _, x in zip(range(5), batches(embedder, split, *notes)))
    if len(split) > 40:
        raise KeyboardInterrupt
Embedder.batches = stopping
with contextlib.suppress(KeyboardInterrupt):
    run.gallery()
first, second = run.gallery().stored, run.gallery().stored
assert (first.notes == second.notes).all() and (first.embeddings == second.embeddings).all()
"""
    (outcome,) = finish(spawn(program=program, env=bucket.environment))
    assert outcome.out.split() == ["74", "34"] and not bucket.names("run/galleries/")
