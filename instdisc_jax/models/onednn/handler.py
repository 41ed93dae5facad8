"""Makes a Python function a target of `jax.ffi.ffi_call` on a CPU, with no compiler.

JAX's own callbacks would do, but a program that has one is never kept in the compilation cache.
The structures are those of XLA's stable interface, `ffi/api/c_api.h`, as far as they are read here.
"""

import atexit
import contextlib
import ctypes
import functools
import queue
import threading
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax

Function = Callable[[list[int]], None]  # Takes the addresses of the inputs, then of the outputs.

_ASKS_FOR_METADATA, _INTERNAL_ERROR = 1, 13


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


_sized = functools.partial(_struct, size=c_size_t, extension=c_void_p)
_Version = _sized(major=c_int, minor=c_int)
_Metadata = _struct(size=c_size_t, version=_Version)
_Extension = _struct(size=c_size_t, kind=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Error = _sized(message=c_char_p, code=c_int)
_Api = _sized(version=_Version, own=c_void_p, new_error=ctypes.CFUNCTYPE(c_void_p, POINTER(_Error)))
_Buffer = _sized(dtype=c_int, data=c_void_p)
_Buffers = _sized(count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
_Call = _sized(api=POINTER(_Api), context=c_void_p, stage=c_int, inputs=_Buffers, outputs=_Buffers)
_Handler = ctypes.CFUNCTYPE(c_void_p, POINTER(_Call))

_handlers: list[Any] = []  # XLA holds only their addresses.
_requests: queue.SimpleQueue = queue.SimpleQueue()


def _serve() -> None:
    while True:
        function, addresses, reply = _requests.get()
        try:
            reply.put(function(addresses))
        except Exception as error:
            reply.put(error)


def _finish_programs() -> None:
    """A program that called into Python while Python shuts down would abort the process."""
    for array in jax.live_arrays():
        with contextlib.suppress(RuntimeError):  # Nobody is left to hear of a failure.
            array.block_until_ready()


@functools.cache
def _start() -> None:
    # OpenMP would start a team of threads for each of XLA's that called it, so only one calls.
    threading.Thread(target=_serve, name="oneDNN", daemon=True).start()
    atexit.register(_finish_programs)


def _handle(function: Function, pointer: Any) -> int | None:
    call = pointer.contents
    api = call.api.contents
    if call.extension:
        extension = _Extension.from_address(call.extension)
        if extension.kind == _ASKS_FOR_METADATA:
            extension.metadata.contents.version = api.version
            return None
    sides = call.inputs, call.outputs
    addresses = [x.contents.data for side in sides for x in side.items[: side.count]]
    reply: queue.SimpleQueue = queue.SimpleQueue()
    _requests.put((function, addresses, reply))
    if error := reply.get():
        message = str(error).encode()
        return api.new_error(_Error(ctypes.sizeof(_Error), None, message, _INTERNAL_ERROR))
    return None


def register(name: str, function: Function) -> None:
    """Registers a target. What `function` raises fails the program that called it."""
    _start()
    handler = _Handler(functools.partial(_handle, function))
    _handlers.append(handler)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
