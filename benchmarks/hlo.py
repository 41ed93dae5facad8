"""Counts the kernels of a program compiled for a GPU, and the bytes that they read and write.

The bytes are an estimate. Caches are ignored, and a kernel that gathers, scatters or slices is not
charged for a table that dwarfs its other arrays.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_NO_KERNEL = "parameter", "constant", "tuple", "get-tuple-element", "bitcast"
_COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.M | re.S)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\((.*)", re.M)
_FILE = re.compile(r'^(\d+) "(.*\.py)"$', re.M)
_PLACE = re.compile(r"^(\d+) \{file_name_id=(\d+) ", re.M)
_FRAME = re.compile(r"^(\d+) \{file_location_id=(\d+) parent_frame_id=(\d+)", re.M)


class Kernel(NamedTuple):
    source: str  # NVIDIA's library, or the innermost file of the package that made its result.
    launches: int  # More than one in a loop.
    traffic: float  # Bytes, over all launches.


def _size(shape: str) -> float:
    """Returns the bytes of an array, or of a tuple of arrays."""
    arrays = re.findall(r"\b(?:[a-z]+(\d+)|pred)\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) / 8 * math.prod(int(n) for n in sides.split(",") if n)
        for bits, sides in arrays
    )


def _sources(text: str) -> dict[str, str]:
    """Returns the innermost file of the package on each call stack that has one."""
    files, places = dict(_FILE.findall(text)), dict(_PLACE.findall(text))
    sources: dict[str, str] = {}
    for frame, place, parent in _FRAME.findall(text):  # A parent comes before its children.
        _, ours, path = files.get(places[place], "").rpartition("instdisc_jax/")
        sources[frame] = path if ours else sources.get(str(int(parent) - 1), "")
    return sources


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text, re.M)
    return found[1] if found else ""


def kernels(text: str) -> list[Kernel]:
    """Returns the kernels of a program, given as the text of its optimised HLO."""
    bodies, sources = dict(_COMPUTATION.findall(text)), _sources(text)

    def walk(computation: str, launches: int) -> Iterator[Kernel]:
        instructions = _INSTRUCTION.findall(bodies[computation])
        sizes = {name: _size(shape) for name, shape, _, _ in instructions}
        for name, _, operation, rest in instructions:
            if operation == "while":
                trips = int(_find(r'known_trip_count":\{"n":"(\d+)', rest) or 1)
                yield from walk(_find(r"body=%([\w.-]+)", rest), launches * trips)
            elif operation not in _NO_KERNEL:
                operands = set(re.findall(r"%([\w.-]+)", rest.split("), ")[0]))
                moved = [sizes[name], *(sizes.get(operand, 0) for operand in operands)]
                fused = bodies.get(_find(r"calls=%([\w.-]+)", rest), "")
                if re.search(r" (gather|scatter|dynamic-\S*slice)\(", fused):
                    others = [size for size in moved if size < max(moved)]
                    moved = others if max(moved) > 4 * sum(others) else moved
                library = _find(r'custom_call_target="__(cudnn|cublas)', rest)
                source = library or sources.get(_find(r"stack_frame_id=(\d+)", rest))
                yield Kernel(source or "(no source line)", launches, launches * sum(moved))

    return list(walk(_find(r"^ENTRY %(\S+)", text), 1))
