import importlib
import io
import shlex
import sys
import types

import fsspec
import pytest
from prepared import prepare
from support import flags

import instdisc_jax
from instdisc_jax.data.sources import open_source, tfrecord
from instdisc_jax.errors import RunError


@pytest.mark.parametrize("form", ["tfrecord", "array_record"])
def test_both_forms_give_the_images_of_the_folder_without_tensorflow(
    cli, tmp_path, pictures, trained, form
):
    original = open_source(pictures)
    folder = prepare(tmp_path / "tfds", original, form)
    for dataset in open_source(folder), open_source(folder.parent):
        assert dataset.classes == original.classes
        for ours, theirs in (dataset.train, original.train), (dataset.test, original.test):
            assert ours.labels().tolist() == theirs.labels().tolist()
            assert all(ours.read(row) == theirs.read(row) for row in reversed(range(len(theirs))))
    cli("train", "tfds:tints", *flags({"data.tfds_dir": tmp_path / "tfds"}))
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

    monkeypatch.setattr(tfrecord._Shard, "_open", lambda shard: Counted(shard.path))
    local = type(fsspec.filesystem("file"))
    monkeypatch.setattr(local, "open", lambda _, path, *a, **k: Counted(path))
    assert [split.label(row) for row in range(43)] == original.train.labels().tolist()
    assert sum(lengths) < 50 * 43
    assert all(split.read(row) == original.train.read(row) for row in range(43))
    assert len(opened) == 3 * 2  # For offsets, labels and images, of two files.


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
