"""`embed`, and the questions asked of a gallery, by command and from Python."""

import csv
import re
import runpy
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import ROOT, scene, unit, write

import instdisc_jax
from instdisc_jax.data import spreadsheet
from instdisc_jax.jobs import clustering, labelling, outliers, search


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def blobs(classes, count=300, noise=0.15):
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    points = unit(rng, classes, 16)[labels] + noise * rng.standard_normal((count, 16), "f4")
    return points / np.linalg.norm(points, axis=1, keepdims=True), labels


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
    for wrong, words in ([images[0] / 255], "is float64"), (["gone.jpg"], "Cannot read gone.jpg"):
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


def test_parquet_has_a_map_and_the_neighbours_of_search(cli, trained, pictures):
    cli("embed", trained, pictures, "--whole", "--out=all.parquet")
    columns = pq.read_table("all.parquet").to_pydict()
    for found, own in zip(
        cli("search", trained, *columns["id"], "--k=11", "--json").json,
        columns["neighbors"],
        strict=True,
    ):
        assert [columns["id"][n] for n in own["ids"]] == [x["id"] for x in found["matches"][1:]]
        assert own["distances"] == pytest.approx(
            [1 - x["similarity"] for x in found["matches"][1:]], abs=1e-5
        )
    assert columns["label"] == [name.split("/")[1] for name in columns["id"]]
    assert len(columns["embedding"][0]) == 32 and columns["image"][0].startswith("data:image/webp")
    assert np.isfinite([columns["projection_x"], columns["projection_y"]]).all()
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
        similarity[np.array(chosen) == f"val/{x['id']}"] = -2  # It does not vote for itself.
        weights = np.exp(similarity / 0.1) * (similarity >= np.sort(similarity)[-3])
        shares = {name: weights[names == name].sum() / weights.sum() for name in names}
        assert x["label"] == max(shares, key=shares.get)
        assert x["confidence"] == pytest.approx(shares[x["label"]], abs=1e-3)
    assert len((tmp_path / "found.csv").read_text().splitlines()) == 32 == len(found) + 1
    assert len(cli(*command).out.splitlines()) == 31


def test_select_gives_as_many_as_asked_even_of_copies():
    assert len(set(labelling.select(np.eye(2, dtype="f4").repeat(5, 0), 4, 0))) == 4


def test_search_takes_a_folder_and_python_gives_the_rows_of_its_csv(cli, trained, pictures):
    folder, gallery = pictures / "val/red", instdisc_jax.load(trained).gallery()
    found = cli("search", trained, folder, "--k=2", "--json", "--out=found.csv").json
    assert [x["query"] for x in found] == sorted(map(str, folder.iterdir()))
    assert all(x["query"].endswith(x["matches"][0]["id"]) for x in found)
    rows = gallery.search(folder, k=2)
    assert [{k: str(x) for k, x in row.items()} for row in rows] == table("found.csv")
    pixels = scene(0, 24, 24)
    alone, batch = gallery.search(pixels, k=3), gallery.search(np.stack([pixels] * 2), k=3)
    assert [x["id"] for x in batch] == [x["id"] for x in alone] * 2
    assert gallery.search([]) == []


def test_named_clusters_are_a_gallery_for_classify(cli, trained, pictures, tmp_path):
    printed = cli("cluster", trained, "--count=3", "--out=groups.csv").out.splitlines()
    rows, listed = instdisc_jax.load(trained).gallery().cluster(3), table("groups.csv")
    assert rows == cli("cluster", trained, "--count=3", "--json", "--out=groups.csv").json
    assert [x["id"] for x in rows] == [x["id"] for x in listed] and len(rows) == 74
    assert rows == sorted(rows, key=lambda x: (x["cluster"], -x["similarity"]))
    size = sum(x["cluster"] == 0 for x in rows)
    assert printed[:2] == [f"Cluster 0: {size} of 74 pictures", f"  {rows[0]['id']}"]
    for row in {x["cluster"]: x for x in listed}.values():  # One row names its cluster.
        row["label"] = f"group {row['cluster']}"
    named = spreadsheet.csv(list(listed[0]), [list(x.values()) for x in listed])
    (tmp_path / "groups.csv").write_bytes(named)
    found = cli("classify", trained, pictures, "--gallery=groups.csv", "--k=1", "--json")
    expected = {x["id"]: f"group {x['cluster']}" for x in rows}
    assert {x["id"]: x["label"] for x in found.json} == expected
    assert "Accuracy" not in found.err  # The folder's classes are not the groups' names.
    assert "a list with labels" in cli("cluster", trained, "--out=groups.csv", status=2).err
    assert (tmp_path / "groups.csv").read_bytes() == named


@pytest.mark.parametrize("command", ["select", "cluster"])
def test_pictures_that_are_no_files_can_be_labelled_too(cli, trained, tmp_path, command):
    cli(command, trained, "--gallery=synthetic:4", "--count=2", "--out=list.csv")
    rows = [x | {"label": x["id"]} for x in table("list.csv")]
    (tmp_path / "list.csv").write_bytes(spreadsheet.csv(list(rows[0]), map(dict.values, rows)))
    found = cli("classify", trained, "synthetic:4", "--gallery=list.csv", "--k=1", "--json").json
    assert {x["id"] for x in found if x["label"] == x["id"]} == {x["id"] for x in rows}


def test_the_worked_example_names_groups_and_classifies(trained, pictures, monkeypatch, capsys):
    def tint_of_the_most_typical(_):
        return re.search(r"such as \w+/(\w+)/", capsys.readouterr().out)[1]

    monkeypatch.setattr("builtins.input", tint_of_the_most_typical)
    monkeypatch.setattr(sys, "argv", ["", str(trained), str(pictures / "val/red")])
    runpy.run_path(str(ROOT / "examples/named_groups.py"))
    labels = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    assert len(labels) == 10 and labels.count("red") >= 8


@pytest.mark.parametrize(("classes", "apart"), [(2, 0.2), (7, 0.2), (7, 1)])
def test_clusters_are_found_with_and_without_their_count(classes, apart, monkeypatch):
    monkeypatch.setattr(clustering, "_APART", apart)
    monkeypatch.setattr(clustering, "_MOST_FITTED", 200)
    points, labels = blobs(classes, noise=0.1)
    for count in classes, None:
        assigned, similarity, centres = clustering.cluster(points, count)
        assert len(set(zip(assigned, labels, strict=True))) == len(centres) == classes
        assert (np.diff(np.bincount(assigned)) <= 0).all()
        np.testing.assert_allclose(similarity, (points * centres[assigned]).sum(1), atol=1e-5)


@pytest.mark.parametrize("copies", [1, 2, 40])
def test_copies_of_one_picture_are_one_cluster(copies):
    for count in None, min(copies, 2):
        found = clustering.cluster(np.ones((copies, 4), "f4") / 2, count)
        assert found.assigned.tolist() == [0] * copies and len(found.centres) == 1


def test_outliers_score_highest_even_in_pairs():
    points, labels = blobs(4)
    normal, strange = points[labels > 0], points[[0, 0]]
    scores, nearest = outliers.score(np.r_[strange, normal])
    assert scores[:2].min() > scores[2:].max() and nearest[:2, 0].tolist() == [1, 0]


def test_outliers_ranks_every_picture(cli, trained, pictures):
    run, normal = instdisc_jax.load(trained), pictures / "train/red"
    rows = cli("outliers", trained, f"--against={normal}", "--json", "--out=all.csv").json
    assert rows == run.gallery().outliers(run.gallery(normal)) and len(table("all.csv")) == 74
    assert [x["score"] for x in rows] == sorted((x["score"] for x in rows), reverse=True)
    assert all((normal / x["nearest"]).exists() for x in rows)
    assert not any("/red/" in x["id"] for x in rows[:20])
    printed = cli("outliers", trained)
    assert len(printed.out.splitlines()) == 50 and "first 50 of 74" in printed.err


def test_changed_labels_are_the_most_doubtful(monkeypatch):
    points, truth = blobs(5)
    labels, changed = truth.copy(), np.arange(0, 300, 21)
    labels[changed], labels[1:4] = (truth[changed] + 1) % 5, -1
    rows, suggested, confidence = labelling.doubts(points, labels)
    assert set(rows[:15]) == set(changed) and (suggested[:15] == truth[rows[:15]]).all()
    assert (np.diff(confidence) <= 0).all() and len(rows) < 20
    assert not len(labelling.doubts(points, np.full(300, -1)).rows)
    monkeypatch.setattr(labelling, "_MOST_EXAMPLES", 150)  # A sample judges the rest too.
    sampled = labelling.doubts(points, labels).rows
    assert np.isin(changed, sampled).mean() > 0.9 and len(sampled) < 20


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_a_small_class_is_not_doubted_for_being_small(size):
    points, labels = blobs(3, 600)
    small = np.flatnonzero(labels == 0)[:size]
    points[small] = 0.9 * points[small] + 0.1 * unit(np.random.default_rng(1), 16)
    labels[small] = 3
    assert np.isin(small, labelling.doubts(points, labels).rows).sum() <= size // 3


def test_a_misfiled_picture_is_found_in_a_class_of_three():
    points, labels = blobs(4, 400)
    labels[np.flatnonzero(labels == 0)[2:]], labels[1] = -1, 0
    assert labelling.doubts(points, labels).rows.tolist() == [1]


def test_a_misfiled_picture_is_found_among_fewer_pictures_than_dimensions():
    rng, labels = np.random.default_rng(0), np.arange(21) % 2
    points = unit(rng, 2, 512)[labels] + 0.5 * unit(rng, 21, 512)
    labels[0] = 1
    assert labelling.doubts(points, labels).rows.tolist() == [0]


def test_no_label_is_doubted_when_each_picture_has_its_own(trained, caplog):
    gallery = instdisc_jax.load(trained).gallery()
    assert gallery.with_labels({name: name for name in gallery.ids}).doubtful_labels() == []
    assert "74 pictures are not judged" in caplog.text


@pytest.mark.parametrize("none", [None, float("nan"), np.float32("nan"), "", " ", -1])
def test_given_labels_classify_and_a_missing_one_is_no_class(trained, none):
    gallery = instdisc_jax.load(trained).gallery()
    truth = {x: {"red": 7, "green": "007", "blue": 1.5}[x.split("/")[1]] for x in gallery.ids}
    labelled = gallery.with_labels({x: truth[x] if "train" in x else none for x in truth})
    rows, known = labelled.classify(), {x: y for x, y in truth.items() if "train" in x}
    assert rows == gallery.with_labels(known).classify()
    assert {x["id"]: x["actual"] for x in rows if x["actual"] is not None} == known
    assert np.mean([x["label"] == truth[x["id"]] for x in rows]) > 0.8
    assert all("train" in x["id"] for x in labelled.doubtful_labels())
    with pytest.raises(instdisc_jax.InputError, match="no two labels"):
        gallery.with_labels(dict(zip(truth, [7, 7.0, "7", None], strict=False))).classify()


def test_a_misfiled_picture_shows_in_labels_classify_and_eval(cli, trained, pictures, tmp_path):
    folder = shutil.copytree(pictures / "train", tmp_path / "sorted")
    (folder / "red/0.png").rename(folder / "blue/0.png")
    (folder / "green/1.png").rename(folder / "1.png")
    rows = cli("labels", trained, "--gallery=sorted", "--json", "--out=doubts.csv").json
    assert list(rows[0].values())[:3] == ["blue/0.png", "blue", "red"]
    assert list(table("doubts.csv")[0]) == ["id", "label", "suggested", "confidence"]
    assert "blue -> red  blue/0.png" in cli("labels", trained, "--gallery=sorted").out

    # With k = 1, a picture that voted for itself would always be right.
    found = cli("classify", trained, "sorted", "--gallery=sorted", "--k=1", "--json")
    result = instdisc_jax.load(trained).evaluate("knn", data="sorted", k=1)
    right = [x["label"] == x["actual"] for x in found.json if x["actual"]]
    assert result["top1"] == pytest.approx(100 * np.mean(right)) and result["top1"] < 100
    assert f"Accuracy {result['top1']:.2f}% on 42" in found.err and "Left out 1" in str(result)
    recall = result["per_class"]["blue"]["top1"]
    assert re.search(rf"blue +15 +{recall:.1f}%  .*red \(\d\)", found.err)


def test_classify_and_eval_agree_on_a_test_split(cli, trained, tmp_path):
    for number in range(74):  # Labels that mean nothing, so that any other vote would show.
        split = "train" if number < 43 else "val"
        write(tmp_path / f"hard/{split}/{number % 3}/{number}.png", scene(number, 48, 24))
    result = cli("eval", trained, "--data=hard", "--whole", "--json").json
    vote = "--gallery=hard/train", f"--k={result['k']}", "--json"
    found = cli("classify", trained, "hard/val", *vote)
    for name, scored in result["per_class"].items():
        right = [x["label"] == name for x in found.json if x["actual"] == name]
        assert scored["top1"] == pytest.approx(100 * np.mean(right))
    assert f"The {result['k']} nearest of 43" in found.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("cluster --count=0", "from 1 to"),
        ("cluster --count=75", "more than the 74"),
        ("cluster --seed=-1", "--seed=-1 must be"),
        ("cluster --gallery=typo", "does not exist"),
        ("select --count=0 --out=new.csv", "from 1 to"),
        ("outliers --against=typo", "does not exist"),
        ("outliers --gallery=synthetic:0", "must be synthetic:N"),
        ("outliers --gallery=one", "none to compare"),
        ("outliers --out=old.png", "must end in .csv"),
        ("labels --gallery=one", "no two labels"),
        ("labels --out=unreadable.csv", "a list with labels"),
        ("classify one --k=0", "from 1 to"),
        ("search one --k=0", "from 1 to"),
        ("search one one one --k=50", "over 100 matches"),
    ],
)
def test_wrong_input_gets_one_line_and_keeps_the_output(
    cli, trained, tmp_path, monkeypatch, arguments, words
):
    monkeypatch.setattr(search, "MOST_MATCHES", 100)
    write(tmp_path / "one/0.png", scene(0))
    (tmp_path / "old.csv").write_text("kept")
    (tmp_path / "unreadable.csv").write_text("path,label\n,cat")
    command, *rest = arguments.split()
    lines = cli(command, trained, "--out=old.csv", *rest, status=2).err.splitlines()
    (line,) = (x for x in lines if not x.startswith("Pictures by split"))
    assert words in line and (tmp_path / "old.csv").read_text() == "kept"


def test_python_refuses_what_cannot_be_meant(trained, tmp_path):
    run = instdisc_jax.load(trained)
    gallery, other = run.gallery(), instdisc_jax.load(shutil.copytree(trained, tmp_path / "run"))
    assert gallery.outliers(other.gallery()) == gallery.outliers(gallery)
    other = instdisc_jax.load(shutil.copytree(ROOT / "tests/format_3/run", tmp_path / "other"))
    for call, words in (
        (lambda: gallery.outliers(other.gallery()), "different runs"),
        (lambda: gallery.with_labels({"typo.png": "cat"}), "typo.png is not the id"),
        (lambda: gallery.cluster(2.5), "must be from 1"),
        (lambda: gallery.duplicates(threshold=7), "threshold"),
        (lambda: run.evaluate("nearest"), "must be one of"),
        (lambda: run.evaluate(neighbours=3), "no option neighbours"),
    ):
        with pytest.raises(instdisc_jax.InputError, match=words):
            call()


def test_python_lists_duplicates(trained, tmp_path):
    for name, number in ("a", 0), ("b", 0), ("c", 1):
        write(tmp_path / f"{name}.png", scene(number))
    rows = instdisc_jax.load(trained).gallery(tmp_path).duplicates()
    assert [(x["id"], x["action"]) for x in rows] == [("a.png", "keep"), ("b.png", "remove")]
