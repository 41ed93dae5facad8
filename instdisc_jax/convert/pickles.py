"""Reads PyTorch's files, zipped or of the older kind, without PyTorch and without running them.

Whatever a file asks to be called or built, it gets an inert record of that request. The paper's
checkpoints need this: they hold whole objects, which PyTorch's own safe loader turns away.
"""

import io
import pickle
import re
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
    r"(torch|numpy|lib|collections)\..*|argparse\.Namespace|_codecs\.encode"
    r"|(builtins|__builtin__)\.(set|frozenset|bytearray|complex|object)|copy_?reg\._reconstructor"
)


class Suspect(pickle.UnpicklingError):
    """It names code that no checkpoint needs."""


class _Record(dict[Any, Any]):
    name, arguments, state = "", tuple[Any, ...](), None

    def __init__(self, *arguments: Any):
        self.arguments = arguments
        if self.name == "collections.OrderedDict":
            self.update(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO):
        super().__init__(file, encoding="latin1")  # For Python 2's.
        self.types: dict[str, np.dtype] = {}  # Of each storage.

    def find_class(self, module: str, name: str) -> type:
        if not _EXPECTED.fullmatch(f"{module}.{name}"):
            raise Suspect(f"{module}.{name}")
        return type(name, (_Record,), {"name": f"{module}.{name}"})

    def persistent_load(self, saved: Any) -> Any:
        """Gives a module's class; or a storage's key, and where in it a view begins."""
        if saved[0] == "module":
            return saved[1]
        self.types[saved[2]] = np.dtype(_TYPES[saved[1].__name__.removesuffix("Storage")])
        return saved[2], saved[5][1] if saved[5:] and saved[5] else 0


def load(path: Path) -> Iterator[tuple[str, Any]]:
    """Every array and plain value, by a dotted name."""
    file, storages = io.BytesIO(path.read_bytes()), {}
    if file.getvalue().startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            top = archive.namelist()[0].partition("/")[0]
            reader = _Reader(io.BytesIO(archive.read(f"{top}/data.pkl")))
            content = reader.load()
            for key, kind in reader.types.items():
                storages[key] = np.frombuffer(archive.read(f"{top}/data/{key}"), kind)
    else:  # Three pickles of header, the content, the storages' order, and then their bytes.
        for _ in range(4):
            content = (reader := _Reader(file)).load()
        for key in _Reader(file).load():
            kind, count = reader.types[key], int.from_bytes(file.read(8), "little")
            storages[key] = np.frombuffer(file.read(count * kind.itemsize), kind)
    return _leaves(content, storages, "")


def _leaves(node: Any, storages: dict[str, np.ndarray], name: str) -> Iterator[tuple[str, Any]]:
    kind = getattr(node, "name", "")
    if re.fullmatch(r"torch\._utils\._rebuild_tensor(_v2)?", kind):
        (key, start), offset, shape, strides = node.arguments[:4]
        whole, size = storages[key], storages[key].itemsize
        layout = whole.view("u1"), size * (start + offset), [size * n for n in strides]
        yield name[:-1], np.ndarray(shape, whole.dtype, *layout)  # It checks the bounds.
    elif kind.startswith("torch._utils._rebuild_parameter"):
        yield from _leaves(node.arguments[0], storages, name)
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from _leaves(child, storages, f"{name}{key}.")
        yield from _leaves(node.state, storages, name) if isinstance(node, _Record) else ()
    elif node is not None:
        yield name[:-1], node
