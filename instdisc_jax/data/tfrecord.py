"""Random access to TFRecord files of tf.train.Example, which TFDS gives only through TensorFlow.

A record is its length in 8 bytes, a checksum in 4, its content, and a checksum in 4.
"""

import bisect
import functools
import itertools
import struct
import threading
from typing import IO, Any

import fsspec
from etils import epath
from tensorflow_datasets.proto.tf_feature_generated_pb2 import Feature

from instdisc_jax.data.record_index import RecordIndex


class TFRecords:
    def __init__(self, counts: dict[str, int], label: str | None, index: RecordIndex):
        """`counts` has each file's number of records, and `label` names their integer feature."""
        self._paths, self._label, self._index = list(counts), label, index
        self._starts = [0, *itertools.accumulate(counts.values())]

    def __getitem__(self, row: int) -> bytes:
        shard, ends = self._shard_of(row), self._index.ends
        is_first = row == self._starts[shard]
        if not ends[row] or not (is_first or ends[row - 1]):
            self.scan(row)
        start = 0 if is_first else int(ends[row - 1])
        lock, file = _kept_open(self, self._paths[shard])
        with lock:
            file.seek(start + 12)
            return file.read(int(ends[row]) - start - 16)

    def _shard_of(self, row: int) -> int:
        return bisect.bisect_right(self._starts, row) - 1

    def scan(self, row: int) -> None:
        """Indexes the ends and labels of all records in this row's file, in one pass."""
        shard, start = self._shard_of(row), 0
        with _open(self._paths[shard]) as file:
            for record in range(*self._starts[shard : shard + 2]):
                file.seek(start)
                (length,) = struct.unpack("<Q", file.read(8))
                if self._label:
                    feature = _feature(file, start + 12, self._label)
                    self._index.set_label(record, feature.int64_list.value[0])
                self._index.ends[record] = start = start + length + 16


def _open(path: str) -> Any:
    return epath.Path(path).open("rb")


@functools.lru_cache(maxsize=2048)
def _kept_open(owner: TFRecords, url: str) -> tuple[threading.Lock, IO[bytes]]:
    """Returns an open file and its lock. Reading ahead would fetch megabytes for each image."""
    system, path = fsspec.url_to_fs(url)
    return threading.Lock(), system.open(path, "rb", cache_type="none")


def _feature(file: IO[bytes], start: int, key: str) -> Feature:
    """Returns one feature of an Example: a list of entries, each a name and then a Feature."""
    file.seek(start)
    end = _field_length(file) + file.tell()
    while file.tell() < end:
        following = _field_length(file) + file.tell()
        if file.read(_field_length(file)) == key.encode():
            return Feature.FromString(file.read(_field_length(file)))
        file.seek(following)
    raise ValueError(f"it has no {key}")


def _field_length(file: IO[bytes]) -> int:
    """Reads a protobuf field's tag, and returns the length that follows in groups of 7 bits."""
    file.read(1)
    length, shift = 0, 0
    while (byte := file.read(1)[0]) >= 128:
        length, shift = length | byte - 128 << shift, shift + 7
    return length | byte << shift
