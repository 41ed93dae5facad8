"""Convolution, with its gradients or with what follows it.

Maps may hold a group of images side by side at each pixel. oneDNN sees that as a third axis of
space, along which the kernel has a size of 1.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from instdisc_jax.models.onednn.library import (
    BIAS,
    DIFF_DST,
    DIFF_SRC,
    DIFF_WEIGHTS,
    DST,
    INFERENCE,
    RELU,
    SRC,
    TRAINING,
    WEIGHTS,
    Chosen,
    Layout,
    Primitive,
    layout,
    opaque,
    packed,
    run,
)

Maps = Float[Array, "n H W *group C"]
Kernel = Float[Array, "k k C K"]

_DIRECT = 1


class _Problem(NamedTuple):
    y: jax.ShapeDtypeStruct
    src: Layout
    dst: Layout
    kernel: Layout  # As we hold it.
    weights: Layout  # For the primitive to choose.
    window: tuple[tuple[int, ...], ...]  # Strides, dilations, and the padding at each end.

    @classmethod
    def of(cls, x: Maps, kernel: Kernel, stride: int, padding: int) -> "_Problem":
        sides = ((side + 2 * padding - len(kernel)) // stride + 1 for side in x.shape[1:3])
        y = jax.ShapeDtypeStruct((len(x), *sides, *x.shape[3:-1], kernel.shape[3]), x.dtype)
        src, dst = (layout(maps, 0, x.ndim - 1, *range(1, x.ndim - 1)) for maps in (x, y))
        dtype, shape, strides = layout(kernel, 3, 2, 0, 1)
        shape, strides = (*shape, 1)[: x.ndim], (*strides, 1)[: x.ndim]
        window = (stride, stride, 1), (0, 0, 0), (padding, padding, 0), (padding, padding, 0)
        return cls(y, src, dst, Layout(dtype, shape, strides), Layout(src.dtype, shape), window)

    def forward(self, purpose: int = TRAINING, bias: Layout | None = None) -> Primitive:
        arguments = purpose, _DIRECT, self.src, self.weights, bias, self.dst, *self.window
        return Primitive("convolution_forward", arguments)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """Convolves in the type of `x`. The kernel and its gradient are float32."""
    p = _Problem.of(x, kernel, stride, padding)
    weights = packed(kernel, p.kernel, p.forward(), x.dtype)
    return run(p.forward(), {SRC: x, WEIGHTS: weights}, {DST: p.y})[0]


def _gradient_for_maps(x: Maps, kernel: Kernel, dy: Maps, stride: int, padding: int) -> Maps:
    p = _Problem.of(x, kernel, stride, padding)
    arguments = _DIRECT, p.src, p.weights, p.dst, *p.window, p.forward()
    primitive = Primitive("convolution_backward_data", arguments)
    weights = packed(kernel, p.kernel, primitive, x.dtype)
    return run(primitive, {DIFF_DST: dy, WEIGHTS: weights}, {DIFF_SRC: x})[0]


def _gradient_for_kernel(x: Maps, kernel: Kernel, dy: Maps, stride: int, padding: int) -> Kernel:
    # In bfloat16, oneDNN 3.2 gives wrong sums if it pads maps that are smaller than the kernel.
    if min(x.shape[1:3]) < len(kernel):
        margins = [(padding, padding) if axis in (1, 2) else (0, 0) for axis in range(x.ndim)]
        x, padding = jnp.pad(x, margins), 0
    p = _Problem.of(x, kernel, stride, padding)
    wide = p.weights._replace(dtype="float32")
    arguments = _DIRECT, p.src, wide, None, p.dst, *p.window, p.forward()
    primitive = Primitive("convolution_backward_weights", arguments)
    wanted = {DIFF_WEIGHTS: opaque(primitive, DIFF_WEIGHTS)}
    (found,) = run(primitive, {SRC: x, DIFF_DST: dy}, wanted)
    unpack = Primitive("reorder", (Chosen(primitive, DIFF_WEIGHTS), p.kernel))
    return run(unpack, {SRC: found}, {DST: kernel})[0]


def _backward(
    stride: int, padding: int, saved: tuple[Maps, Kernel], dy: Maps
) -> tuple[Maps, Kernel]:
    arguments = *saved, dy, stride, padding
    return _gradient_for_maps(*arguments), _gradient_for_kernel(*arguments)


convolve.defvjp(lambda x, kernel, *rest: (convolve(x, kernel, *rest), (x, kernel)), _backward)


def convolve_and_finish(
    x: Maps,
    kernel: Kernel,
    bias: Float[Array, " K"],
    shortcut: Maps | None,
    stride: int,
    padding: int,
    relu: bool,
) -> Maps:
    """Convolves, adds the bias and any shortcut, and applies any ReLU, all in one pass."""
    p = _Problem.of(x, kernel, stride, padding)
    primitive = p.forward(INFERENCE, layout(bias))
    primitive = primitive._replace(adds=shortcut is not None, activation=RELU if relu else 0)
    inputs = {SRC: x, WEIGHTS: packed(kernel, p.kernel, primitive, x.dtype), BIAS: bias}
    return run(primitive, inputs | ({} if shortcut is None else {DST: shortcut}), {DST: p.y})[0]
