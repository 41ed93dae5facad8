"""Joins many arrays into a few long vectors, for an exchange between devices.

Left to itself, XLA joins them too, but takes one kernel for each array to part them again.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

# A bundle is closed at so many numbers, so that it can travel while other gradients are computed.
_FULL = 2**23


def _grouped(leaves: list[Array]) -> list[list[int]]:
    """Returns the numbers of the leaves in each bundle.

    Neighbouring layers share one. Vectors, such as BatchNorm's, are kept apart from the matrices.
    """
    groups: dict[tuple[jnp.dtype, bool], list[list[int]]] = {}
    for number, x in enumerate(leaves):
        alike = groups.setdefault((x.dtype, x.ndim > 1), [[]])
        if sum(leaves[n].size for n in alike[-1]) >= _FULL:
            alike.append([])
        alike[-1].append(number)
    return [group for alike in groups.values() for group in alike]


def bundle(tree: PyTree) -> tuple[list[Array], Callable[[list[Array]], PyTree]]:
    """Returns the bundles, and the function that turns such bundles back into a tree."""
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
    groups = _grouped(leaves)
    joined = [ravel_pytree({n: leaves[n] for n in group}) for group in groups]

    def unbundle(bundles: list[Array]) -> PyTree:
        found: dict[int, Array] = {}
        for vector, (_, unravel) in zip(bundles, joined, strict=True):
            found |= unravel(vector)
        return jax.tree.unflatten(structure, [found[n] for n in range(len(leaves))])

    return [vector for vector, _ in joined], unbundle
