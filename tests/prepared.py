"""Writes tar shards, and TFDS data sets without TensorFlow."""

import io
import itertools
import json
import tarfile

import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorboardX.record_writer import RecordWriter
from tensorflow_datasets.proto.tf_example_generated_pb2 import Example


def write_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def prepare(data_dir, dataset, form, names=("train", "validation")):
    """Writes a data set as TFDS would, in two shards for each split."""
    folder, splits = data_dir / "tints" / "1.0.0", []
    folder.mkdir(parents=True)
    label = tfds.features.ClassLabel(names=dataset.classes)
    tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label}).save_config(folder)
    for name, split in zip(names, itertools.cycle([dataset.train, dataset.test])):
        shards = range(10), range(10, len(split))
        for number, rows in enumerate(shards):
            path = str(folder / f"tints-{name}.{form}-{number:05}-of-00002")
            writer = (
                RecordWriter(path)
                if form == "tfrecord"
                else ArrayRecordWriter(path, "group_size:1")
            )
            for row in rows:
                example = Example()
                example.features.feature["image"].bytes_list.value.append(split.read(row))
                example.features.feature["label"].int64_list.value.append(split.label(row))
                writer.write(example.SerializeToString())
            writer.close()
        splits.append({"name": name, "shardLengths": [len(rows) for rows in shards]})
    info = {"name": "tints", "version": "1.0.0", "fileFormat": form, "splits": splits}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder
