"""Lists, shards and arrays give what the same pictures give as a folder."""

import csv
import io
import json
import os
import shutil
import unicodedata

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prepared import write_tar
from support import assert_same, flags, small, stored

import instdisc_jax
from instdisc_jax.data import spreadsheet
from instdisc_jax.data.decode import Photo
from instdisc_jax.data.sources import open_source

CLASSES = ["blue", "green", "red"]


@pytest.fixture
def rows(pictures, tmp_path, monkeypatch):
    """Each picture's path, label and split; and the pictures, in the current folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(shutil.copytree(pictures, tmp_path, dirs_exist_ok=True))
    return [(name, *name.split("/")[1::-1]) for name in open_source(pictures).whole().ids]


def content(name):
    with open(name, "rb") as file:
        return file.read()


def csv_of(rows, header="path,label,split", line="{},{},{}", end="\n"):
    return end.join([header, *(line.format(*row) for row in rows), ""])


def arrays_of(rows):
    images = np.stack([cv2.imread(row[0], cv2.IMREAD_COLOR_RGB) for row in rows])
    return {"images": images, "labels": [x[1] for x in rows], "splits": [x[2] for x in rows]}


def write(form, rows, root):
    (root / "shards").mkdir()
    parts = {"train-0": rows[:10], "train-1": rows[10:43], "val-0": rows[43:]}
    if form == "csv":
        (root / "list.csv").write_text(csv_of(rows[::-1]))
    elif form == "npz":
        np.savez(root / "list.npz", **arrays_of(rows))
    elif form == "parquet":
        columns = dict(zip(["Path", "label", "split"], zip(*rows, strict=True), strict=True))
        pq.write_table(pa.table(columns), root / "list.parquet")
    for name, part in parts.items():
        if form == "hugging face":
            images = [{"bytes": content(row[0]), "path": None} for row in part]
            table = pa.table({"img": images, "fine": [CLASSES.index(row[1]) for row in part]})
            record = {"info": {"features": {"img": {}, "fine": {"names": CLASSES}}}}
            table = table.replace_schema_metadata({"huggingface": json.dumps(record)})
            pq.write_table(table, root / f"shards/{name}.parquet", row_group_size=7)
        elif form == "tar":
            files = {row[0]: content(row[0]) for row in part} | {"._0.png": b""}
            files |= {row[0][:-3] + "cls": b"%d\n" % CLASSES.index(row[1]) for row in part}
            write_tar(root / f"shards/{name}.tar", files)
    return {"hugging face": "shards", "tar": "shards/*-{0..1}*.tar"}.get(form, f"list.{form}")


@pytest.mark.parametrize("form", ["csv", "npz", "parquet", "hugging face", "tar"])
def test_each_form_gives_the_folders_pixels_and_labels_in_its_order(rows, form, tmp_path, pictures):
    expected, actual = open_source(pictures), open_source(write(form, rows, tmp_path))
    assert actual.classes == (list("012") if form == "tar" else expected.classes)
    assert list(actual.splits) == list(expected.splits)
    for ours, theirs in zip(actual.splits.values(), expected.splits.values(), strict=True):
        assert ours.labels().tolist() == theirs.labels().tolist()
        assert ours.ids == theirs.ids or form in ("npz", "hugging face")
        for row in range(len(theirs)):
            np.testing.assert_array_equal(*(Photo(x.read(row)).pixels() for x in (ours, theirs)))


@pytest.mark.parametrize("form", ["csv", "hugging face"])
def test_commands_give_the_folders_embeddings_and_run(cli, rows, form, tmp_path, pictures, trained):
    source = write(form, rows, tmp_path)
    cli("embed", trained, pictures, "--out=folder.npz")
    cli("embed", trained, source, "--out=form.npz")
    for name in "embeddings", "labels", "classes":
        np.testing.assert_array_equal(np.load("form.npz")[name], np.load("folder.npz")[name])
    cli("train", source, "--workdir=run", *flags())
    assert_same(stored("run"), stored(trained))
    assert cli("eval", "run", "--json").json["count"] == 31
    assert "1.000" in cli("search", "run", rows[0][0]).out


def test_arrays_from_python_train_as_the_folder(cli, rows, trained):
    instdisc_jax.train(small(), "run", arrays_of(rows))
    assert_same(stored("run"), stored(trained))
    assert "came from Python" in cli("eval", "run", status=2).err
    mixed = [*arrays_of(rows)["images"][:41], np.zeros((9, 5), np.uint8), rows[0][0]]
    instdisc_jax.train(small({"data.stored_size": 24}), "mixed", mixed)
    assert instdisc_jax.load("mixed").ids[-1] == "train/42"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (np.zeros((4, 8, 8, 3), complex), "not complex128"),
        ([], "holds no pictures"),
        ({"images": np.zeros((2, 8, 8), np.uint8), "splits": ["val", "test"]}, "but no train"),
        ({"x": []}, "has x; give images"),
        ({"images": np.zeros((4, 8, 8), np.uint8), "labels": [1]}, "4 images, but labels of shape"),
    ],
)
def test_wrong_arrays_get_their_cause(data, words, tmp_path):
    with pytest.raises(instdisc_jax.InputError, match=words):
        instdisc_jax.train(small(), tmp_path, data)


def described(source):
    dataset = open_source(source)
    parts = {name: (list(x.ids), x.labels().tolist()) for name, x in dataset.splits.items()}
    return dataset.classes, parts


@pytest.mark.parametrize(
    "saved",
    [
        lambda rows: "\ufeff" + csv_of(rows, "Path;LABEL;Split", "{};{};{}", "\r\n"),
        lambda rows: ";;\n" + csv_of(rows, "path;label;split;", "{};{};{};\n;;;\n"),
        lambda rows: csv_of(
            rows, '"note, long"\t"path"\t"label"\t"split"', 'a,b\t"{}"\t{}\t{}', "\r"
        ),
        lambda rows: csv_of(rows + rows[:2], "path, label, split ", './{}, "{}", {} '),
        lambda rows: "sep=;\nMy pictures\n" + csv_of(rows, "File Name;class;split", "{};{};{}"),
        lambda rows: csv_of([(a.replace("/", "\\"), b, c.title()) for a, b, c in rows]),
    ],
)
def test_a_csv_as_spreadsheets_save_it_gives_the_same(rows, tmp_path, pictures, saved):
    (tmp_path / "List.CSV").write_bytes(saved(rows).encode())
    assert described("List.CSV") == described(pictures)


def test_rows_marked_remove_or_drop_are_left_out_and_other_columns_ignored(tmp_path):
    table = [("keep", "a", "x", "train"), ("Remove", "b", "x", "train"), ("", "c", "y", "train")]
    table += [("drop", "d", "z", "test"), ("review", "e", "", "test"), ("keep", "f", "", "other")]
    text = csv_of(table, "group,action,path,label,split", "1,{},/photos/{},{},{}")
    (tmp_path / "x.csv").write_text(text)
    assert described(tmp_path / "x.csv") == (
        ["x", "y"],
        {
            "train": (["/photos/a", "/photos/c"], [0, 1]),
            "test": (["/photos/e"], [-1]),
            "other": (["/photos/f"], [-1]),
        },
    )


def test_a_label_on_one_row_names_its_cluster(tmp_path):
    table = ["a,0,", "b,0,cat", "c,1,", "d,2,cat", "e,2,dog", "f,,dog", "g,,"]
    (tmp_path / "x.csv").write_text("\n".join(["path,cluster,label", *table]))
    classes, splits = described(tmp_path / "x.csv")
    assert classes == ["cat", "dog"] and splits["train"][1] == [0, 0, -1, 0, 1, 1, -1]


def test_a_list_of_ids_relabels_the_pictures_of_another_source(tmp_path):
    table = [("test/3", "x", "keep"), ("train/1", "y", "keep"), ("train/2", "y", "drop")]
    (tmp_path / "x.csv").write_text(csv_of(table, "source,id,label,action", "synthetic:5,{},{},{}"))
    assert described(tmp_path / "x.csv") == (["x", "y"], {"train": (["test/3", "train/1"], [0, 1])})
    np.testing.assert_array_equal(
        open_source(tmp_path / "x.csv").train.read(0), open_source("synthetic:5").test.read(3)
    )


ODD_NAMES = [os.fsdecode(b"caf\xe9/\xe2\x82.png"), "e\u0301te\u0301/e\u0301.png", "=1.png"]
ODD_NAMES += ["'=2.png", "'a.png", " b .png", "c\\d.png", 'e\n"f",;.png', "-g/h\ri.png"]


@pytest.mark.parametrize("edited", [False, True], ids=["as written", "saved again"])
@pytest.mark.parametrize("absolute", [False, True])
def test_any_name_survives_a_csv_and_its_path_opens_the_file(tmp_path, absolute, edited):
    for name in ODD_NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(os.fsencode(name))
    table = [(str(tmp_path / x) if absolute else x, f"+{n}") for n, x in enumerate(ODD_NAMES)]
    written = spreadsheet.csv(("path", "label"), table)
    if absolute:
        text = io.StringIO(written.decode("utf-8-sig", "surrogateescape"), newline="")
        assert all(os.path.isfile(row["path"]) for row in csv.DictReader(text))
    if edited:
        written = unicodedata.normalize("NFC", written.decode(errors="replace")).encode()
    (tmp_path / "x.csv").write_bytes(written)
    dataset = open_source(tmp_path / "x.csv")
    split = dataset.train
    found = {dataset.classes[split.label(row)]: split.read(row) for row in range(len(split))}
    assert found == {f"+{n}": os.fsencode(name) for n, name in enumerate(ODD_NAMES)}


def test_odd_names_survive_select_and_then_classify(cli, trained, pictures, tmp_path):
    for name, folder in zip(ODD_NAMES, sorted(pictures.glob("train/*")), strict=False):
        (tmp_path / "odd" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(min(folder.iterdir()), tmp_path / "odd" / name)
    cli("select", trained, "--gallery=odd", "--count=3", "--out=x.csv")
    table = (tmp_path / "x.csv").read_bytes()
    for label in b"a", b"b", b"c":
        table = table.replace(b'""\r', label + b"\r", 1)
    (tmp_path / "x.csv").write_bytes(table)
    found = cli("classify", trained, "odd", "--gallery=x.csv", "--k=1", "--json").json
    assert sorted(row["label"] for row in found) == ["a", "b", "c"]


def test_whole_numbers_are_in_order_and_one_split_is_the_training_split(rows, tmp_path):
    (tmp_path / "x.csv").write_text(
        "split,path,label\ntest,a,10.0\ntest,b,2\ntest,c\ntest,d,-1\ntest,e,NA"
    )
    classes, splits = described("x.csv")
    assert classes == ["2", "10.0"] and splits == {"train": (list("abcde"), [1, 0, -1, -1, -1])}


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("x.csv", b"name,label\na,b", "no column named path; its columns are ['name', 'label']"),
        ("x.csv", b"", "no column named path"),
        ("x.csv", b"path\n", "holds no pictures"),
        ("x.csv", b"path,Path\na,b", "2 columns named path"),
        ("x.csv", "path\né.png".encode("cp1252"), "CSV UTF-8"),
        ("x.csv", "path\na.png".encode("utf-16"), "CSV UTF-8"),
        ("x.csv", b"path,label\na,b,c", "more cells in line 2"),
        ("x.csv", b'path\n"a\nb', "cannot be read at line 2"),
        ("x.csv", b"path,label\n\n,b", "no path in row 3"),
        ("x.csv", b"path,label\na,b\na,c", "lists a again in row 3"),
        ("x.csv", b"path,label\na,cat\nb,Cat", "labels Cat and cat"),
        ("x.csv", b"path,label\na,cat\nb,cat.", "labels cat and cat."),
        ("x.csv", b"path,split\na,query\nb,test", "gives a the split 'query'"),
        ("x.csv", b"path,split\na,val\nb,test", "but no train"),
        ("x.csv", "path,label\na,é".encode("cp1252"), "CSV UTF-8"),
        ("x.csv", b"path,cluster,label\na,1,x\nb,1,y\nc,1,", "labels x, y, and none in row 4"),
        ("x.csv", b"source,id\ndemo,a\nother,b", "several values in its column source"),
        ("x.csv", b"source,id\nx.csv,a", "names itself"),
        ("x.jsonl", b'{"path": "a"}\n[1]', "no JSON object in line 2"),
        ("x.csv", b"path\ngone.png", "gone.png: No such file"),
        ("x.parquet", b"text", "cannot be read as Parquet"),
        ("x.tar", b"text", "no whole, uncompressed tar file"),
        ("x.npz", b"text", "no .npz file"),
        ("x.xlsx", b"", "of no kind that can be read"),
    ],
)
def test_a_wrong_file_gets_its_cause(cli, tmp_path, name, data, words):
    (tmp_path / name).write_bytes(data)
    assert words in cli("train", name, status=2).err


def test_a_missing_picture_is_named_and_left_out(cli, rows, trained, tmp_path):
    (tmp_path / "x.csv").write_text(csv_of([*rows, ("gone.png", "red", "val")]))
    assert "Skipping gone.png" in cli("embed", trained, "x.csv", "--out=x.npz").err
    assert len(np.load("x.npz")["ids"]) == len(rows)


def test_shards_that_repeat_names_or_are_ambiguous(cli, rows, tmp_path, caplog):
    for name in "0", "1":
        write_tar(tmp_path / f"{name}.tar", {"a.png": content(rows[0][0])})
    assert open_source("{0..1}.tar").train.ids == ["0.tar/a.png", "1.tar/a.png"]
    assert len(open_source(tmp_path).train) == 43 and "and not 0.tar" in caplog.text
    assert "2.tar does not exist" in cli("train", "{0..2}.tar", status=2).err
    shutil.copy("0.tar", "val.tar")
    assert "0.tar names no split" in cli("train", "*.tar", status=2).err
    (tmp_path / "both").mkdir()
    shutil.copy("0.tar", "both")
    for name in "both/0", "1", "2":
        pq.write_table(pa.table({"path": ["a"]}), f"{name}.parquet")
    assert "both Parquet and tar" in cli("train", "both", status=2).err
    assert "no column of images" in cli("train", "*.parquet", status=2).err
    record = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["a"]}}}})}
    pq.write_table(pa.table({"image": [b""], "label": [1]}, metadata=record), "3.parquet")
    assert "label 1, but 1 classes" in cli("train", "3.parquet", status=2).err
