"""The heavy operations of the built-in layers, in the form that suits each processor.

Layers call these and never ask where they run.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from instdisc_jax.method import activations
from instdisc_jax.models import convolution
from instdisc_jax.models.convolution import Maps
from instdisc_jax.models.products import Product, bfloat16_product

Heads = Float[Array, "b T heads 64"]


class Kernels(NamedTuple):
    dtype: Any  # Of the activations.
    matmul: Product
    convolve: Callable[[Maps, convolution.Kernel, int, int], Maps]  # With a stride and a padding.
    max_pool: Callable[[Maps, int, int], Maps]  # With a size and a padding, at stride 2.
    attention: Callable[[Heads, Heads, Heads], Heads]


def _sliced_max_pool(x: Maps, size: int, padding: int) -> Maps:
    """Pools by comparing slices. On a CPU, its gradient takes half as long as XLA's."""
    x = jnp.pad(x, ((0, 0), *((padding, padding),) * 2, (0, 0)), constant_values=-jnp.inf)
    for side in 2, 1:
        reach = x.shape[side] - size + 1
        taps = (jax.lax.slice_in_dim(x, n, n + reach, 2, side) for n in range(size))
        x = functools.reduce(lambda best, tap: jnp.where(tap > best, tap, best), taps)
    return x


def _attention_by_products(matmul: Product, query: Heads, key: Heads, value: Heads) -> Heads:
    """Divides by the softmax's sum last, when there is less to divide."""
    query = query.swapaxes(1, 2) * query.shape[-1] ** -0.5
    scores = matmul(query, key.transpose(0, 2, 3, 1))
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return (matmul(weights, value.swapaxes(1, 2)) / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


def _attention_by_softmax(query: Heads, key: Heads, value: Heads) -> Heads:
    """Has the textbook's form, which other runtimes recognise."""
    scores = (query.swapaxes(1, 2) * query.shape[-1] ** -0.5) @ key.transpose(0, 2, 3, 1)
    return (jax.nn.softmax(scores) @ value.swapaxes(1, 2)).swapaxes(1, 2)


def _for_cpu(matmul: Product) -> Kernels:
    convolve, attention = (
        functools.partial(x, matmul) for x in (convolution.convolve, _attention_by_products)
    )
    return Kernels(jnp.float32, matmul, convolve, _sliced_max_pool, attention)


_XLA = jnp.matmul, convolution.by_xla, activations.max_pool, jax.nn.dot_product_attention
KERNELS = {
    "xla": Kernels(jnp.float32, *_XLA),
    "export": Kernels(jnp.float32, *_XLA)._replace(attention=_attention_by_softmax),
    "xla_bfloat16": Kernels(jnp.bfloat16, *_XLA),
    "cpu": _for_cpu(jnp.matmul),
    "cpu_bfloat16": _for_cpu(bfloat16_product),
}
