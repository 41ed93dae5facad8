"""The name under which a run records an object from Python, which it cannot store."""

import dis
import functools
import sys
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from instdisc_jax.settings.keys import GIVEN

_PLAIN = str, bytes, int, float, type(None)
_VALUES = *_PLAIN, tuple, np.ndarray, jax.Array


def name_of(given: Any) -> str:
    """Returns package.module:name if that imports it, and else python:NAME#CHECKSUM.

    The checksum tells a changed part from the one that a run began with. It covers the code, and
    the numbers and arrays that it closes over, but not other modules' functions that it calls.
    """
    module, name = getattr(given, "__module__", ""), getattr(given, "__name__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is given:
        return f"{module}:{name}"
    checksum = 0
    for content in _contents(given, {}):
        checksum = zlib.crc32(content, checksum)
    return f"{GIVEN}{name or type(given).__name__}#{checksum:08x}"


def _contents(x: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Yields the bytes of the plain values and arrays in `x`."""
    if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    if isinstance(x, _PLAIN):
        yield repr(x).encode()
    elif isinstance(x, np.ndarray | np.generic | jax.Array) and x.dtype != object:
        yield np.ravel(np.asarray(x)).view(np.uint8).data
    elif id(x) not in seen:
        seen[id(x)] = x  # Kept alive, so that its id is not used again.
        for inner in _within(x):
            yield from _contents(inner, seen)


def _within(x: Any) -> list[Any]:
    match x:
        case tuple() | list():
            return list(x)
        case Mapping():
            return list(x.items())
        case functools.partial():
            return [x.func, x.args, x.keywords]
        case types.CodeType():
            return [x.co_code, x.co_consts, x.co_names]
        case types.FunctionType():
            named = [x.__globals__.get(name) for name in _global_names(x.__code__)]
            own = [y for y in named if isinstance(y, _VALUES) or _module(y) == x.__module__]
            cells = [cell.cell_contents for cell in x.__closure__ or () if _is_filled(cell)]
            return [x.__code__, x.__defaults__, x.__kwdefaults__, cells, own]
        case type():
            return [y for y in vars(x).values() if isinstance(y, types.FunctionType)]
        case nnx.Module():
            return [type(x), jax.tree.leaves(nnx.state(x))]
    if hasattr(x, "__wrapped__"):  # As under jit.
        return [x.__wrapped__]
    return [type(x), getattr(x, "__dict__", None)] if callable(x) else []


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


def _module(x: Any) -> str | None:
    return getattr(x, "__module__", None) if callable(x) else None


def _global_names(code: types.CodeType) -> list[str]:
    loaded = [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
    inner = [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return loaded + [name for x in inner for name in _global_names(x)]
