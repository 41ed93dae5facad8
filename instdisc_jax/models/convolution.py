"""Convolution for a CPU.

There, XLA's gradient for the weights runs at a fraction of its matrix product's rate, and a map
smaller than the kernel takes a hundred times too long. So each pass is written here as products:
by Winograd's algorithm where it applies, and else of the kernel with the input's patches or, on
the smallest maps, with the whole input.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Maps = Float[Array, "b H W C"]
Kernel = Float[Array, "k k C K"]
Matrix = Float[np.ndarray, "rows columns"]

_CHUNK_BYTES = 2**20  # Of patches at a time, so that they stay in the cache.
_FEW_CHANNELS = 16  # Below this, copying patches or tiles costs more than their product.
# Where Winograd evaluates its polynomials, by the side of a tile. Reciprocal pairs near 1 keep the
# rounding error a few times smaller than the usual 0, ±1, ±2.
_POINTS = {2: (0, 1, -1), 3: (0, 1, -1, 1 / 2), 4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)}


def convolve(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """Returns `lax.conv` with the same stride and zero padding on both axes."""
    if x.shape[1:3] == (1, 1) and len(kernel) == 2 * padding + 1:  # The rest meets only padding.
        kernel, padding = kernel[padding : padding + 1, padding : padding + 1], 0
    if (len(kernel), stride, padding) == (3, 1, 1) and x.shape[1:3] == (2, 2):
        return _as_dense_layer(x, kernel)
    if (len(kernel), stride, padding) == (3, 1, 1) and x.shape[3] >= _FEW_CHANNELS:
        return _winograd(x, kernel)
    return _by_patches(x, kernel, stride, padding)


def by_xla(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    layouts, kernel = ("NHWC", "HWIO", "NHWC"), kernel.astype(x.dtype)
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layouts
    )


def _as_dense_layer(x: Float[Array, "b 2 2 C"], kernel: Kernel) -> Maps:
    """Joins every pixel to every pixel: as few multiplications as Winograd's, and no transforms."""
    taps = [kernel[1 - row : 3 - row, 1 - column : 3 - column] for row, column in np.ndindex(2, 2)]
    matrix = jnp.stack(taps, 3).reshape(4 * x.shape[3], -1)
    return (x.reshape(len(x), -1) @ matrix).reshape(len(x), 2, 2, -1)


def _in_chunks(
    function: Callable[..., Any], floats: int, weights: Array, *batches: Maps
) -> tuple[Maps, Any]:
    """Calls `function` on chunks of the batch. Joins the maps that it gives, and sums the rest.

    It works on so many `floats` for each image, and reads all the `weights` for each chunk.
    """
    count = len(batches[0])
    most = max(max(_CHUNK_BYTES // 4, 2 * weights.size) // floats, 1)
    if count <= most:
        return function(*batches)
    # A size that divides the batch leaves no rest to compile.
    size = next((n for n in range(most, most // 2, -1) if count % n == 0), most)

    def step(number: Any, done: tuple[Maps, Any], length: int = size) -> tuple[Maps, Any]:
        part = function(*(lax.dynamic_slice_in_dim(x, number * size, length) for x in batches))
        maps = lax.dynamic_update_slice_in_dim(done[0], part[0], number * size, 0)
        return maps, jax.tree.map(jnp.add, done[1], part[1])

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *batches))
    done = lax.fori_loop(0, count // size, step, zeros)
    return step(count // size, done, count % size) if count % size else done


def _outer_sum(a: Float[Array, "*P n A"], b: Float[Array, "*P n B"]) -> Float[Array, "*P A B"]:
    """Returns aᵀ b. XLA transposes the first factor, so that is made the narrower."""
    return (b.mT @ a).mT if a.shape[-1] > b.shape[-1] else a.mT @ b


# By patches.


def _patches(x: Maps, size: int, stride: int, padding: int) -> Float[Array, "pixels k*k*C"]:
    """Returns each output pixel's patch. Going axis by axis compiles 2 k copies, not k²."""
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    for axis in 2, 1:
        reach = x.shape[axis] - size + 1
        taps = [lax.slice_in_dim(x, n, n + reach, stride, axis) for n in range(size)]
        x = jnp.concatenate(taps, axis=-1)
    return x.reshape(-1, x.shape[-1])


def _add_patches(x: Maps, like: Maps, size: int, stride: int, padding: int) -> Maps:
    """Transposes `_patches`. JAX's transpose pads between pixels, which a CPU does slowly; so the
    taps that land on each phase of the stride are summed, and the phases interleaved.
    """
    for axis in 1, 2:
        spare = -(-(like.shape[axis] + 2 * padding) // stride) - x.shape[axis]
        placed = [
            jnp.pad(
                tap, [(n // stride, spare - n // stride) if a == axis else (0, 0) for a in range(4)]
            )
            for n, tap in enumerate(jnp.split(x, size, axis=-1))
        ]
        phases = [sum(placed[n::stride], jnp.zeros_like(placed[0])) for n in range(stride)]
        x = lax.collapse(jnp.stack(phases, axis + 1), axis, axis + 2)
        x = lax.slice_in_dim(x, padding, padding + like.shape[axis], axis=axis)
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _by_patches(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    size, outputs = len(kernel), kernel.shape[3]
    if 1 < size <= min(x.shape[1:3]):  # Here XLA's own is as quick.
        return by_xla(x, kernel, stride, padding)
    sides = ((side + 2 * padding - size) // stride + 1 for side in x.shape[1:3])
    y = _patches(x, size, stride, padding) @ kernel.reshape(-1, outputs)
    return y.reshape(len(x), *sides, outputs)


def _by_patches_backward(
    stride: int, padding: int, saved: tuple[Maps, Kernel], dy: Maps
) -> tuple[Maps, Kernel]:
    x, kernel = saved
    matrix = kernel.reshape(-1, kernel.shape[3])

    def backward(x: Maps, dy: Maps) -> tuple[Maps, Float[Array, "k*k*C K"]]:
        rows, window = dy.reshape(-1, dy.shape[3]), (len(kernel), stride, padding)
        dx = _add_patches((rows @ matrix.T).reshape(*dy.shape[:3], -1), x, *window)
        return dx, _outer_sum(_patches(x, *window), rows)

    # The patches of a 1 × 1 kernel are the input itself, and need no chunks.
    floats = dy.shape[1] * dy.shape[2] * len(matrix) if len(kernel) > 1 else 1
    dx, dw = _in_chunks(backward, floats, kernel, x, dy)
    return dx, dw.reshape(kernel.shape)


_by_patches.defvjp(lambda x, w, *rest: (_by_patches(x, w, *rest), (x, w)), _by_patches_backward)


# By Winograd (Lavin and Gray, 2016). An m × m tile of the output is Aᵀ [(G w Gᵀ) ⊙ (Bᵀ d B)] A,
# where d is the n × n tile of the input, n = m + 2. Summed over channels, the ⊙ is n² matrix
# products, with up to four times fewer multiplications than the patches need.


def _tile_side(x: Maps) -> int:
    return min(_POINTS, key=lambda m: -(-x.shape[1] // m) * -(-x.shape[2] // m) * (m + 2) ** 2)


@functools.cache
def _transforms(m: int) -> tuple[Matrix, Matrix, Matrix]:
    """Returns A, G and Bᵀ, by Toom-Cook: evaluate at the points and infinity, and interpolate."""

    def evaluate(terms: int) -> Matrix:
        return np.r_[np.vander(_POINTS[m], terms, increasing=True), np.eye(terms)[-1:]]

    return evaluate(m), evaluate(3), np.linalg.inv(evaluate(m + 2)).T.round(12)


def _mix(matrix: Matrix, parts: Sequence[Array] | Array, axis: int = 0) -> Array:
    """Multiplies by a small, sparse matrix, spelt out so that XLA fuses and vectorises it."""
    parts = list(parts)
    terms = ([c * x for c, x in zip(row, parts, strict=True) if c] for row in matrix.tolist())
    return jnp.stack([functools.reduce(jnp.add, row) for row in terms], axis)


def _spread(matrix: Matrix, x: Maps, m: int) -> Float[Array, "n*n tiles C"]:
    """Returns M d Mᵀ for each tile d. Tiles are m apart; wider ones overlap and are padded."""
    size = matrix.shape[1]
    margin = (size - m) // 2
    x = jnp.pad(x, ((0, 0), *((margin, margin + -side % m) for side in x.shape[1:3]), (0, 0)))
    for axis in 2, 2:  # The width; and the height, which the first new axis has moved there.
        reach = x.shape[axis] - size + 1
        x = _mix(matrix, [lax.slice_in_dim(x, n, n + reach, m, axis) for n in range(size)])
    return x.reshape(len(matrix) ** 2, -1, x.shape[-1])


def _collect(spread: Float[Array, "n*n tiles K"], like: Maps, m: int) -> Maps:
    """Returns Aᵀ · A for each tile, laid out as maps with the batch and sides of `like`."""
    (count, height, width), a = like.shape[:3], _transforms(m)[0]
    tiles = spread.reshape(len(a), len(a), count, -(-height // m), -(-width // m), -1)
    y = _mix(a.T, _mix(a.T, tiles, axis=3), axis=4)
    return y.reshape(count, height + -height % m, width + -width % m, -1)[:, :height, :width]


def _both_sides(matrix: Matrix, kernel: Float[Array, "k k C K"]) -> Float[Array, "n*n C K"]:
    flat = kernel.reshape(len(kernel) ** 2, -1)
    return (np.float32(np.kron(matrix, matrix)) @ flat).reshape(-1, *kernel.shape[2:])


def _tile_floats(x: Maps, kernel: Kernel, m: int) -> int:
    """Returns a quarter of an image's floats, as small products gain from larger chunks."""
    return x.shape[1] * x.shape[2] * max(kernel.shape[2:]) * (m + 2) ** 2 // m**2 // 4


@jax.custom_vjp
def _winograd(x: Maps, kernel: Kernel) -> Maps:
    m = _tile_side(x)
    _, g, b = _transforms(m)
    weights = _both_sides(g, kernel)

    def forward(x: Maps) -> tuple[Maps, None]:
        return _collect(_spread(b, x, m) @ weights, x, m), None

    return _in_chunks(forward, _tile_floats(x, kernel, m), weights, x)[0]


def _winograd_backward(saved: tuple[Maps, Kernel], dy: Maps) -> tuple[Maps, Kernel]:
    """Convolves dy with the turned kernel for dx. As ⟨x, dx⟩ = ⟨y, dy⟩, the kernel's gradient is
    that of ⟨x, dx⟩ too; so the one transform of dy serves both.
    """
    x, kernel = saved
    m = _tile_side(x)
    a, g, b = _transforms(m)
    turned = g[:, ::-1]
    weights = _both_sides(turned, kernel)

    def backward(dy: Maps, x: Maps) -> tuple[Maps, Float[Array, "n*n C K"]]:
        spread = _spread(b, dy, m)
        dx = _collect(spread @ weights.mT, x, m)
        return dx, _outer_sum(_spread(a, x, m), spread)

    dx, dw = _in_chunks(backward, _tile_floats(x, kernel, m), weights, dy, x)
    return dx, _both_sides(turned.T, dw.reshape(len(g), len(g), *dw.shape[1:])).reshape(
        kernel.shape
    )


_winograd.defvjp(lambda x, kernel: (_winograd(x, kernel), (x, kernel)), _winograd_backward)
