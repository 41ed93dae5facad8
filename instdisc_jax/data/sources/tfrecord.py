"""Random access to TFRecord files of tf.train.Example, which TFDS gives only through TensorFlow.

A record is its length in 8 bytes, a checksum in 4, its content, and a checksum in 4.
"""

import bisect
import functools
import itertools
import threading
from typing import IO, Any

import fsspec
import numpy as np
from etils import epath
from jaxtyping import Int
from tensorflow_datasets.proto.tf_feature_generated_pb2 import Feature


class TFRecords:
    def __init__(self, counts: dict[str, int]):
        """`counts` has each file's number of records."""
        self._shards = [_Shard(path, count) for path, count in counts.items()]
        self._starts = [0, *itertools.accumulate(counts.values())]

    def __len__(self) -> int:
        return self._starts[-1]

    def _locate(self, row: int) -> tuple["_Shard", int]:
        number = bisect.bisect_right(self._starts, row) - 1
        return self._shards[number], row - self._starts[number]

    def __getitem__(self, row: int) -> bytes:
        shard, place = self._locate(row)
        start, end = shard.offsets()[place : place + 2].tolist()
        lock, file = _kept_open(shard)
        with lock:
            file.seek(start + 12)
            return file.read(end - start - 16)

    def integer(self, key: str, row: int) -> int:
        """One feature of a record, without reading the others."""
        shard, place = self._locate(row)
        return int(shard.integers(key)[place])


class _Shard:
    """Each table takes one pass through the file, when it is first needed."""

    def __init__(self, path: str, count: int):
        self.path, self._count = path, count
        self._tables: dict[str | None, Int[np.ndarray, "n"]] = {}

    def offsets(self) -> Int[np.ndarray, "n+1"]:
        if None not in self._tables:
            offsets = [0]
            with self._open() as file:
                for _ in range(self._count):
                    file.seek(offsets[-1])
                    offsets.append(offsets[-1] + 16 + np.frombuffer(file.read(8), "<u8").item())
            self._tables[None] = np.array(offsets)
        return self._tables[None]

    def integers(self, key: str) -> Int[np.ndarray, "n"]:
        if key not in self._tables:
            starts = self.offsets()[:-1].tolist()
            with self._open() as file:
                values = [_feature(file, start + 12, key).int64_list.value[0] for start in starts]
            self._tables[key] = np.array(values, np.int32)
        return self._tables[key]

    def _open(self) -> Any:
        return epath.Path(self.path).open("rb")


@functools.lru_cache(maxsize=2048)
def _kept_open(shard: _Shard) -> tuple[threading.Lock, IO[bytes]]:
    """On a bucket, reading ahead would fetch and keep megabytes for each image."""
    system, path = fsspec.url_to_fs(shard.path)
    return threading.Lock(), system.open(path, "rb", cache_type="none")


def _feature(file: IO[bytes], start: int, key: str) -> Feature:
    """An Example's one field is a list of entries, each with a name and then a Feature."""
    file.seek(start)
    end = _field_length(file) + file.tell()
    while file.tell() < end:
        following = _field_length(file) + file.tell()
        if file.read(_field_length(file)) == key.encode():
            return Feature.FromString(file.read(_field_length(file)))
        file.seek(following)
    raise ValueError(f"it has no {key}")


def _field_length(file: IO[bytes]) -> int:
    """A protobuf field opens with a tag, and then its length in groups of 7 bits."""
    file.read(1)
    length, shift = 0, 0
    while (byte := file.read(1)[0]) >= 128:
        length, shift = length | byte - 128 << shift, shift + 7
    return length | byte << shift
