"""Reads Parquet files with a column of images, as Hugging Face publishes them."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from instdisc_jax.data import columns, decode, listing, names, paths
from instdisc_jax.data.split import Dataset, Numbered, Split, file_stamp, joined
from instdisc_jax.errors import InputError


class _Shard(NamedTuple):
    path: Path
    columns: list[str]  # Of images, the likeliest first.
    labels: list[Any]
    classes: list[str] | None
    splits: list[Any]


def open_parquet(source: str, shards: dict[Path, str | None]) -> Dataset:
    """Returns the rows' images. `shards` has each file's split, unless a column gives that."""
    progress = tqdm(shards.items(), "Opening", delay=2, leave=False, disable=None)
    found = [_read_shard(path, split) for path, split in progress]
    labels = [label for shard in found for label in shard.labels]
    splits = [split for shard in found for split in shard.splits]

    def open_with(column: str | None, splits: list[Any] | None) -> Dataset:
        parts = [_images(x.path, column or x.columns[0], len(x.labels)) for x in found]
        images = joined(parts, Numbered("row ", len(labels)))
        classes = next((shard.classes for shard in found if shard.classes), None)
        return listing.dataset(source, images, None if ambiguity else labels, splits, classes)

    def other_readings(ids: Sequence[str]) -> Iterator[Split]:
        """A run may have taken another column for the images, or all rows for training."""
        for column in sorted(set.intersection(*(set(shard.columns) for shard in found))):
            by_split = open_with(column, splits)
            for other in by_split, open_with(column, None).without_labels():
                if split := other.with_ids(ids):
                    yield split

    ambiguity = _ambiguity(source, found, shards)
    dataset = open_with(None, splits)
    ambiguity = ambiguity or dataset.ambiguity
    return dataclasses.replace(dataset, ambiguity=ambiguity, alternatives=other_readings)


def _ambiguity(source: str, found: list[_Shard], splits: dict[Path, str | None]) -> str:
    """Returns why these files may not be one data set, or an empty text."""
    training = sorted({path.parent for path, split in splits.items() if split == "train"})
    if len(training) > 1 and os.path.isdir(source):  # A pattern asks for all of them.
        configs = names.abridged(str(path.relative_to(source)) for path in training)
        return f"{source} holds several configs: {configs}; give the folder of one."
    named = [shard for shard in found if shard.classes]
    if other := next((x for x in named if x.classes != named[0].classes), None):
        return f"{named[0].path} and {other.path} number their classes differently; give one."
    for shard in found:
        if len(shard.columns) > 1 and _rank(shard.columns[0]) == _rank(shard.columns[1]):
            both = " and ".join(shard.columns[:2])
            return f"{shard.path} has images in both {both}; name one of them image."
    return ""


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def image_columns(path: Path) -> list[str]:
    """Returns the columns that hold images, the likeliest to be the pictures first."""
    with _explained(path), pq.ParquetFile(path) as file:
        features, found = columns.features(file.schema_arrow.metadata), []
        for field in filter(lambda field: _holds_files(field.type), file.schema_arrow):
            kind = features.get(field.name, {}).get("_type")
            if kind == "Image" or _rank(field.name) == 0 or _starts_with_picture(file, field.name):
                found.append(field.name)
    return sorted(found, key=_rank)


def _rank(column: str) -> int:
    if names.IMAGE_WORDS.issuperset(names.words(column) or [""]):
        return 0
    return 2 if names.is_annotation(column) or "seg" in names.words(column) else 1


def _holds_files(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        index = kind.get_field_index("bytes")
        return index >= 0 and (pa.types.is_null(inner := kind[index].type) or _holds_files(inner))
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _starts_with_picture(file: pq.ParquetFile, column: str) -> bool:
    """Returns whether one of the first values is a picture, and not sound or a hash, say."""
    batch = next(file.iter_batches(16, columns=[column]), None)
    for value in batch[0].to_pylist() if batch else ():
        with contextlib.suppress(OSError):
            decode.Photo(_content(value, Path()))
            return True
    return False


def _read_shard(path: Path, split: str | None) -> _Shard:
    """`split` is the one that the file's name gives. It serves for rows that name no known one."""
    if not (images := image_columns(path)):
        raise InputError(f"{path} has no column of images; give a list of paths by itself.")
    with _explained(path), pq.ParquetFile(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows

        def values(*wanted: str) -> list[Any] | None:
            """Returns the first of these columns whose type can name classes."""
            for name in wanted:
                index = columns.index(path, schema.names, name)
                if index is not None and not _holds_files(schema.types[index]):
                    found = file.read([schema.names[index]])[0].to_pylist()
                    if all(map(columns.is_category, found)):
                        return found
            return None

        present = columns.class_names(schema.metadata).items()
        named = {columns.key(name): x for name, x in present if name in schema.names}
        splits = columns.by_name(values("split") or [None] * count, named.pop("split", []))
        label = next((x for x in (*columns.LABELS, *named) if x in named), None)
        labels = values(label) if label else values(*columns.LABELS)
        if labels is None and (lone := columns.lone(x for x in schema.names if x not in images)):
            cells = values(lone)
            labels = cells if cells and columns.holds_labels(cells) else None
    if split:
        known = {x for x in set(splits) if listing.split_of(x)}
        splits = [x if x in known else split for x in splits]
    return _Shard(path, images, labels or [None] * count, named[label] if label else None, splits)


def _images(path: Path, column: str, count: int) -> Split:
    copy, stamp = _unpacked(path, column), file_stamp(path)

    def read(row: int) -> bytes:
        return _content(_mapped(copy)[row].as_py(), path.parent)

    def stamp_of(row: int) -> str:
        value = _mapped(copy)[row]
        if isinstance(value, pa.StructScalar) and value.is_valid and not value["bytes"].is_valid:
            return stamp + file_stamp(path.parent / (value.as_py().get("path") or ""))
        return stamp

    return Split(Numbered("", count), read, stamp=stamp_of)


def _content(value: Any, folder: Path) -> bytes:
    """Returns a cell's bytes, or those of the file that it names."""
    if not isinstance(value, dict):
        return value or b""
    if value["bytes"] is None and value.get("path"):
        return (folder / value["path"]).read_bytes()
    return value["bytes"] or b""


def _unpacked(path: Path, column: str) -> Path:
    """Returns an Arrow copy of the column, which gives one image at a time as Parquet cannot."""
    copy = paths.cache_file("parquet", str(path), file_stamp(path), column)
    if not copy.exists():
        with _explained(path), pq.ParquetFile(path) as file, paths.atomic_file(copy) as temporary:
            schema = pa.schema([file.schema_arrow.field(column)])
            with pa.ipc.new_file(temporary, schema) as writer:
                for batch in file.iter_batches(1024, columns=[column]):
                    writer.write(batch)
    return copy


@functools.lru_cache(maxsize=2048)
def _mapped(copy: Path) -> pa.ChunkedArray:
    with pa.memory_map(str(copy)) as file:
        return pa.ipc.open_file(file).read_all()[0]
