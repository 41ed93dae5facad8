"""Parquet files: Hugging Face's image sets, or a list of paths."""

import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from instdisc_jax.data import listing, paths
from instdisc_jax.data.sources import lists
from instdisc_jax.data.split import Dataset, Numbered, Split, file_stamp, joined
from instdisc_jax.errors import InputError


def open_parquet(source: str, shards: dict[Path, str]) -> Dataset:
    """`shards` gives each file's split, unless it has a column for that."""
    parts, labels, splits, classes = [], list[Any](), list[Any](), None
    for path, split in tqdm(shards.items(), "Opening", delay=2, leave=False, disable=None):
        try:
            schema = pq.read_schema(path)
            image = next((field.name for field in schema if _holds_files(field.type)), None)
            table = pq.read_table(path, columns=[x for x in schema.names if x != image])
            unpacked = _unpacked(path, image) if image else None
        except pa.ArrowException as error:
            raise InputError(f"{path} cannot be read as Parquet: {error}") from error
        if not unpacked:
            if len(shards) > 1:
                raise InputError(f"{path} has no column of images; give a list of paths by itself.")
            rows = zip(*table.to_pydict().values(), strict=True)
            filled = {n: row for n, row in enumerate(rows, 1) if any(x is not None for x in row)}
            return lists.open_list(path, table.column_names, filled)
        # Hugging Face records which column has labels, and their names.
        record = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = record.get("info", {}).get("features", {})
        named = {k: x["names"] for k, x in features.items() if isinstance(x, dict) and "names" in x}
        label = "label" if "label" in named else next(iter(named), "label")
        classes, count = named.get(label), table.num_rows
        for values, name, default in (labels, label.lower(), None), (splits, "split", split):
            place = listing.column(source, table.column_names, name)
            values += [default] * count if place is None else table[place].to_pylist()
        read, stamp = functools.partial(_read, unpacked), file_stamp(path)
        parts.append(Split(Numbered("", count), read, stamp=lambda _, x=stamp: x))  # type: ignore[misc]
    return listing.dataset(
        source, joined(parts, Numbered("row ", len(labels))), labels, splits, classes
    )


def _holds_files(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _unpacked(path: Path, column: str) -> Path:
    """Parquet gives only whole groups of rows; an Arrow copy gives any one image at once."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "instdisc_jax/parquet")
    copy = home / hashlib.sha256(ascii((str(path), file_stamp(path))).encode()).hexdigest()[:32]
    if not copy.exists():
        file = pq.ParquetFile(path)
        schema = pa.schema([file.schema_arrow.field(column)])
        with paths.atomic_file(copy) as temporary, pa.ipc.new_file(temporary, schema) as writer:
            for batch in file.iter_batches(1024, columns=[column]):
                writer.write(batch)
    return copy


@functools.lru_cache(maxsize=2048)
def _mapped(copy: Path) -> pa.ChunkedArray:
    with pa.memory_map(str(copy)) as file:
        return pa.ipc.open_file(file).read_all()[0]


def _read(copy: Path, row: int) -> bytes:
    value = _mapped(copy)[row].as_py()
    return (value["bytes"] if isinstance(value, dict) else value) or b""
