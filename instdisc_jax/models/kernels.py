"""The heavy operations of the built-in layers, in the form that suits each processor.

Layers call these and never ask where they run.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from instdisc_jax.method import activations
from instdisc_jax.models import convolution, operations
from instdisc_jax.models.convolution import Maps
from instdisc_jax.models.onednn import batch_norm, convolutions, library, pooling, products
from instdisc_jax.models.operations import Heads, Rows, with_gradient_of


class Kernels(NamedTuple):
    dtype: Any  # Of the activations.
    dense: Callable[..., Rows]  # Takes rows, a kernel, any bias, and `gelu`.
    convolve: Callable[[Maps, convolution.Kernel, int, int], Maps]  # With a stride and a padding.
    max_pool: Callable[[Maps, int, int], Maps]  # With a size and a padding, at stride 2.
    attention: Callable[[Heads, Heads, Heads], Heads]
    # What XLA's operations do unless a library does it better:
    normalize: Callable[..., batch_norm.Normalized] | None = None  # BatchNorm in training.
    convolve_and_finish: Callable[..., Maps] | None = None  # With a frozen BatchNorm folded in.
    pointwise_only: bool = False  # Whether that is only for 1 × 1 kernels at stride 1.
    group: int = 1  # The most images that lie side by side in small maps; see `layers.grouped`.
    streams: int = 1  # Parts of a batch that a Vision Transformer embeds at once, to fill cores.


def _bfloat16_dense(x: Rows, kernel: Array, bias: Array | None, gelu: bool) -> Rows:
    def plain(x: Rows, kernel: Array, bias: Array | None) -> Rows:
        y = products.bfloat16_product(x.astype(jnp.float32), kernel)
        y = y if bias is None else y + bias
        return operations.exact_gelu(y).astype(x.dtype) if gelu else y

    return with_gradient_of(plain, functools.partial(products.dense, gelu=gelu))(x, kernel, bias)


_XLA = Kernels(
    jnp.float32,
    operations.dense,
    convolution.by_xla,
    activations.max_pool,
    jax.nn.dot_product_attention,
)
# For any CPU.
_CPU = _XLA._replace(
    convolve=convolution.convolve,
    max_pool=operations.sliced_max_pool,
    attention=functools.partial(operations.attention_by_products, jnp.matmul),
    streams=4,
)
# In float32 it gains only on a frozen ResNet's 1 × 1 convolutions, and nothing in training: its
# gradient for them is slower than XLA's, and its BatchNorm keeps XLA from fusing the passes nearby.
_ONEDNN = _CPU._replace(convolve_and_finish=convolutions.convolve_and_finish, pointwise_only=True)
# In bfloat16, a multiplication costs less than moving the data that would save it.
_ONEDNN_BFLOAT16 = Kernels(
    dtype=jnp.bfloat16,
    dense=_bfloat16_dense,
    convolve=convolutions.convolve,
    max_pool=pooling.max_pool,
    attention=with_gradient_of(
        functools.partial(operations.attention_by_products, products.bfloat16_product),
        products.attention,
    ),
    normalize=batch_norm.normalize,
    convolve_and_finish=convolutions.convolve_and_finish,
    group=32,
)
KERNELS = {
    "xla": _XLA,
    "xla_bfloat16": _XLA._replace(dtype=jnp.bfloat16),
    "export": _XLA._replace(attention=operations.attention_by_softmax),
    "cpu": _CPU,
    "onednn": _ONEDNN,
    "onednn_bfloat16": _ONEDNN_BFLOAT16,
}


def usable(name: str) -> str:
    """Returns that key of `KERNELS`, or "cpu" where oneDNN cannot be used."""
    if not name.startswith("onednn"):
        return name
    # Without this, programs run on the main thread, where Ctrl-C could break into `handler`.
    asynchronous = jax.config.values["jax_cpu_enable_async_dispatch"]
    return name if asynchronous and library.loads() else "cpu"
