"""The layers' operations other than convolution, in XLA's terms. Some have several forms."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from instdisc_jax.method.activations import relu_of_sum
from instdisc_jax.models.convolution import Maps

Heads = Float[Array, "b T heads 64"]
Rows = Float[Array, "n C"]
Product = Callable[[Array, Array], Array]


def with_gradient_of(plain: Callable[..., Array], quick: Callable[..., Array]) -> Any:
    """Returns `quick`, which has no gradient, but computed as `plain` where one is taken."""
    function = jax.custom_vjp(lambda *arrays: quick(*arrays))
    function.defvjp(lambda *arrays: jax.vjp(plain, *arrays), lambda backward, dy: backward(dy))
    return function


def finished(y: Maps, shortcut: Maps | None, relu: bool) -> Maps:
    """Applies ReLU if asked. A shortcut is added first, and is always followed by one."""
    if shortcut is not None:
        return relu_of_sum(y, shortcut)
    return nnx.relu(y) if relu else y


def exact_gelu(x: Rows) -> Rows:
    """Computes GELU by erf. JAX's uses erfc, which is slower on a CPU."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))


def dense(x: Rows, kernel: Array, bias: Array | None, gelu: bool) -> Rows:
    y = x @ kernel.astype(x.dtype)
    y = y if bias is None else y + bias.astype(x.dtype)
    return exact_gelu(y) if gelu else y


def sliced_max_pool(x: Maps, size: int, padding: int) -> Maps:
    """Pools by comparing slices. On a CPU, its gradient takes half as long as XLA's."""
    x = jnp.pad(x, ((0, 0), *((padding, padding),) * 2, (0, 0)), constant_values=-jnp.inf)
    for side in 2, 1:
        reach = x.shape[side] - size + 1
        taps = (jax.lax.slice_in_dim(x, n, n + reach, 2, side) for n in range(size))
        x = functools.reduce(lambda best, tap: jnp.where(tap > best, tap, best), taps)
    return x


def attention_by_products(matmul: Product, query: Heads, key: Heads, value: Heads) -> Heads:
    """Divides by the softmax's sum last, when there is less to divide."""
    query = query.swapaxes(1, 2) * query.shape[-1] ** -0.5
    scores = matmul(query, key.transpose(0, 2, 3, 1))
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return (matmul(weights, value.swapaxes(1, 2)) / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


def attention_by_softmax(query: Heads, key: Heads, value: Heads) -> Heads:
    """Has the textbook's form, which other runtimes recognise."""
    scores = (query.swapaxes(1, 2) * query.shape[-1] ** -0.5) @ key.transpose(0, 2, 3, 1)
    return (jax.nn.softmax(scores) @ value.swapaxes(1, 2)).swapaxes(1, 2)
