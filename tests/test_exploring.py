"""`embed`, `search`, `select` and `classify`."""

import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import flags, scene, write

import instdisc_jax
from instdisc_jax.gallery import labelling, store
from instdisc_jax.runs.embedding import Embedder


def test_embed_writes_every_image_without_pickle(cli, trained, pictures):
    cli("embed", trained, pictures, "--out=new/all.npz")
    with np.load("new/all.npz") as file:
        ids, embeddings, names = file["ids"], file["embeddings"], file["classes"][file["labels"]]
    assert len(ids) == 74 and [name.split("/")[1] for name in ids] == names.tolist()
    expected = instdisc_jax.load(trained).embed([pictures / name for name in ids])
    np.testing.assert_allclose(embeddings, expected, atol=1e-5)
    cli("embed", trained, pictures / "val/red", "--out=flat.npz", "--layer=pooled")
    assert np.load("flat.npz")["embeddings"].shape[1] == 256
    assert set(np.load("flat.npz")["labels"]) == {-1}
    assert "must end in .npz" in cli("embed", trained, pictures, "--out=a.jpg", status=2).err


def test_an_embedding_depends_on_neither_its_batch_nor_how_it_is_given(trained, tmp_path):
    run, images = instdisc_jax.load(trained), [scene(n, 20 + n, 30) for n in range(11)]
    together = run.embed(images)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    alone = np.concatenate([run.embed([write(tmp_path / "x.png", image)]) for image in images])
    np.testing.assert_allclose(together, alone, atol=1e-5)
    grey = images[0][..., 0]
    np.testing.assert_allclose(*run.embed([grey, np.dstack([grey] * 3 + [grey | 255])]), atol=1e-6)
    assert run.embed([]).shape == (0, 32)
    for wrong, words in ([images[0] / 255], "not float64"), (["gone.jpg"], "Cannot read gone.jpg"):
        with pytest.raises(instdisc_jax.InputError, match=words):
            run.embed(wrong)


def test_search_ranks_by_clean_embeddings(cli, trained, pictures):
    query, folder = pictures / "val/red/45.png", pictures / "train/blue"
    own, by_id = cli("search", trained, query, "val/red/45.png", "--k=3", "--json").json
    assert own["query"] == str(query) and own["matches"][0]["id"] == "val/red/45.png"
    assert [x["id"] for x in own["matches"]] == [x["id"] for x in by_id["matches"]]
    (other,) = cli("search", trained, query, f"--gallery={folder}", "--k=99", "--json").json
    points = instdisc_jax.load(trained).embed(
        [query, *(folder / x["id"] for x in other["matches"])]
    )
    similarities = [match["similarity"] for match in other["matches"]]
    assert len(similarities) == 14 and similarities == sorted(similarities, reverse=True)
    np.testing.assert_allclose(similarities, points[1:] @ points[0], atol=1e-5)
    assert "neither a file" in cli("search", trained, "gone.jpg", status=2).err


def test_stored_embeddings_follow_the_files_and_weights_and_outlive_the_folder(
    cli, pictures, tmp_path, monkeypatch
):
    folder, counts, batches = shutil.copytree(pictures, tmp_path / "photos"), [], Embedder.batches
    monkeypatch.setattr(
        Embedder, "batches", lambda e, *x: counts.append(len(x[0])) or batches(e, *x)
    )
    query, options = write(tmp_path / "query.png", scene(99)), flags({"eval.every_epochs": 0})

    def best(run="photos/run"):
        counts.clear()
        return cli("search", run, query, "--k=99", "--json").json[0]["matches"]

    cli("train", folder, "--workdir=photos/run", *options, "--config.train.stop_after_steps=2")
    assert len(best()) == 74 and counts == [1, 74]
    cli("train", folder, "--workdir=photos/run", *options)
    assert counts == [1, 74, 74]
    assert len(best()) == 74 and counts == [1]
    shutil.copy(query, folder / "train/red/0.png")
    (folder / "train/red/3.png").unlink()
    matches = best()
    assert len(matches) == 73 and matches[0]["id"] == "train/red/0.png" and counts == [1, 1]

    shutil.copytree(folder / "run", tmp_path / "copy")
    shutil.rmtree(folder)
    assert best("copy") == matches
    assert '"gone":true' in (tmp_path / cli("report", "copy").out.strip()).read_text()


def test_a_run_keeps_each_gallery_that_it_meets(cli, trained, tmp_path, monkeypatch):
    counts, batches = [], Embedder.batches
    monkeypatch.setattr(
        Embedder, "batches", lambda e, *x: counts.append(len(x[0])) or batches(e, *x)
    )
    for folder, n in ("a", 0), ("a", 1), ("b", 0), ("a", 2), ("a", 3):
        write(tmp_path / f"{folder}/{n}.png", scene(n))
        assert (
            len(cli("search", trained, "0.png", f"--gallery={folder}", "--json").json[0]["matches"])
            == n + 1
        )
    assert counts == [1] * 5


def test_embeddings_stored_in_format_1_serve_until_the_pictures_are_back(cli, pictures, tmp_path):
    folder = shutil.copytree(pictures, tmp_path / "photos")
    cli("train", folder, "--workdir=run", *flags())
    with np.load("run/embeddings.npz") as new:
        old, right = {k: x for k, x in new.items() if k != "notes"}, new["embeddings"]
    sketches = np.stack([scene(max(n, 1), 24, 24)[..., 0] for n in range(74)])
    np.savez("run/embeddings.npz", **old | {"sketches": sketches, "embeddings": -right})
    folder.rename("away")
    np.testing.assert_array_equal(store.of(instdisc_jax.load("run")).embeddings, -right)
    found = cli("duplicates", "run", "--json")
    assert len(found.json) == 1 and "look first" in found.err
    (tmp_path / "away").rename(folder)
    np.testing.assert_array_equal(store.of(instdisc_jax.load("run")).embeddings, right)


def test_parquet_has_a_map_and_the_neighbours_of_search(cli, trained, pictures):
    cli("embed", trained, pictures, "--whole", "--out=all.parquet")
    table = pq.read_table("all.parquet").to_pydict()
    for found, own in zip(
        cli("search", trained, *table["id"], "--k=11", "--json").json,
        table["neighbors"],
        strict=True,
    ):
        assert [table["id"][n] for n in own["ids"]] == [x["id"] for x in found["matches"][1:]]
        assert own["distances"] == pytest.approx(
            [1 - x["similarity"] for x in found["matches"][1:]], abs=1e-5
        )
    assert table["label"] == [name.split("/")[1] for name in table["id"]]
    assert len(table["embedding"][0]) == 32 and table["image"][0].startswith("data:image/webp")
    assert np.isfinite([table["projection_x"], table["projection_y"]]).all()
    assert "also read" in cli("embed", trained, "all.parquet", "--out=all.parquet", status=2).err


def test_select_then_label_then_classify(cli, trained, pictures, tmp_path):
    chosen = cli("select", trained, "--count=6", "--out=labels.csv", "--json").json
    assert len(set(chosen)) == 6 and len({name.split("/")[1] for name in chosen}) == 3
    assert "exists already" in cli("select", trained, "--count=6", "--out=labels.csv", status=2).err
    command = "classify", trained, pictures / "val", "--gallery=labels.csv"
    assert "no two labels" in cli(*command, status=2).err
    blank = (tmp_path / "labels.csv").read_text()
    (tmp_path / "labels.csv").write_text(re.sub(r'(/(\w+)/\d+.png"),""', r"\1,\2", blank))
    assert "also read" in cli(*command, "--out=labels.csv", status=2).err
    found, run = (
        cli(*command, "--k=3", "--json", "--out=found.csv").json,
        instdisc_jax.load(trained),
    )
    known, names = (
        run.embed([pictures / x for x in chosen]),
        np.array([x.split("/")[1] for x in chosen]),
    )
    for x in found:
        similarity = known @ run.embed([pictures / "val" / x["id"]])[0]
        weights = np.exp(similarity / 0.1) * (similarity >= np.sort(similarity)[-3])
        shares = {name: weights[names == name].sum() / weights.sum() for name in names}
        assert x["label"] == max(shares, key=shares.get)
        assert x["confidence"] == pytest.approx(shares[x["label"]], abs=1e-3)
    assert len((tmp_path / "found.csv").read_text().splitlines()) == 32 == len(found) + 1
    assert len(cli(*command).out.splitlines()) == 31
    for wrong, words in ("--count=0", "from 1 to"), ("--count=75", "more than the 74"):
        assert words in cli("select", trained, wrong, status=2).err
    assert "from 1 to" in cli(*command, "--k=0", status=2).err


def test_select_gives_as_many_as_asked_even_of_copies():
    assert len(set(labelling.select(np.eye(2, dtype="f4").repeat(5, 0), 4, 0))) == 4


def test_damaged_stored_embeddings_are_made_again(trained, tmp_path):
    run = instdisc_jax.load(shutil.copytree(trained, tmp_path / "run"))
    expected = store.of(run).embeddings
    (tmp_path / "run/embeddings.npz").write_bytes(b"PK\x03\x04 and no more")
    np.testing.assert_array_equal(store.of(run).embeddings, expected)
