"""The matrix product for CPUs that have bfloat16 instructions."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Left = Float[Array, "*batch M K"]
Right = Float[Array, "*batch K N"]
Product = Callable[[Left, Right], Float[Array, "*batch M N"]]


@jax.custom_vjp
def bfloat16_product(a: Left, b: Right) -> Float[Array, "*batch M N"]:
    """Multiplies in bfloat16 and sums in float32. XLA is no quicker with a bfloat16 result."""
    # The barrier keeps a transpose out of the product, which would then take the float32 route.
    a, b = jax.lax.optimization_barrier((a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)))
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _backward(saved: tuple[Left, Right], dy: Float[Array, "*batch M N"]) -> tuple[Left, Right]:
    """Rounds `dy` too, which JAX's own gradient would multiply in float32."""
    a, b = saved
    return bfloat16_product(dy, b.mT), bfloat16_product(a.mT, dy)


bfloat16_product.defvjp(lambda a, b: (bfloat16_product(a, b), (a, b)), _backward)
