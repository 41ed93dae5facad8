"""Reads PyTorch's files, in all three of their formats, without PyTorch and without running them.

Whatever a file asks to be called or built, it gets an inert record of that request. The paper's
checkpoints need this: they hold whole objects, which PyTorch's own safe loader turns away.
"""

import io
import pickle
import re
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

_TYPES: dict[str, Any] = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": jnp.bfloat16}
_TYPES |= {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
# What checkpoints are known to hold; `lib` is the paper's code.
_EXPECTED = re.compile(
    r"(torch|numpy|lib|collections|datetime)\..*|pathlib\..*Path|argparse\.Namespace"
    r"|_codecs\.encode|copy_?reg\._reconstructor|(builtins|__builtin__)\."
    r"(object|dict|list|tuple|set|frozenset|bytearray|str|unicode|bool|int|long|float|complex)"
)
_TENSOR = re.compile(r"torch\._utils\._rebuild_tensor(_v2)?")
_PARAMETER = re.compile(r"torch\._utils\._rebuild_parameter.*|torch\.nn\.parameter\.Parameter")

Storages = dict[Any, np.ndarray]  # Flat arrays by key, of which tensors are views.


class UnexpectedCode(pickle.UnpicklingError):
    """The file names code that no checkpoint needs."""


class _Record(dict[Any, Any]):
    """Stands in for any object in a pickle, and keeps what it was to be built from."""

    name, arguments, state = "", tuple[Any, ...](), None

    def __init__(self, *arguments: Any):
        self.arguments = arguments
        if self.name == "collections.OrderedDict":
            self.update(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def append(self, item: Any) -> None:
        """Drops the items of a deque or another sequence, which hold no weights."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, tensors: Storages | None = None):
        super().__init__(file, encoding="latin1")  # For Python 2's pickles.
        self.tensors = tensors  # In the tar format, they are read before the pickle.
        self.dtypes: dict[str, np.dtype] = {}  # Of each storage that the pickle refers to.

    def find_class(self, module: str, name: str) -> type:
        if not _EXPECTED.fullmatch(f"{module}.{name}"):
            raise UnexpectedCode(f"{module}.{name}")
        return type(name, (_Record,), {"name": f"{module}.{name}"})

    def persistent_load(self, saved: Any) -> Any:
        """Returns a module's class, a tensor, or a storage's key and the offset of a view in it."""
        if self.tensors is not None:
            return saved[0] if isinstance(saved, tuple) else self.tensors[int(saved)]
        if saved[0] == "module":
            return saved[1]
        self.dtypes[saved[2]] = _dtype(saved[1])
        return saved[2], saved[5][1] if saved[5:] and saved[5] else 0


def _dtype(storage_class: type) -> np.dtype:
    return np.dtype(_TYPES[storage_class.__name__.removesuffix("Storage")])


def _read_storage(file: io.BytesIO, dtype: np.dtype) -> np.ndarray:
    count = int.from_bytes(file.read(8), "little")
    return np.frombuffer(file.read(count * dtype.itemsize), dtype)


def _view(storage: np.ndarray, offset: int, shape: Any, strides: Any) -> np.ndarray:
    """Returns a tensor of the storage's elements. NumPy checks the bounds."""
    size, buffer = storage.itemsize, storage.view("u1")
    return np.ndarray(shape, storage.dtype, buffer, size * offset, [size * n for n in strides])


def _read_zip(file: io.BytesIO) -> tuple[Any, Storages]:
    """Reads the format of PyTorch 1.6 and later."""
    with zipfile.ZipFile(file) as archive:
        top = archive.namelist()[0].partition("/")[0]
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{top}/data.pkl")))
        return unpickler.load(), {
            key: np.frombuffer(archive.read(f"{top}/data/{key}"), dtype)
            for key, dtype in unpickler.dtypes.items()
        }


def _read_stream(file: io.BytesIO) -> tuple[Any, Storages]:
    """Reads three pickles of header, the content, the storages' order, and then their bytes."""
    for _ in range(4):
        content = (unpickler := _Unpickler(file)).load()
    keys = _Unpickler(file).load()
    return content, {key: _read_storage(file, unpickler.dtypes[key]) for key in keys}


def _read_tar(file: io.BytesIO) -> tuple[Any, Storages]:
    """Reads the oldest format, in which torchvision's first ResNets were published."""
    with tarfile.open(fileobj=file, mode="r:") as archive:
        parts = {
            member.name: io.BytesIO(content.read())
            for member in archive
            if (content := archive.extractfile(member))
        }
    file, storages = parts["storages"], {}
    for _ in range(_Unpickler(file).load()):
        key, _, storage_class = _Unpickler(file).load()
        storages[key] = _read_storage(file, _dtype(storage_class))
    for key, parent, offset, count in _Unpickler(file).load():
        storages[key] = storages[parent][offset : offset + count]
    file, tensors = parts["tensors"], {}
    for _ in range(_Unpickler(file).load()):
        key, storage, _ = _Unpickler(file).load()
        (rank,) = struct.unpack("<i4x", file.read(8))
        *sizes, offset = struct.unpack(f"<{2 * rank + 1}q", file.read(16 * rank + 8))
        tensors[key] = _view(storages[storage], offset, sizes[:rank] or [0], sizes[rank:] or [1])
    return _Unpickler(parts["pickle"], tensors).load(), {}


def load(path: Path) -> Iterator[tuple[str, Any]]:
    """Yields every array and plain value in the file, with its dotted name."""
    content = path.read_bytes()
    if content.startswith(b"PK"):
        read = _read_zip
    else:
        read = _read_tar if content.startswith(b"ustar", 257) else _read_stream
    return _leaves(*read(io.BytesIO(content)), "")


def _leaves(node: Any, storages: Storages, prefix: str) -> Iterator[tuple[str, Any]]:
    kind = getattr(node, "name", "")
    if _TENSOR.fullmatch(kind):
        (key, start), offset, shape, strides = node.arguments[:4]
        yield prefix[:-1], _view(storages[key], start + offset, shape, strides)
    elif _PARAMETER.fullmatch(kind):
        yield from _leaves((node.arguments or node.state)[0], storages, prefix)
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from _leaves(child, storages, f"{prefix}{key}.")
        if isinstance(node, _Record):
            yield from _leaves(node.state, storages, prefix)
    elif node is not None:
        yield prefix[:-1], node
