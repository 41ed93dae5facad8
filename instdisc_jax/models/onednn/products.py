"""Matrix products: with their gradients, or with what follows them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from instdisc_jax.models.onednn.library import (
    BIAS,
    DST,
    GELU,
    INFERENCE,
    SRC,
    WEIGHTS,
    Primitive,
    layout,
    packed,
    run,
)

Left = Float[Array, "*batch M K"]
Right = Float[Array, "*batch K N"]
Result = Float[Array, "*batch M N"]
Heads = Float[Array, "b T heads 64"]

_SOFTMAX = 0x30000


def _multiply(a: Left, b: Right, turn_a: bool = False, turn_b: bool = False) -> Result:
    """Returns a b in float32. A factor that is to be transposed is read where it lies."""
    turned = *range(a.ndim - 2), a.ndim - 1, a.ndim - 2
    left, right = (layout(x, *(turned if turn else ())) for x, turn in ((a, turn_a), (b, turn_b)))
    y = jax.ShapeDtypeStruct((*left.shape[:-1], right.shape[-1]), jnp.float32)
    primitive = Primitive("matmul", (left, right, None, layout(y)))
    return run(primitive, {SRC: a, WEIGHTS: b}, {DST: y})[0]


@jax.custom_vjp
def bfloat16_product(a: Left, b: Right) -> Result:
    """Multiplies in bfloat16, and sums in float32."""
    return _product_forward(a, b)[0]


def _product_forward(a: Left, b: Right) -> tuple[Result, tuple[Left, Right]]:
    rounded = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return _multiply(*rounded), rounded


def _product_backward(saved: tuple[Left, Right], dy: Result) -> tuple[Left, Right]:
    (a, b), dy = saved, dy.astype(jnp.bfloat16)
    return _multiply(dy, b, turn_b=True), _multiply(a, dy, turn_a=True)


bfloat16_product.defvjp(_product_forward, _product_backward)


def dense(
    x: Float[Array, "n C"], kernel: Float[Array, "C K"], bias: Float[Array, " K"] | None, gelu: bool
) -> Float[Array, "n K"]:
    """Multiplies in the type of `x`. After a GELU the result has that type; else it is float32."""
    y = jax.ShapeDtypeStruct((len(x), kernel.shape[1]), x.dtype if gelu else jnp.float32)
    offset = {} if bias is None else {BIAS: bias[None]}
    weights = layout(x)._replace(shape=kernel.shape, strides=())
    arguments = layout(x), weights, layout(offset[BIAS]) if offset else None, layout(y)
    primitive = Primitive("matmul", arguments, activation=GELU if gelu else 0)
    inputs = {SRC: x, WEIGHTS: packed(kernel, layout(kernel), primitive, x.dtype)}
    return run(primitive, inputs | offset, {DST: y})[0]


def attention(query: Heads, key: Heads, value: Heads) -> Heads:
    """Multiplies in bfloat16, with float32 scores."""
    query = query * query.shape[-1] ** -0.5
    query, key, value = (x.swapaxes(1, 2).astype(jnp.bfloat16) for x in (query, key, value))
    scores = _multiply(query, key, turn_b=True)
    like = jax.ShapeDtypeStruct(scores.shape, jnp.bfloat16)
    softmax = Primitive("softmax_forward", (INFERENCE, _SOFTMAX, layout(scores), layout(like), 3))
    (weights,) = run(softmax, {SRC: scores}, {DST: like})
    return _multiply(weights, value).swapaxes(1, 2)
