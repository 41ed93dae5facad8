"""Prepared TFDS data sets, in ArrayRecord or TFRecord form, without TensorFlow or the network."""

import functools
import json
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from instdisc_jax.data import paths
from instdisc_jax.data.sources.tfrecord import TFRecords
from instdisc_jax.data.split import EVALUATION_SPLITS, Dataset, Numbered, Split
from instdisc_jax.errors import InputError, RunError

_UNKNOWN = -2


def open_named(name: str, data_dir: str) -> Dataset:
    where = str(paths.locate(data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")))
    try:
        builder = tfds.core.read_only_builder.builder_from_files(name, data_dir=where)
    except ValueError as error:
        program = f"import tensorflow_datasets as t; t.data_source({json.dumps(name)}, "
        how = shlex.join(["python", "-c", f"{program}data_dir={json.dumps(where)})"])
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
    if sys.platform != "win32":  # Every file is kept open, and ImageNet has more than 1,024.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard % 2**63, 8192)), hard))
    # TFDS's own decoder mangles CMYK and palette images.
    decoders = {image: tfds.decode.SkipDecoding()}

    def example(row: int) -> dict[str, Any]:
        return features.deserialize_example_np(records[row], decoders=decoders)

    if builder.info.file_format.value == "tfrecord":
        records: Any = TFRecords({file.filename: file.examples_in_shard for file in files})
        find_label = functools.partial(records.integer, label)
    else:  # Its records are compressed, and so can only be read whole.
        records = builder.as_data_source(name, deserialize_method="raw_bytes").data_source
        find_label = functools.partial(lambda key, row: example(row)[key], label)
    labels = np.full(len(records), _UNKNOWN if label else -1, np.int32)

    def explained(find: Callable[[int], Any], row: int) -> Any:
        try:
            return find(row)
        except Exception as error:  # A shard holds thousands of images, so it is not skipped.
            raise RunError(f"Cannot read record {row} of {builder.data_dir}: {error}") from error

    def read(row: int) -> bytes:
        found = explained(example, row)
        if label:
            labels[row] = found[label]
        return bytes(found[image])

    def label_of(row: int) -> int:
        if labels[row] == _UNKNOWN:
            labels[row] = explained(find_label, row)
        return int(labels[row])

    return Split(Numbered(f"{name}/", len(records)), read, label_of, unreadable=unreadable)
