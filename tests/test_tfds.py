import dataclasses
import importlib
import io
import shlex
import shutil
import sys
import types

import fsspec
import pytest
from prepared import prepare
from support import flags

import instdisc_jax
from instdisc_jax.data import record_index, tfrecord
from instdisc_jax.data.sources import open_source
from instdisc_jax.data.split import Numbered
from instdisc_jax.errors import InputError, RunError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("form", ["tfrecord", "array_record"])
def test_both_forms_give_the_images_of_the_folder_without_tensorflow(
    cli, tmp_path, pictures, trained, form
):
    original = open_source(pictures)
    folder = prepare(tmp_path / "[2024] s", original, form)
    for dataset in open_source(folder), open_source(folder.parent):
        assert dataset.classes == original.classes
        for ours, theirs in (dataset.train, original.train), (dataset.test, original.test):
            assert ours.labels().tolist() == theirs.labels().tolist()
            assert all(ours.read(row) == theirs.read(row) for row in reversed(range(len(theirs))))
    cli("train", "tfds:tints", *flags({"data.tfds_dir": folder.parents[1]}))
    run = instdisc_jax.load("runs/auto-tints")
    assert run.ids[:2] == ["train/0", "train/1"]
    assert (run.bank == instdisc_jax.load(trained).bank).all()
    assert cli("eval", "runs/auto-tints", "--json").json["count"] == 31
    assert "tensorflow" not in sys.modules


def test_a_tfrecord_is_not_opened_for_each_image_nor_read_whole_for_labels(
    tmp_path, pictures, monkeypatch
):
    original, opened, lengths = open_source(pictures), [], []
    split = open_source(prepare(tmp_path, original, "tfrecord")).train

    class Counted(io.FileIO):
        def __init__(self, path):
            opened.append(path)
            super().__init__(path)

        def read(self, count):
            lengths.append(count)
            return super().read(count)

    monkeypatch.setattr(tfrecord, "_open", Counted)
    local = type(fsspec.filesystem("file"))
    monkeypatch.setattr(local, "open", lambda _, path, *a, **k: Counted(path))
    assert [split.label(row) for row in range(43)] == original.train.labels().tolist()
    assert sum(lengths) < 50 * 43
    assert all(split.read(row) == original.train.read(row) for row in range(43))
    assert len(opened) == 2 * 2  # For the index and the images, of two files.


def test_the_index_is_made_again_for_new_shards_or_a_bad_cache(tmp_path, pictures, cache):
    original = open_source(pictures)
    swapped = dataclasses.replace(
        original, splits={"train": original.train.subset(range(43)[::-1])}
    )

    def check(dataset):
        record_index._mapped.cache_clear()  # As in a new process.
        split = open_source(tmp_path / "tints").train
        assert split.labels().tolist() == dataset.train.labels().tolist()
        assert split.read(5) == dataset.train.read(5)

    for dataset in original, swapped:
        shutil.rmtree(tmp_path / "tints", ignore_errors=True)
        prepare(tmp_path, dataset, "tfrecord", ["train"])
        check(dataset)
    for file in cache.glob("*/tfds/*"):
        file.write_bytes(b"cut short")
    check(swapped)
    shutil.rmtree(cache)
    cache.touch()  # No folder can be made there.
    check(swapped)


def test_unlabelled_images_are_trained_on_and_an_earlier_run_keeps_its_own(tmp_path, pictures):
    original = open_source(pictures)
    folder = prepare(tmp_path, original, "tfrecord", ["train", "test", "unlabelled", "extra"])
    dataset = open_source(folder)
    assert dataset.train.labels().tolist() == original.train.labels().tolist() + [-1] * 43
    assert dataset.train.ids[42:44] == ["train/42", "unlabelled/0"] and len(dataset.test) == 31
    resumed = dataset.with_ids(Numbered("train/", 43), original.train.checksums())
    assert resumed.labels().tolist() == original.train.labels().tolist()


def test_a_set_with_only_a_test_split_opens(tmp_path, pictures):
    dataset = open_source(prepare(tmp_path, open_source(pictures), "tfrecord", ["test"]))
    assert (dataset.train.ids, dataset.test) == (Numbered("test/", 43), None)


@pytest.mark.parametrize(
    ("splits", "words"),
    [
        (["validation", "test"], "validation and test, but no train"),
        (["train_a", "train_b"], "several splits for training: train_a, train_b"),
        (["a", "b"], "its splits are a, b"),
    ],
)
def test_splits_with_no_clear_training_split_are_named(tmp_path, pictures, splits, words):
    with pytest.raises(InputError, match=words):
        open_source(prepare(tmp_path, open_source(pictures), "tfrecord", splits))


def test_a_record_without_its_label_is_named(tmp_path, pictures):
    folder = prepare(tmp_path, open_source(pictures), "tfrecord")
    shard = folder / "tints-train.tfrecord-00000-of-00002"
    shard.write_bytes(shard.read_bytes().replace(b"label", b"other"))
    with pytest.raises(RunError, match="record 3 of .* it has no label"):
        open_source(folder).train.label(3)


def test_missing_imagenet_gets_a_message_on_how_to_prepare_it(cli, tmp_path):
    message = cli("--config=imagenet", f"--config.data.tfds_dir={tmp_path}", status=2).err
    assert "prepare_imagenet.sh" in message and message.count("\n") == 1


def test_the_advice_to_prepare_names_the_folder_that_is_searched(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "it's"))
    monkeypatch.delenv("TFDS_DATA_DIR", raising=False)
    program = shlex.split(cli("--config=cifar10", status=2).err.partition(" run ")[2])[2]
    assert f'data_dir="{tmp_path}/it\'s/tensorflow_datasets"' in program


def test_tfds_opens_where_there_is_no_resource_module(tmp_path, pictures, monkeypatch):
    folder = prepare(tmp_path, open_source(pictures), "tfrecord")
    module = importlib.import_module("instdisc_jax.data.sources.tfds")
    monkeypatch.setitem(sys.modules, "resource", None)
    importlib.reload(module)
    monkeypatch.setattr(module, "sys", types.SimpleNamespace(platform="win32"))
    assert len(open_source(folder).train) == 43
