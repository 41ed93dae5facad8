"""Prepared TFDS data sets, in ArrayRecord or TFRecord form, without TensorFlow or the network."""

import json
import logging
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

import fsspec
import tensorflow_datasets as tfds
from etils import epath

from instdisc_jax.data import names, paths
from instdisc_jax.data.record_index import RecordIndex
from instdisc_jax.data.split import Dataset, LabelOrigin, Numbered, Split, file_stamp, joined
from instdisc_jax.data.tfrecord import TFRecords
from instdisc_jax.errors import InputError, RunError

log = logging.getLogger(__name__)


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
    if image is None:
        raise InputError(f"{source} has no image feature.")
    if info.file_format.value not in ("tfrecord", "array_record"):
        raise InputError(f"{source} is in {info.file_format.value} form; use array_record.")
    unreadable: dict[str, str] = {}
    roles = _roles(source, list(info.splits))
    if unused := [name for name in info.splits if name not in roles.values()]:
        log.info("Splits of %s that are not used: %s.", source, names.abridged(unused))
    splits = {
        role: _split(builder, name, image, None if role == names.UNLABELLED else label, unreadable)
        for role, name in roles.items()
    }
    if "train" in splits and names.UNLABELLED in splits:
        parts = [splits["train"], splits.pop(names.UNLABELLED)]
        splits["train"] = joined(parts, [x for part in parts for x in part.ids])
    elif "train" not in splits:
        splits = {"train": splits.pop(next(iter(splits)))} | splits
    classes = list(info.features[label].names) if label else []
    ambiguity = ""
    if len(roles) > 1 and not roles.keys() & {"train", names.UNLABELLED}:
        ambiguity = f"{source} has the splits {' and '.join(roles.values())}, but no train."
    origin: LabelOrigin = "table" if classes else "none"
    return Dataset(source, splits, classes, label_origin=origin, ambiguity=ambiguity)


def _roles(source: str, splits: list[str]) -> dict[str, str]:
    """Returns the name of the TFDS split that plays each of our roles."""
    if len(splits) == 1:
        return {"train": splits[0]}
    roles = {}
    for role in names.UNLABELLED, *names.SPLITS:
        found = [name for name in splits if names.split_named(name) == role]
        found = [name for name in found if name in names.SPLIT_WORDS] or found
        if role in found or len(found) == 1:
            roles[role] = role if role in found else found[0]
        elif found and role == "train":
            raise InputError(f"{source} has several splits for training: {', '.join(found)}.")
    if not roles:
        raise InputError(f"{source} has no train split; its splits are {', '.join(splits)}.")
    return roles


def _feature(features: Any, kind: type, usual: str) -> str | None:
    """Returns the name of a feature of that kind: the usual one, or else the first but a mask."""
    found = sorted(name for name, feature in features.items() if isinstance(feature, kind))
    if kind is tfds.features.Image:
        found.sort(key=names.is_annotation)
    return usual if usual in found else next(iter(found), None)


def _stamps(folder: str, files: list[str]) -> list[object]:
    """Returns values that change when the files do. A bucket is asked once for all of them."""
    if not paths.is_url(folder):
        return [file_stamp(file) for file in files]
    system, path = fsspec.url_to_fs(folder)
    listed = {os.path.basename(x["name"]): x for x in system.ls(path, detail=True)}
    found = (listed.get(os.path.basename(file), {}) for file in files)
    return [(x.get("size"), x.get("generation"), x.get("crc32c")) for x in found]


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

    counts = {file.filename: file.examples_in_shard for file in files}
    count = sum(counts.values())
    index = RecordIndex(count, counts, _stamps(str(builder.data_dir), list(counts)), label)

    def read_image(row: int) -> bytes:
        found = example(row)
        if label:
            index.set_label(row, int(found[label]))
        return bytes(found[image])

    find_label: Callable[[int], object]
    if builder.info.file_format.value == "tfrecord":
        records: Any = TFRecords(counts, label, index)
        find_label = records.scan
    else:  # Its records are compressed, and so can only be read whole.
        records = builder.as_data_source(name, deserialize_method="raw_bytes").data_source
        find_label = read_image

    def explained(find: Callable[[int], Any], row: int) -> Any:
        try:
            return find(row)
        except Exception as error:  # A shard holds thousands of images, so it is not skipped.
            raise RunError(f"Cannot read record {row} of {builder.data_dir}: {error}") from error

    def label_of(row: int) -> int:
        if label and index.label(row) is None:
            explained(find_label, row)
        found = index.label(row)
        return -1 if found is None else found

    ids = Numbered(f"{name}/", count)
    return Split(ids, lambda row: explained(read_image, row), label_of, unreadable=unreadable)
