"""Which of an encoder's maps the classifier tries, and which the inspector looks at."""

import math

from instdisc_jax.gallery.encoder import Encoder

_MOST_NUMBERS = 9216  # Of a grid.
_MOST_PATCHES_A_SIDE = 28


def _at(encoder: Encoder, depth: float) -> list[tuple[str, int, int]]:
    """Returns the name, side and channels of the map at that share of the depth, if it has maps."""
    maps = list(getattr(encoder, "maps", {}).items())
    return [(name, min(x[:2]), x[2]) for name, x in maps[math.ceil(depth * len(maps)) - 1 :][:1]]


def grids(encoder: Encoder) -> list[str]:
    """Late layers know what a thing is. Earlier ones, on a grid, know its place and pose."""
    return list(
        dict.fromkeys(
            f"{name}/{max(min(wanted, side, math.isqrt(_MOST_NUMBERS // channels)), 1)}"
            for depth, wanted in ((1, 2), (0.75, 4), (0.5, 4))
            for name, side, channels in _at(encoder, depth)
        )
    )


def patches(encoder: Encoder) -> list[str]:
    """Middle layers keep the texture that late ones have learnt to ignore."""
    found = _at(encoder, 0.5) + _at(encoder, 0.75)
    return list(dict.fromkeys(f"{x[0]}/{min(x[1], _MOST_PATCHES_A_SIDE)}" for x in found))
