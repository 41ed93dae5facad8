"""Labels and splits are read as they are written, from lists and shards as people save them."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from prepared import write_tar

from instdisc_jax.data.labels import texts
from instdisc_jax.data.sources import open_source
from instdisc_jax.errors import InputError


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels_of(source):
    dataset = open_source(source)
    return [dataset.classes[n] if n >= 0 else None for n in dataset.whole().labels()]


def read(text, name="x.csv"):
    with open(name, "w") as file:
        file.write(text)
    return dict(zip(open_source(name).whole().ids, labels_of(name), strict=True))


def sizes(source):
    return {name: len(split) for name, split in open_source(source).splits.items()}


def write_parquet(name, columns, features=None, kind=None):
    Image.new("L", (2, 2)).save(file := io.BytesIO(), "PNG")
    images = pa.array([file.getvalue()] * len(next(iter(columns.values()))), kind)
    notes = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(pa.table({"image": images} | columns, metadata=notes), name)
    return name


def write(form, labels):
    if form == "csv":
        read("path,label\n" + "".join(f"{n}.png,{x}\n" for n, x in enumerate(labels)))
    elif form == "parquet":
        write_parquet("x.parquet", {"label": labels})
    elif form == "npz":
        np.savez("x.npz", images=np.zeros((len(labels), 2, 2), "u1"), labels=labels)
    else:
        files = {f"{n}.cls": str(x).encode() for n, x in enumerate(labels)}
        write_tar("x.tar", files | {f"{n}.png": b"" for n in range(len(labels))})
    return f"x.{form}"


@pytest.mark.parametrize("form", ["csv", "parquet", "npz", "tar"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["007", "7"], ["007", "7"]),
        ([900100, 900200], ["900100", "900200"]),
        ([-1, 1], ["-1", "1"]),
        ([-1, 0, 1], [None, "0", "1"]),
        ([-2, -1, 1], ["-2", "-1", "1"]),
        ([-1, -1], [None, None]),
        (["-1", "cat", "dog"], [None, "cat", "dog"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
    ],
    ids=str,
)
def test_the_classes_are_the_labels_as_written_and_no_others(form, labels, expected):
    source = write(form, labels)
    assert labels_of(source) == expected
    assert open_source(source).classes == [x for x in expected if x]


def test_whole_numbers_stored_as_floats_are_the_same_classes():
    assert labels_of(write("npz", np.float32([10, 2, np.nan]))) == ["10", "2", None]
    text = "path,label,split\na,1.0,train\nb,2.0,train\nc,1,test\nd,2,test"
    assert read(text) == {"a": "1", "b": "2", "c": "1", "d": "2"}


def test_labels_from_python_become_text():
    missing = type("NAType", (), {})()  # As pandas names its own.
    given = ["007", 7, 7.0, None, float("nan"), "", -1, missing]
    assert texts(given) == ["007", "7", "7", "", "", "", "-1", ""]


def test_a_slip_stops_training_but_not_a_search_or_a_resumed_run():
    with pytest.raises(InputError, match="labels 1 and 1.0; spell them alike"):
        read("path,label\na,1\nb,1.0")
    assert not open_source("x.csv", strict=False).classes


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na 1.jpg,cat\nb.png,big dog",
        "path,species\na 1.jpg,cat\nb.png,big dog",
        ",Photo ID,Species,split\n0,a 1.jpg,cat,train\n1,b.png,big dog,test",
        "Animals\nimg;kind\n;\na 1.jpg;cat\nb.png;big dog",
        "a 1.jpg cat\n\nb.png   big dog\n",
        '"a 1.jpg"\tcat\r\nb.png\tbig dog',
        "cat,a 1.jpg\nbig dog,b.png",
        "path split label\na 1.jpg train cat\nb.png test big dog",
        "mask_file_name,photo_file_name,label\nm.png,a 1.jpg,cat\nn.png,b.png,big dog",
        'path,caption,label\na 1.jpg,"Hi" she said,"cat"\nb.png,a dog,big dog',
        'path,caption,label\na 1.jpg,"Hi, you" she said,cat\nb.png,"open,big dog',
        'path,label,caption\na 1.jpg,cat,"open\nb.png,big dog,a nail of 5"',
        'path,label,caption\na 1.jpg,cat,"two\nlines"\nb.png,big dog,red, round',
    ],
)
@pytest.mark.parametrize("name", ["x.csv", "x.txt"])
def test_lists_as_people_write_them(text, name):
    assert read(text, name) == {"a 1.jpg": "cat", "b.png": "big dog"}


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg\nb.jpg",
        "path,caption\na.jpg,A cat\nb.jpg,A dog",
        "path,width\na.jpg,640\nb.jpg,480",
        "path,quality\na.jpg,0.25\nb.jpg,1",
        "path,twin\na.jpg,c.jpg\nb.jpg,d.jpg",
        "path,tag\na.jpg,cat\na.jpg,pet\nb.jpg,dog",
        "path,species,city\na.jpg,cat,Oslo\nb.jpg,dog,Rome",
    ],
)
def test_other_columns_are_not_taken_for_labels(text):
    assert read(text) == {"a.jpg": None, "b.jpg": None}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.jpg 3 10 20", "more than a path and a label in line 1"),
        ("a.jpg,cat,train", "more than a path and a label in line 1"),
        ("left,right\na.jpg,b.jpg", "pictures in both left and right"),
    ],
)
def test_a_list_that_cannot_be_understood_gets_its_cause(text, words):
    with pytest.raises(InputError, match=words):
        read(text)


@pytest.mark.parametrize(("distinct", "classes"), [(50, 0), (25, 25)])
def test_a_lone_column_whose_values_do_not_repeat_is_no_labels(distinct, classes):
    read("path,name\n" + "".join(f"{n}.jpg,item {n % distinct}\n" for n in range(50)))
    assert len(open_source("x.csv").classes) == classes


def test_metadata_of_pairs_of_pictures_needs_no_labels(tmp_path):
    for name in "a.jpg", "b.jpg":
        (tmp_path / name).touch()
    (tmp_path / "metadata.csv").write_text("input_file_name,output_file_name\na.jpg,b.jpg")
    assert labels_of(tmp_path) == [None, None]


def test_a_lone_column_of_splits_holds_pictures_out():
    assert read("path,subset\na.jpg,train\nb.jpg,test") == {"a.jpg": None, "b.jpg": None}
    assert sizes("x.csv") == {"train": 1, "test": 1}


@pytest.mark.parametrize(("folders", "expected"), [("xx", ["cat", "dog"]), ("xy", ["x", "y"])])
def test_a_metadata_files_lone_column_gives_way_to_class_folders(tmp_path, folders, expected):
    a, b = f"{folders[0]}/a.jpg", f"{folders[1]}/b.jpg"
    for name in a, b:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "metadata.csv").write_text(f"image_file_name,species\n{a},cat\n{b},dog")
    assert labels_of(tmp_path) == expected


@pytest.mark.parametrize("column", ["Animal Type", "Label", "a.b"])
def test_a_class_label_column_may_have_any_name(column):
    features = {column: {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    features |= {"split": {"_type": "ClassLabel", "names": ["train", "test"]}}
    columns = {"split": [0, 0, 1], column: [1, -1, 1], "city": list("abc")}
    write_parquet("x.parquet", columns, features)
    notes = pq.read_schema("x.parquet").metadata
    pq.write_table(pa.table(columns | {"path": list("abc")}, metadata=notes), "list.parquet")
    for source in "x.parquet", "list.parquet":
        assert labels_of(source) == ["dog", None, "dog"]
        assert sizes(source) == {"train": 2, "test": 1}


def test_parquet_with_binary_views_odd_structs_and_a_lone_column():
    features = {"objects": {"names": {"dtype": "string", "_type": "Value"}}}
    columns = {"objects": [{"names": "a", "bytes": 3}] * 2, "label": ["cat", "dog"]}
    write_parquet("x.parquet", columns, features, pa.binary_view())
    assert labels_of("x.parquet") == ["cat", "dog"]
    assert open_source("x.parquet").train.read(1).startswith(b"\x89PNG")
    assert labels_of(write_parquet("y.parquet", {"species": ["cat", "dog"]})) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "splits", "expected"),
    [
        ("x", ["train", "test", "restval", None], {"train": 1, "test": 1, "other": 2}),
        ("train", ["train", "test", "restval", None], {"train": 3, "test": 1}),
        ("x", [None, None, "test"], {"train": 2, "test": 1}),
        ("x", ["a", "b", None], {"train": 3}),
    ],
)
def test_rows_of_no_known_split(name, splits, expected):
    assert sizes(write_parquet(f"{name}.parquet", {"split": splits})) == expected


@pytest.mark.parametrize("pattern", ["[2024] s/*.tar", "[2024] s/{0..1}.tar", "*/[01]*.tar"])
@pytest.mark.parametrize("home", ["{a,b}", "[c]"])
def test_a_pattern_in_folders_with_brackets(tmp_path, monkeypatch, home, pattern):
    (tmp_path / home / "[2024] s").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / home)
    for number in range(2):
        write_tar(f"[2024] s/{number}.tar", {f"{number}.png": b""})
    assert open_source(pattern).train.ids == ["0.png", "1.png"]
