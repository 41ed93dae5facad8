"""Prepared TFDS data sets, in ArrayRecord or TFRecord form, without TensorFlow or the network."""

import bisect
import itertools
import os
import resource
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from instdisc_jax.data.split import EVALUATION_SPLITS, Dataset, Numbered, Split
from instdisc_jax.errors import InputError, RunError

_UNKNOWN = -2


def open_named(name: str, data_dir: str) -> Dataset:
    try:
        builder = tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir or None)
    except ValueError as error:
        where = data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")
        how = (
            f'python -c "import tensorflow_datasets as t; '
            f't.data_source({name!r}, data_dir={where!r})"'
        )
        if name.startswith("imagenet2012"):
            how = "launch/prepare_imagenet.sh on the archives from image-net.org"
        raise InputError(
            f"tfds:{name} is not prepared in {where}. Set --config.data.tfds_dir to where it is, "
            f'or --config.data.source to a folder of pictures, or pip install ".[prepare]" and '
            f"run {how}"
        ) from error
    return _dataset(f"tfds:{name}", builder)


def open_prepared(folder: epath.Path) -> Dataset:
    return _dataset(str(folder), tfds.builder_from_directory(folder))


def _dataset(source: str, builder: Any) -> Dataset:
    info = builder.info
    image = _feature(info.features, tfds.features.Image, "image")
    label = _feature(info.features, tfds.features.ClassLabel, "label")
    if image is None or "train" not in info.splits:
        raise InputError(f"{source} needs an image feature and a train split.")
    if info.file_format.value not in ("tfrecord", "array_record"):
        raise InputError(f"{source} is in {info.file_format.value} form; use array_record.")
    unreadable: dict[str, str] = {}
    names = [name for name in ("train", *EVALUATION_SPLITS) if name in info.splits]
    splits = {name: _split(builder, name, image, label, unreadable) for name in names}
    return Dataset(source, splits, list(info.features[label].names) if label else [])


def _feature(features: Any, kind: type, usual: str) -> str | None:
    names = sorted(name for name, feature in features.items() if isinstance(feature, kind))
    return usual if usual in names else next(iter(names), None)


def _split(
    builder: Any, name: str, image: str, label: str | None, unreadable: dict[str, str]
) -> Split:
    files, features = builder.info.splits[name].file_instructions, builder.info.features
    if files and not epath.Path(files[-1].filename).exists():
        raise InputError(f"{files[-1].filename} is missing; prepare the data set again.")
    records: Sequence[bytes] | _TFRecords
    if builder.info.file_format.value == "tfrecord":
        records = _TFRecords(files)
    else:
        # It keeps every file open, and ImageNet has more than the usual limit of 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard % 2**63, 8192)), hard))
        records = builder.as_data_source(name, deserialize_method="raw_bytes").data_source
    # TFDS's own decoder mangles CMYK and palette images.
    decoders = {image: tfds.decode.SkipDecoding()}
    labels = np.full(len(records), _UNKNOWN if label else -1, np.int32)

    def read(row: int) -> bytes:
        try:
            example = features.deserialize_example_np(records[row], decoders=decoders)
        except Exception as error:  # A shard holds thousands of images, so it is not skipped.
            raise RunError(f"Cannot read record {row} of {builder.data_dir}: {error}") from error
        if label:
            labels[row] = example[label]
        return bytes(example[image])

    def label_of(row: int) -> int:
        if labels[row] == _UNKNOWN:
            read(row)
        return int(labels[row])

    return Split(Numbered(f"{name}/", len(records)), read, label_of, unreadable=unreadable)


class _TFRecords:
    """Random access to TFRecord files. Each is indexed when it is first read."""

    def __init__(self, files: Sequence[Any]):
        self._files = files
        self._starts = [0, *itertools.accumulate(f.examples_in_shard for f in files)]
        self._offsets: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, row: int) -> bytes:
        # A record is its length in 8 bytes, a checksum in 4, its content, and a checksum in 4.
        number = bisect.bisect_right(self._starts, row) - 1
        file: Any
        with epath.Path(self._files[number].filename).open("rb") as file:
            if number not in self._offsets:
                offsets = [0]
                for _ in range(self._files[number].examples_in_shard):
                    file.seek(offsets[-1])
                    offsets.append(offsets[-1] + 16 + struct.unpack("<Q", file.read(8))[0])
                self._offsets[number] = np.array(offsets)
            start, end = self._offsets[number][row - self._starts[number] :][:2].tolist()
            file.seek(start + 12)
            return file.read(end - start - 16)
