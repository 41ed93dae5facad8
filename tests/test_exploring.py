"""`embed`, `search`, `duplicates` and `report`."""

import json
import re
import shutil

import cv2
import numpy as np
import pytest
from support import flags, scene, write

import instdisc_jax
from instdisc_jax.explore import gallery, report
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
    np.testing.assert_allclose(*run.embed([grey, np.dstack([grey] * 4)]), atol=1e-6)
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
    monkeypatch.setattr(Embedder, "batches", lambda e, x: counts.append(len(x)) or batches(e, x))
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
    assert "The folder is gone" in (tmp_path / cli("report", "copy").out.strip()).read_text()


def test_duplicates_finds_planted_copies_and_deletes_nothing(cli, trained, tmp_path):
    images = [scene(n, 120, 90) for n in range(40)]
    for n, image in enumerate(images):
        write(tmp_path / f"photos/{n}.png", image)
    write(tmp_path / "photos/0 small.png", cv2.resize(images[0], (60, 45)))
    write(tmp_path / "photos/0 rough.jpg", images[0], cv2.IMWRITE_JPEG_QUALITY, 30)
    write(tmp_path / "photos/1 cropped.png", images[1][6:-2, 4:-8])
    write(tmp_path / "photos/2 bright.png", cv2.convertScaleAbs(images[2], alpha=1.15))
    command = "duplicates", trained, "--gallery=photos"
    assert cli(*command, "--json").json == [
        ["0 rough.jpg", "0 small.png", "0.png"],
        ["1 cropped.png", "1.png"],
        ["2 bright.png", "2.png"],
    ]
    assert cli(*command, "--threshold=1", "--json").json == []
    assert len(list((tmp_path / "photos").iterdir())) == 44
    assert "at most 1" in cli(*command, "--threshold=90", status=2).err


def test_a_very_large_group_comes_with_a_caution(cli, trained, tmp_path):
    for n in range(51):
        write(tmp_path / f"photos/{n}.png", scene(0, 40, 30))
    command = "duplicates", trained, "--gallery=photos"
    assert "The largest group has 51 pictures" in cli(*command).err
    (tmp_path / "photos/0.png").unlink()
    assert "The largest group" not in cli(*command).err


def test_the_report_samples_a_large_gallery_and_keeps_names_out_of_the_markup(
    cli, trained, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "SEARCHED", 30)
    monkeypatch.setattr(report, "MAPPED", 20)
    content = report.content(instdisc_jax.load(trained), "synthetic:100000")
    assert content["counts"]["total"] == 101_000 and content["counts"]["searched"] == 30
    assert len({(x, y) for _, x, y in content["map"]}) == 20
    assert len({url for _, urls in content["views"] for url in urls}) == 35

    name = "<!--<script></script>$js.png"
    write(tmp_path / "photos" / name, scene(0))
    cli("report", trained, "--gallery=photos", "--out=page.html")
    data = re.search(r'application/json">(.*?)</script>', (tmp_path / "page.html").read_text())[1]
    assert "<" not in data and json.loads(data)["pictures"][0]["id"] == name


def test_damaged_stored_embeddings_are_made_again(trained, tmp_path):
    run = instdisc_jax.load(shutil.copytree(trained, tmp_path / "run"))
    expected = gallery.of(run).embeddings
    (tmp_path / "run/embeddings.npz").write_bytes(b"PK\x03\x04 and no more")
    np.testing.assert_array_equal(gallery.of(run).embeddings, expected)
