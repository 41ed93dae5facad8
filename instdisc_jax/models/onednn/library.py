"""oneDNN's C interface: describes a primitive, and runs it on JAX's arrays."""

import ctypes
import functools
import hashlib
import importlib.metadata
import os
from collections.abc import Mapping
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from instdisc_jax.models.onednn import handler

# Constants of dnnl_types.h: the roles of a primitive's arrays,
SRC, DST, WEIGHTS, BIAS, WORKSPACE, _SCRATCHPAD = 1, 17, 33, 41, 64, 80
DIFF_SRC, DIFF_DST, DIFF_WEIGHTS = 129, 145, 161
# its purpose, what may follow it,
TRAINING, INFERENCE, BACKWARD = 64, 96, 128
RELU, GELU = 32, 49
# and the rest.
_TYPES = {"bfloat16": 2, "float32": 3}
_CPU = _IN_ORDER = _ANY_FORMAT = _USER_SCRATCHPAD = 1
_LAYOUT_OF_ROLE, _MOST_AXES, _AVX512 = 255, 12, 0x27

_PACKAGE, _FILE = "onednn-cpu-gomp", "libdnnl.so.3"

Shaped = Array | jax.ShapeDtypeStruct


class Layout(NamedTuple):
    """How an array lies in memory. Without strides, the primitive chooses."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()


class Primitive(NamedTuple):
    kind: str
    arguments: tuple[Any, ...]  # Of `dnnl_KIND_primitive_desc_create`, but engine and attributes.
    adds: bool = False  # Whether it adds its result to what its output holds,
    activation: int = 0  # and what it applies then.


class Chosen(NamedTuple):
    """The layout that a primitive chose for one of its arrays."""

    primitive: Primitive
    role: int


class _Argument(ctypes.Structure):
    _fields_ = [("role", c_int), ("memory", c_void_p)]


@functools.cache
def _library() -> ctypes.PyDLL:
    """Loads oneDNN. Only running a primitive takes long enough to give up Python's lock for."""
    files = importlib.metadata.files(_PACKAGE) or ()
    path = next(str(file.locate()) for file in files if file.name == _FILE)
    # OpenMP reads this once. By default its idle threads would spin while XLA's have work.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    library = ctypes.PyDLL(path)
    library.dnnl_primitive_execute = ctypes.CDLL(path).dnnl_primitive_execute  # type: ignore[attr-defined]
    library.dnnl_primitive_desc_query_md.restype = c_void_p
    library.dnnl_memory_desc_get_size.restype = c_size_t
    return library


def loads() -> bool:
    """Returns whether oneDNN is here. It is built for Linux on x86, and needs GCC's libgomp."""
    try:
        _library()
    except (importlib.metadata.PackageNotFoundError, OSError):
        return False
    return True


def _held_as(dtype: Any) -> str:
    """Returns the type in which oneDNN gets an array. Without AVX-512 it has no bfloat16."""
    native = _library().dnnl_get_effective_cpu_isa() & _AVX512 == _AVX512
    return np.dtype(dtype).name if native else "float32"


def layout(x: Shaped, *axes: int) -> Layout:
    """Returns the layout of a row-major array, as seen with its axes in the given order."""
    strides = np.cumprod((1, *x.shape[:0:-1]))[::-1].tolist()
    order = axes or range(x.ndim)
    shape = tuple(x.shape[n] for n in order)
    return Layout(_held_as(x.dtype), shape, tuple(strides[n] for n in order))


def _do(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"dnnl_{name}")(*arguments):
        raise RuntimeError(f"oneDNN's {name} failed with status {status}.")


def _new(name: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    _do(name, byref(made), *arguments)
    return made


@functools.cache
def _engine() -> c_void_p:
    return _new("engine_create", _CPU, c_size_t(0))


def _to_c(x: Any) -> Any:
    match x:
        case Layout(dtype, shape, ()):
            facts = len(shape), _to_c(shape), _TYPES[dtype], _ANY_FORMAT
            return _new("memory_desc_create_with_tag", *facts)
        case Layout(dtype, shape, strides):
            facts = len(shape), _to_c(shape), _TYPES[dtype], _to_c(strides)
            return _new("memory_desc_create_with_strides", *facts)
        case Chosen(primitive, role):
            query = _library().dnnl_primitive_desc_query_md
            return c_void_p(query(_described(primitive), _LAYOUT_OF_ROLE, role))
        case Primitive():
            return _described(x)
        case tuple():
            return (c_int64 * _MOST_AXES)(*x)
        case float():
            return c_float(x)
    return x


@functools.cache
def _described(primitive: Primitive) -> c_void_p:
    attributes, after = _new("primitive_attr_create"), _new("post_ops_create")
    # XLA lends the working memory, and reuses it.
    _do("primitive_attr_set_scratchpad_mode", attributes, _USER_SCRATCHPAD)
    if primitive.adds:
        _do("post_ops_append_sum", after, c_float(1), 0, 0)
    if primitive.activation:
        _do("post_ops_append_eltwise", after, primitive.activation, c_float(0), c_float(0))
    _do("primitive_attr_set_post_ops", attributes, after)
    given = [_to_c(x) for x in primitive.arguments]
    if primitive.kind == "reorder":  # It takes an engine after each of its two layouts.
        given = [given[0], _engine(), given[1], _engine()]
    else:
        given = [_engine(), *given]
    return _new(f"{primitive.kind}_primitive_desc_create", *given, attributes)


def opaque(primitive: Primitive, role: int) -> jax.ShapeDtypeStruct:
    """Returns the shape of the bytes that hold an array in a layout of the primitive's choice."""
    size = _library().dnnl_memory_desc_get_size(_to_c(Chosen(primitive, role)))
    return jax.ShapeDtypeStruct((max(size, 1),), np.uint8)


@functools.cache
def _target(primitive: Primitive, roles: tuple[int, ...]) -> str:
    """Registers the primitive with XLA, under a name that is the same in every process."""
    made = _new("primitive_create", _described(primitive))
    stream = _new("stream_create", _engine(), _IN_ORDER)
    # An output that is added to is an input too, at the same address.
    memories = {
        role: _new("memory_create", _to_c(Chosen(primitive, role)), _engine(), None)
        for role in roles
    }
    arguments = (_Argument * len(memories))(*(_Argument(*x) for x in memories.items()))

    def execute(addresses: list[int]) -> None:
        for role, address in zip(roles, addresses, strict=True):
            _do("memory_set_data_handle", memories[role], c_void_p(address))
        _do("primitive_execute", made, stream, len(arguments), arguments)

    digest = hashlib.sha256(repr((primitive, roles)).encode()).hexdigest()[:16]
    name = f"onednn_{primitive.kind}_{digest}"
    handler.register(name, execute)
    return name


def _converted(x: Array, dtype: Any) -> Array:
    """Changes an array's type. Without the barrier, XLA may skip a rounding that is undone."""
    return x if x.dtype == dtype else jax.lax.optimization_barrier(x.astype(dtype))


def run(
    primitive: Primitive, inputs: dict[int, Array], outputs: Mapping[int, Shaped]
) -> list[Array]:
    """Returns arrays shaped as `outputs`. Both dicts are by role."""

    def held(x: Shaped) -> Any:
        return _held_as(x.dtype) if x.dtype == jnp.bfloat16 else x.dtype

    every = {**outputs, _SCRATCHPAD: opaque(primitive, _SCRATCHPAD)}
    call = jax.ffi.ffi_call(
        _target(primitive, (*inputs, *every)),
        [jax.ShapeDtypeStruct(x.shape, held(x)) for x in every.values()],
        input_output_aliases={list(inputs).index(DST): 0} if primitive.adds else {},
        vmap_method="sequential",
    )
    *results, _ = call(*(_converted(x, held(x)) for x in inputs.values()))
    return [_converted(x, like.dtype) for x, like in zip(results, outputs.values(), strict=True)]


def packed(weights: Array, given: Layout, primitive: Primitive, dtype: Any) -> UInt8[Array, " n"]:
    """Returns float32 weights in the layout that the primitive chose, and rounded to `dtype`."""
    if _held_as(dtype) != np.dtype(dtype).name:
        weights = _converted(weights, dtype)
    reorder = Primitive("reorder", (given, Chosen(primitive, WEIGHTS)))
    return run(reorder, {SRC: weights}, {DST: opaque(primitive, WEIGHTS)})[0]
