"""Layers with PyTorch's arithmetic, and the factory that gives a network's layers one style."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from instdisc_jax.method import axis
from instdisc_jax.models.convolution import convolve

BN_MOMENTUM = 0.9
BN_EPSILON = 1e-5

Maps = Float[Array, "b H W C"]


class BatchNorm(nnx.Module):
    """Unlike Flax's, keeps the unbiased variance, as PyTorch does. Statistics are float32."""

    def __init__(self, width: int, axis_name: axis.Name):
        self.scale = nnx.Param(np.ones(width, np.float32))
        self.bias = nnx.Param(np.zeros(width, np.float32))
        self.mean = nnx.BatchStat(np.zeros(width, np.float32))
        self.var = nnx.BatchStat(np.ones(width, np.float32))
        self.axis_name, self.use_running_average = axis_name, False  # `eval()` sets the latter.

    def __call__(self, x: Float[Array, "*batch C"]) -> Float[Array, "*batch C"]:
        wide = x.astype(jnp.float32)
        mean, var = self.mean[...], self.var[...]
        if not self.use_running_average:
            # Both moments come from one pass over the activations.
            axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
            mean, square = wide.mean(axes), jnp.square(wide).mean(axes)
            mean, square = axis.mean((mean, square), self.axis_name)
            count *= axis.size(self.axis_name)
            var = jnp.maximum(square - mean**2, 0)
            for running, new in (self.mean, mean), (self.var, var * count / max(count - 1, 1)):
                running.set_value(BN_MOMENTUM * running[...] + (1 - BN_MOMENTUM) * new)
        gain = self.scale[...] * jax.lax.rsqrt(var + BN_EPSILON)
        # In this form the gradient needs no centred copy of x.
        return (wide * gain + (self.bias[...] - mean * gain)).astype(x.dtype)


def _by_products(x: Maps, kernel: Array, strides: Any, padding: Any, **_: Any) -> Maps:
    return convolve(x, kernel, strides[0], padding[0][0])


@dataclasses.dataclass
class Layers:
    """Makes layers. NumPy draws the first weights, which spares compiling an initialiser each."""

    rng: np.random.Generator
    he_init: bool
    dtype: Any
    batch_norm_axis: axis.Name
    on_cpu: bool

    def _uniform(self, inputs: int) -> Any:
        """PyTorch's default initialiser."""
        bound = inputs**-0.5
        return lambda _, shape, dtype: (2 * self.rng.random(shape, dtype) - 1) * bound

    def _he_fan_out(self, _: Array, shape: tuple[int, ...], dtype: Any) -> Any:
        fan_out = shape[0] * shape[1] * shape[3]
        return self.rng.standard_normal(shape, dtype) * math.sqrt(2 / fan_out)

    def conv(
        self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int | None = None
    ) -> nnx.Conv:
        return nnx.Conv(
            inputs,
            outputs,
            (size, size),
            stride,
            padding=size // 2 if padding is None else padding,  # "SAME" differs at stride 2.
            use_bias=False,
            dtype=self.dtype,
            kernel_init=self._he_fan_out if self.he_init else self._uniform(inputs * size**2),
            rngs=nnx.Rngs(0),
            conv_general_dilated=_by_products if self.on_cpu else jax.lax.conv_general_dilated,
        )

    def linear(self, inputs: int, outputs: int, bias: bool = True) -> nnx.Linear:
        return nnx.Linear(
            inputs,
            outputs,
            use_bias=bias,
            dtype=self.dtype,
            kernel_init=self._uniform(inputs),
            bias_init=self._uniform(inputs),
            rngs=nnx.Rngs(0),
        )

    def norm(self, width: int) -> BatchNorm:
        return BatchNorm(width, self.batch_norm_axis)


class Unit(nnx.Module):
    """A convolution or dense layer, then BatchNorm and ReLU."""

    def __init__(self, layers: Layers, layer: nnx.Conv | nnx.Linear):
        self.layer, self.bn = layer, layers.norm(layer.out_features)

    def __call__(self, x: Float[Array, "*batch C"]) -> Float[Array, "*batch C2"]:
        return nnx.relu(self.bn(self.layer(x)))


def max_pool(x: Maps, size: int, padding: int, on_cpu: bool) -> Maps:
    """Pools with stride 2. A map smaller than the window passes through."""
    if x.shape[1] + 2 * padding < size:
        return x
    if not on_cpu:
        return nnx.max_pool(x, (size, size), (2, 2), ((padding, padding),) * 2)
    # On a CPU the gradient of that takes twice as long as the gradient of this.
    x = jnp.pad(x, ((0, 0), *((padding, padding),) * 2, (0, 0)), constant_values=-jnp.inf)
    for side in 2, 1:
        reach = x.shape[side] - size + 1
        taps = (jax.lax.slice_in_dim(x, n, n + reach, 2, side) for n in range(size))
        x = functools.reduce(lambda best, tap: jnp.where(tap > best, tap, best), taps)
    return x


def _pooling_matrix(size: int, side: int) -> Float[np.ndarray, "side size"]:
    """Averages `size` pixels in `side` cells, those of PyTorch's adaptive pooling."""
    cell, pixel = np.arange(side)[:, None], np.arange(size)
    inside = (pixel >= cell * size // side) & (pixel < -(-(cell + 1) * size // side))
    return inside / inside.sum(1, keepdims=True)


def pool_to(x: Maps, side: int) -> Float[Array, "b side side C"]:
    if x.shape[1] == side:
        return x
    weights = jnp.asarray(_pooling_matrix(x.shape[1], side), x.dtype)
    return jnp.einsum("ih,jw,bhwc->bijc", weights, weights, x)
