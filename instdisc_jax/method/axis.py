"""Collectives over a named axis of devices. With no name there is one device."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

Name = str | None


def size(name: Name) -> int:
    return lax.axis_size(name) if name else 1


def device_number(name: Name) -> Int[Array, ""]:
    return lax.axis_index(name) if name else jnp.int32(0)


def total(tree: PyTree, name: Name) -> PyTree:
    return lax.psum(tree, name) if name else tree


def mean(tree: PyTree, name: Name) -> PyTree:
    """Averages over devices. Whole numbers, such as counters, are taken to be the same on all."""
    return jax.tree.map(
        lambda x: lax.pmean(x, name) if name and jnp.issubdtype(x, jnp.floating) else x, tree
    )


def gather(x: Array, name: Name, axis: int = 0) -> Array:
    """Joins every device's `x` along `axis`: b becomes B."""
    return lax.all_gather(x, name, axis=axis % x.ndim, tiled=True) if name else x


def sum_and_scatter(x: Array, name: Name, axis: int = 0) -> Array:
    """Sums `x` over devices and keeps this device's part of `axis`: B becomes b."""
    return lax.psum_scatter(x, name, scatter_dimension=axis % x.ndim, tiled=True) if name else x
