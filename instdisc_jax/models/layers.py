"""Layers with PyTorch's arithmetic, and the factory that gives a network's layers one style."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from instdisc_jax.method import axis, moments
from instdisc_jax.models.kernels import KERNELS
from instdisc_jax.models.operations import finished, with_gradient_of

BN_MOMENTUM = 0.9
BN_EPSILON = 1e-5

Maps = Float[Array, "b H W *group C"]  # See `grouped`.
Channels = Float[Array, " C"]

_SMALL_SIDE, _LEAST_GROUP = 64, 8


class BatchNorm(nnx.Module):
    """Unlike Flax's, keeps the unbiased variance, as PyTorch does. Statistics are float32."""

    def __init__(self, width: int, axis_name: axis.Name, kernels: str):
        self.scale = nnx.Param(np.ones(width, np.float32))
        self.bias = nnx.Param(np.zeros(width, np.float32))
        self.mean = nnx.BatchStat(np.zeros(width, np.float32))
        self.var = nnx.BatchStat(np.ones(width, np.float32))
        self.axis_name, self.use_running_average = axis_name, False  # `eval()` sets the latter.
        self.kernels = kernels

    def _track(self, mean: Channels, var: Channels, count: int) -> None:
        for running, new in (self.mean, mean), (self.var, var * count / max(count - 1, 1)):
            running.set_value(BN_MOMENTUM * running[...] + (1 - BN_MOMENTUM) * new)

    def gain_and_offset(self, mean: Channels, var: Channels) -> tuple[Channels, Channels]:
        """Returns the layer in a form whose gradient needs no centred copy of x."""
        gain = self.scale[...] * jax.lax.rsqrt(var + BN_EPSILON)
        return gain, self.bias[...] - mean * gain

    def __call__(self, x: Float[Array, "*batch C"], relu: bool = False) -> Float[Array, "*batch C"]:
        count, normalize = x.size // x.shape[-1], KERNELS[self.kernels].normalize
        if normalize and x.ndim > 2 and not (self.use_running_average or self.axis_name):
            y, mean, var = normalize(x, self.scale[...], self.bias[...], BN_EPSILON, relu)
            self._track(mean, var, count)
            return y
        wide = x.astype(jnp.float32)
        mean, var = self.mean[...], self.var[...]
        if not self.use_running_average:
            # Both moments come from one pass over the activations.
            mean, square = axis.mean(moments.moments(wide), self.axis_name)
            var = jnp.maximum(square - mean**2, 0)
            self._track(mean, var, count * axis.size(self.axis_name))
        y = moments.affine(wide, *self.gain_and_offset(mean, var)).astype(x.dtype)
        return nnx.relu(y) if relu else y


class Conv(nnx.Module):
    def __init__(self, kernel: np.ndarray, stride: int, padding: int, kernels: str):
        self.kernel, self.stride, self.padding = nnx.Param(kernel), stride, padding
        self.kernels = kernels

    def __call__(self, x: Maps, kernel: Array | None = None) -> Maps:
        kernels, kernel = KERNELS[self.kernels], self.kernel[...] if kernel is None else kernel
        return kernels.convolve(x.astype(kernels.dtype), kernel, self.stride, self.padding)


def conv_bn(
    conv: Conv, bn: BatchNorm, x: Maps, shortcut: Maps | None = None, relu: bool = True
) -> Maps:
    """Convolves, normalises, adds any shortcut and applies ReLU, in as few passes as can be."""
    kernels = KERNELS[conv.kernels]
    suits = not kernels.pointwise_only or (len(conv.kernel[...]), conv.stride) == (1, 1)
    if not (bn.use_running_average and kernels.convolve_and_finish and suits):
        return bn(conv(x), relu) if shortcut is None else finished(bn(conv(x)), shortcut, relu)

    def plain(x: Maps, kernel: Array, offset: Channels, shortcut: Maps | None) -> Maps:
        return finished((conv(x, kernel) + offset).astype(x.dtype), shortcut, relu)

    quick = functools.partial(
        kernels.convolve_and_finish, stride=conv.stride, padding=conv.padding, relu=relu
    )
    gain, offset = bn.gain_and_offset(bn.mean[...], bn.var[...])
    folded = conv.kernel[...] * gain
    return with_gradient_of(plain, quick)(x.astype(kernels.dtype), folded, offset, shortcut)


class Linear(nnx.Module):
    def __init__(self, kernel: np.ndarray, bias: np.ndarray | None, kernels: str):
        self.kernel, self.kernels = nnx.Param(kernel), kernels
        self.bias = None if bias is None else nnx.Param(bias)

    def __call__(self, x: Float[Array, "*batch C"], gelu: bool = False) -> Float[Array, "*batch K"]:
        kernels, bias = KERNELS[self.kernels], None if self.bias is None else self.bias[...]
        rows = x.reshape(-1, x.shape[-1]).astype(kernels.dtype)
        return kernels.dense(rows, self.kernel[...], bias, gelu).reshape(*x.shape[:-1], -1)


@dataclasses.dataclass
class Layers:
    """Makes layers. NumPy draws the first weights, which spares compiling an initialiser each."""

    rng: np.random.Generator | None  # With None, weights are zeros.
    he_init: bool
    kernels: str  # A key of `KERNELS`.
    batch_norm_axis: axis.Name
    channels: int = 3  # Of the images.

    def _uniform(self, inputs: int, *shape: int) -> np.ndarray:
        """Draws as PyTorch's default initialiser does."""
        if not self.rng:
            return np.zeros(shape, np.float32)
        return (2 * self.rng.random(shape, np.float32) - 1) * inputs**-0.5

    def normal(self, deviation: float, *shape: int) -> np.ndarray:
        if not self.rng:
            return np.zeros(shape, np.float32)
        return self.rng.standard_normal(shape, np.float32) * deviation

    def conv(
        self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int | None = None
    ) -> Conv:
        shape = size, size, inputs, outputs
        if self.he_init:
            kernel = self.normal(math.sqrt(2 / (size**2 * outputs)), *shape)
        else:
            kernel = self._uniform(inputs * size**2, *shape)
        # "SAME" would differ from PyTorch's padding at stride 2.
        return Conv(kernel, stride, size // 2 if padding is None else padding, self.kernels)

    def linear(self, inputs: int, outputs: int, bias: bool = True) -> Linear:
        kernel = self._uniform(inputs, inputs, outputs)
        return Linear(kernel, self._uniform(inputs, outputs) if bias else None, self.kernels)

    def norm(self, width: int) -> BatchNorm:
        return BatchNorm(width, self.batch_norm_axis, self.kernels)


class Unit(nnx.Module):
    """A convolution or dense layer, then BatchNorm and ReLU."""

    def __init__(self, layers: Layers, layer: Conv | Linear):
        self.layer, self.bn = layer, layers.norm(layer.kernel.get_value().shape[-1])

    def __call__(self, x: Float[Array, "*batch C"]) -> Float[Array, "*batch C2"]:
        if isinstance(self.layer, Conv):
            return conv_bn(self.layer, self.bn, x)
        return self.bn(self.layer(x), relu=True)


def grouped(x: Float[Array, "b H W C"], kernels: str) -> Float[Array, "b/g H W *g C"]:
    """Puts g small images side by side at each pixel, for kernels that take them so.

    oneDNN works along a row of pixels. In the short rows of a small map, a kernel's gradient runs
    at a fraction of the rate that it reaches along a row of images.
    """
    size = max(n for n in range(1, KERNELS[kernels].group + 1) if len(x) % n == 0)
    if size < _LEAST_GROUP or x.shape[1] > _SMALL_SIDE:
        return x
    return jnp.moveaxis(x.reshape(-1, size, *x.shape[1:]), 1, 3)


def ungrouped(x: Maps) -> Float[Array, "b H W C"]:
    return x if x.ndim == 4 else jax.lax.collapse(jnp.moveaxis(x, 3, 1), 0, 2)


def max_pool(x: Maps, size: int, padding: int, kernels: str) -> Maps:
    """Pools with stride 2. A map smaller than the window passes through."""
    if min(x.shape[1:3]) + 2 * padding < size:
        return x
    return KERNELS[kernels].max_pool(x, size, padding)


def _pooling_matrix(size: int, side: int) -> Float[np.ndarray, "side size"]:
    """Averages `size` pixels in `side` cells, those of PyTorch's adaptive pooling."""
    cell, pixel = np.arange(side)[:, None], np.arange(size)
    inside = (pixel >= cell * size // side) & (pixel < -(-(cell + 1) * size // side))
    return inside / inside.sum(1, keepdims=True)


def pool_to(x: Maps, side: int) -> Float[Array, "b side side C"]:
    if x.shape[1:3] == (side, side):
        return x
    weights = [jnp.asarray(_pooling_matrix(size, side), x.dtype) for size in x.shape[1:3]]
    return jnp.einsum("ih,jw,bhwc->bijc", *weights, x)
