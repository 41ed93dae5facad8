"""Data sets in the layouts in which they are published."""

import io
import json
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from prepared import write_tar

from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Numbered
from instdisc_jax.errors import InputError

CLASSES = ["dark", "pale"]
# Each picture's name, which is also its content, and its class.
TRAIN = {"t0": "dark", "t1": "pale", "t2": "dark", "t3": "pale"}
HELD_OUT = {"h0": "dark", "h1": "pale"}
PARTS = {"train": TRAIN, "test": HELD_OUT}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def write_folders(root, *patterns):
    """The first pattern gets the training pictures, the second the held-out ones."""
    for pattern, part in zip(patterns, PARTS.values(), strict=False):
        for name, label in part.items():
            put(root / pattern.format(label) / f"{name}.jpg", name)


def contents(split, classes):
    labels = [classes[n] if n >= 0 else None for n in split.labels().tolist()]
    return {split.read(row).decode(): labels[row] for row in range(len(split))}


def reading(source, classes=None):
    dataset = open_source(source)
    return [contents(x, classes or dataset.classes) for x in (dataset.train, dataset.test) if x]


def checksums(*names):
    return {str(row): zlib.crc32(name.encode()) for row, name in enumerate(names)}


@pytest.mark.parametrize(
    "patterns",
    [
        "Training/{} Testing/{}",
        "train/{} dev/{}",
        "TRAIN/{} Eval/{}",
        "training_set/{} test_set/{}",
        "TrainData/{} ValidationData/{}",
        "train2017/{} val2017/{}",
        "1-train/{} 2-holdout/{}",
        "cars_train/{} cars_test/{}",
        "Training/{} PublicTest/{}",
        "seg_train/seg_train/{} seg_test/seg_test/{}",
        "train/train/{} test/{}",
        "train/images/{} val/images/{}",
        "train/birds/{} val/birds/{}",
        "data/train/{} data/test/{}",
        "archive/v1/train/{}/more archive/v1/val/{}",
        "train/train/{} train/test/{}",
        "{}/train {}/test",
    ],
)
def test_split_folders_by_any_usual_name_and_at_any_depth(root, patterns):
    write_folders(root, *patterns.split())
    assert reading(root) == [TRAIN, HELD_OUT]
    assert open_source(root).label_origin == "split folders"


@pytest.mark.parametrize(
    ("pattern", "origin"),
    [
        ("train/{}", "split folders"),
        ("data/Testing/{}", "split folders"),
        ("{}", "folders"),
        ("PetImages/{}", "folders"),
        ("images", "none"),
    ],
)
def test_a_lone_split_or_wrapper_is_no_class(root, pattern, origin):
    write_folders(root, pattern)
    assert reading(root) == [dict.fromkeys(TRAIN) if origin == "none" else TRAIN]
    assert open_source(root).label_origin == origin


@pytest.mark.parametrize(
    "folders",
    [
        "car train",
        "bullet_train test_tube",
        "invalid valid",
        "mask no_mask",
        "train test a b c",
        "Training dev a b c",
        "a/x a/y b c d e train/x train/y",
        "2019/a 2019/b 2020/a 2020/b 2021/train 2021/test",
        "2019/a 2019/b 2020/a 2020/b 2021/val 2021/test",
    ],
)
def test_classes_and_albums_are_not_taken_for_splits(root, folders):
    for folder in folders.split():
        put(root / folder / "a.jpg", "")
    dataset = open_source(root)
    assert list(dataset.splits) == ["train"] and dataset.label_origin == "folders"
    assert dataset.classes == sorted({folder.split("/")[0] for folder in folders.split()})


@pytest.mark.parametrize(
    ("pictures", "masks"),
    [
        ("train/images val/images", "train/masks val/masks"),
        ("images/train images/val", "annotations/train annotations/val"),
        ("train test", "train_masks test_masks"),
    ],
)
def test_masks_beside_images_are_in_no_split(root, pictures, masks):
    write_folders(root, *pictures.split())
    write_folders(root, *masks.split())
    assert reading(root) == [dict.fromkeys(TRAIN), dict.fromkeys(HELD_OUT)]
    dataset = open_source(root)
    assert len(dataset.splits["other"]) == 6 and dataset.label_origin == "none"


def test_an_unlabelled_folder_is_trained_on_and_one_line_says_what_was_found(root, caplog):
    write_folders(root, "train/{}", "test/{}")
    put(root / "unlabeled/batch/u.jpg", "u")
    caplog.set_level("INFO", "instdisc_jax")
    assert reading(root) == [TRAIN | {"u": None}, HELD_OUT]
    assert caplog.messages == [
        "Pictures by split: train 5, test 2. Classes: 2, from folder names (dark, pale)."
    ]


@pytest.mark.parametrize(
    ("folders", "words"),
    [
        ("a/train/x a/test/x b/train/x b/test/x", "several data sets with splits: a/, b/"),
        ("trainA testA trainB testB", "several folders for training: trainA/, trainB/"),
        ("train test1 test2", "both test1/ and test2/"),
        ("train/x train/y query/x query/y", "train/ beside query/"),
        ("val/x test/x", "but no train/"),
        ("Training dev a b", "50% of its pictures are outside them.*classes: or all:"),
        ("train/x train/y test/x test/y a b c d e", "56% of its pictures are outside them"),
    ],
)
def test_an_ambiguous_folder_gets_its_cause_but_can_still_be_searched(root, folders, words):
    for folder in folders.split():
        put(root / folder / "a.jpg", "")
    with pytest.raises(InputError, match=words):
        open_source(root)
    dataset = open_source(root, strict=False)
    assert len(dataset.train) == len(folders.split()) and not dataset.classes


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "at the root", "with splits"])
def test_a_metadata_file_gives_the_labels(root, form):
    lines = ["file_name,label,split"]
    for split, part in PARTS.items():
        folder = "images" if form == "with splits" else split
        records = [{"file_name": f"batch/{x}.jpg", "label": label} for x, label in part.items()]
        for name, label in part.items():
            put(root / folder / f"batch/{name}.jpg", name)
            lines.append(f"{folder}/batch/{name}.jpg,{label},{split if folder == 'images' else ''}")
        if form == "csv":
            rows = [",".join(x) for x in (records[0], *(x.values() for x in records))]
            put(root / split / "metadata.csv", "\n".join([*rows, "gone.jpg,dark"]))
        elif form == "jsonl":
            put(root / split / "metadata.jsonl", "\n".join(map(json.dumps, records)) + "\n")
        elif form == "parquet":
            pq.write_table(pa.Table.from_pylist(records), root / split / "metadata.parquet")
    if " " in form:
        put(root / "metadata.csv", "\n".join(lines))
    assert reading(root) == [TRAIN, HELD_OUT] and open_source(root).label_origin == "table"


def test_metadata_without_labels_leaves_the_class_folders(root):
    write_folders(root, "{}")
    put(root / "metadata.jsonl", json.dumps({"file_name": "dark/t0.jpg", "label": [1, 2]}))
    assert reading(root) == [TRAIN]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("name,label\nt0,a", "no column named file_name"),
        ("file_name,label\nt0,a", "names none of the pictures; its first row means t0"),
        ("file_name,label\nt0.jpg,a\nt0.jpg,b", "gives t0.jpg both a and b"),
    ],
)
def test_metadata_that_cannot_be_used_gets_its_cause(root, table, words):
    write_folders(root, "")
    put(root / "metadata.csv", table)
    with pytest.raises(InputError, match=words):
        open_source(root)
    assert len(open_source(root, strict=False).train) == 4


def write_tars(root, fields, names=("train", "test")):
    for split, part in zip(names, PARTS.values(), strict=True):
        members = {}
        for name, label in part.items():
            for field, content in fields.items():
                content = content.replace("NAME", name).replace("N", str(CLASSES.index(label)))
                members[f"{name}.{field}"] = content.encode()
        write_tar(root / f"{split}-000.tar", members)


@pytest.mark.parametrize(
    "fields",
    [
        {"jpg": "NAME", "seg.png": "mask", "cls": "N"},
        {"png": "mask", "JPG": "NAME", "cls": "N"},
        {"png": "NAME", "edges.png": "mask", "label": "N"},
        {"rgb.png": "NAME", "depth.png": "mask", "json": "N"},
        {"input.jpg": "NAME", "output.png": "mask", "cls": "N", "json": "{}"},
        {"jpg": "NAME", "json": '{"label": N}'},
        {"jpg": "NAME", "json": '{"labels": [7], "Class": N}'},
    ],
    ids=" ".join,
)
def test_a_tar_sample_is_one_picture_with_its_label(root, fields):
    write_tars(root, fields, ("Training", "dev"))
    assert reading(root, CLASSES) == [TRAIN, HELD_OUT]


def test_a_packed_folder_keeps_its_layout_and_every_name_with_dots(root):
    members = {
        f"set/{split}/{label}/img.{name}.jpg": name.encode()
        for split, part in PARTS.items()
        for name, label in part.items()
    }
    write_tar(root / "all.tar", members)
    assert reading(root) == [TRAIN, HELD_OUT]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"png": "", "tif": ""}, "both .png and .tif"),
        ({"jpg": "", "json": "{"}, "no readable label in h0.json"),
    ],
)
def test_an_unclear_tar_sample_gets_its_cause(root, fields, words):
    write_tars(root, fields)
    with pytest.raises(InputError, match=words):
        open_source(root)


@pytest.mark.parametrize(("shards", "previews"), [(("train", "test"), 30), (("a", "b"), 1)])
def test_shards_beside_previews_are_not_passed_over(root, shards, previews):
    write_tars(root, {"jpg": "NAME"}, shards)
    for number in range(previews):
        put(root / f"{number}.png", "")
    with pytest.raises(InputError, match=f"both shards, such as {shards[0]}-000.tar, and pic"):
        open_source(root)


def write_parquet(root, classes=CLASSES, names=("train", "test"), columns=None, kinds=None):
    """`columns(name)` gives a row's cells, before its label."""
    columns = columns or (lambda name: {"image": {"bytes": name.encode(), "path": "x.jpg"}})
    features = {"fine": {"_type": "ClassLabel", "names": classes}} | (kinds or {})
    root.mkdir(exist_ok=True)
    for split, part in zip(names, PARTS.values(), strict=True):
        table = pa.Table.from_pylist(
            [columns(name) | {"fine": classes.index(label)} for name, label in part.items()]
        )
        record = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(table.replace_schema_metadata(record), root / f"{split}-0.parquet")


def test_parquet_rows_may_name_files(root):
    write_folders(root.parent, "files", "files")

    def columns(name):
        path = f"../files/{name}.jpg" if name in TRAIN else str(root.parent / f"files/{name}.jpg")
        return {"image": {"bytes": None, "path": path}}

    write_parquet(root, columns=columns)
    assert reading(root) == [TRAIN, HELD_OUT]
    stamp = open_source(root).train.stamp(0)
    put(root.parent / "files/t0.jpg", "another")
    assert open_source(root).train.stamp(0) != stamp


def test_parquet_columns_are_chosen_by_what_they_hold(root):
    Image.new("L", (2, 2)).save(picture := io.BytesIO(), "PNG")
    table = {"hash": [b"x"] * 2, "label": [b"mask"] * 2, "image": ["a", "b"], "split": [0.5, 1]}
    table |= {"labels": [[1], [2]], "scan": [picture.getvalue()] * 2, "class": ["b", "a"]}
    pq.write_table(pa.table(table), root / "all.parquet")
    split = open_source(root).train
    assert split.read(0) == picture.getvalue() and split.labels().tolist() == [1, 0]
    pq.write_table(pa.table(table | {"photo": table["scan"]}), root / "all.parquet")
    with pytest.raises(InputError, match="images in both scan and photo"):
        open_source(root)


def test_two_parquet_configs_are_named_and_a_run_that_merged_them_resumes(root):
    write_parquet(root / "first")
    write_parquet(root / "second", CLASSES[::-1])
    with pytest.raises(InputError, match="several configs: first, second"):
        open_source(root)
    with pytest.raises(InputError, match="first/.* and .*second/.* number their classes"):
        open_source(root / "*/*.parquet")
    split = open_source(root, strict=False).with_ids(
        Numbered("train/", 8), checksums(*TRAIN, *TRAIN)
    )
    assert split.labels().tolist() == [-1] * 8


# The ids below are those that release 0.1.0 stored. What it trained on by mistake has no label.


def test_a_run_that_took_the_split_folders_for_classes_resumes(root):
    write_folders(root, "Training/{}", "Testing/{}")
    ids = ["Testing/dark/h0.jpg", "Testing/pale/h1.jpg", "Training/dark/t0.jpg"]
    ids += ["Training/dark/t2.jpg", "Training/pale/t1.jpg", "Training/pale/t3.jpg"]
    stored = checksums("h0", "h1", "t0", "t2", "t1", "t3")
    split = open_source(root).with_ids(ids, stored)
    assert split.ids == ids and split.checksums() == stored
    assert contents(split, CLASSES) == TRAIN | dict.fromkeys(HELD_OUT)
    (root / ids[0]).unlink()
    assert open_source(root).with_ids(ids, stored).ids == ids
    assert open_source(root).with_ids(ids, checksums(*"abcdef")) is None


def test_a_run_that_trained_on_a_tars_masks_resumes(root):
    write_tars(root, {"jpg": "NAME", "seg.png": "mask", "cls": "N"})
    ids = [f"{name}.{field}" for name in TRAIN for field in ("jpg", "seg.png")]
    stored = checksums(*(x for name in TRAIN for x in (name, "mask")))
    split = open_source(root).with_ids(ids, stored)
    assert split.ids == ids and contents(split, CLASSES) == TRAIN | {"mask": None}
    assert open_source(root).with_ids([*ids, "more.jpg"], stored) is None


def test_a_run_that_trained_on_all_parquet_rows_resumes(root):
    write_parquet(root, names=("training", "testing"))
    dataset, stored = open_source(root), checksums(*HELD_OUT, *TRAIN)
    assert reading(root) == [TRAIN, HELD_OUT]
    assert dataset.with_ids(Numbered("train/", 6), stored).checksums() == stored
    assert dataset.with_ids(Numbered("train/", 3), checksums("t0", "t1", "t2")) is None
    for names in ("h1", "t1"), ("t1", "t3"):  # A fraction's ids, as numbered then and now.
        split = dataset.with_ids(["train/1", "train/3"], checksums(*names))
        assert tuple(contents(split, CLASSES)) == names


def test_a_run_that_trained_on_a_parquet_files_masks_resumes(root):
    kinds = {"annotation": {"_type": "Image"}, "photo": {"_type": "Image"}}
    write_parquet(root, columns=lambda x: {"annotation": b"mask", "photo": x.encode()}, kinds=kinds)
    assert reading(root) == [TRAIN, HELD_OUT]
    split = open_source(root).with_ids(Numbered("train/", 4), checksums(*["mask"] * 4))
    assert split.read(0) == b"mask"
