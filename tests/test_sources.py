"""Lists, shards and arrays give what the same pictures give as a folder."""

import io
import json
import shutil
import tarfile

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_same, flags, small, stored

import instdisc_jax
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


def write_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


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
def test_each_form_gives_the_folders_embeddings_labels_and_run(
    cli, rows, form, tmp_path, pictures, trained
):
    source = write(form, rows, tmp_path)
    cli("embed", trained, pictures, "--out=folder.npz")
    cli("embed", trained, source, "--out=form.npz")
    expected, actual = np.load("folder.npz"), np.load("form.npz")
    same = ["embeddings", "labels"] + ["classes"] * (form != "tar")
    for name in same + ["ids"] * (form not in ("npz", "hugging face")):
        np.testing.assert_array_equal(actual[name], expected[name])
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
        (np.zeros((4, 8, 8, 3)), "not float64"),
        ([], "holds no pictures"),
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
        lambda rows: csv_of([(a.replace("/", "\\"), b, c.title()) for a, b, c in rows]),
    ],
)
def test_a_csv_as_spreadsheets_save_it_gives_the_same(rows, tmp_path, pictures, saved):
    (tmp_path / "List.CSV").write_bytes(saved(rows).encode())
    assert described("List.CSV") == described(pictures)


def test_whole_numbers_stay_the_labels_and_one_split_is_the_training_split(rows, tmp_path):
    (tmp_path / "x.csv").write_text("split,path,label\ntest,a,10.0\ntest,b,2\ntest,c\ntest,d,-1")
    classes, splits = described("x.csv")
    assert len(classes) == 11 and splits == {"train": (list("abcd"), [10, 2, -1, -1])}


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("x.csv", b"file,label\na,b", "no column named path; its columns are ['file', 'label']"),
        ("x.csv", b"", "no column named path"),
        ("x.csv", b"path\n", "holds no pictures"),
        ("x.csv", b"path,Path\na,b", "2 columns named path"),
        ("x.csv", "path\né.png".encode("cp1252"), "CSV UTF-8"),
        ("x.csv", "path\na.png".encode("utf-16"), "CSV UTF-8"),
        ("x.csv", b"path,label\na,b,c", "more cells in line 2"),
        ("x.csv", b'path\n"a\nb', "cannot be read at line 3"),
        ("x.csv", b"path,label\n\n,b", "no path in row 3"),
        ("x.csv", b"path,label\na,b\na,c", "lists a again in row 3"),
        ("x.csv", b"path,label\na,cat\nb,Cat", "labels Cat and cat"),
        ("x.csv", b"path,split\na,dev", "gives a the split 'dev'"),
        ("x.csv", b"path,split\na,val\nb,test", "but no train"),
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
