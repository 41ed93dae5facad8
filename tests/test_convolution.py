"""The CPU's convolutions against XLA's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from instdisc_jax.models import convolution
from instdisc_jax.models.onednn import convolutions, library

# Batch, height, width, inputs, outputs, kernel, stride, padding; and the bytes of a chunk.
CHOSEN = [
    (7, 8, 8, 16, 16, 3, 1, 1, 1),  # Winograd, an image at a time.
    (6, 2, 2, 24, 16, 3, 1, 1, 2**20),  # As a dense layer.
    (6, 2, 1, 24, 16, 3, 1, 1, 2**20),  # Tiles of 2.
    (5, 3, 6, 16, 20, 3, 1, 1, 2**20),  # Tiles of 3.
    (3, 1, 1, 16, 8, 3, 1, 1, 2**20),  # Only the kernel's centre counts.
    (3, 2, 2, 3, 8, 7, 2, 3, 2**20),  # A map smaller than the kernel.
    (2, 17, 23, 3, 8, 11, 4, 2, 1),  # AlexNet's first layer.
    (4, 7, 7, 16, 32, 1, 2, 0, 1),  # A ResNet's shortcut.
]


def drawn(seed):
    rng = np.random.default_rng(seed)
    size, stride = [(3, 1), (3, 2), (3, 1), (1, 1), (5, 1), (2, 2), (3, 1), (5, 3)][seed % 8]
    padding = 1 if (size, stride) == (3, 1) else rng.integers(size)
    sides = rng.integers(max(size - 2 * padding, 1), 15, 2)
    shape = rng.choice([1, 5, 11, 13]), *sides, rng.choice([3, 17, 32]), rng.integers(1, 20)
    return *map(int, (*shape, size, stride, padding)), int(rng.choice([1, 2**16, 2**24]))


@pytest.mark.parametrize("case", CHOSEN + [drawn(seed) for seed in range(16)], ids=str)
def test_values_and_both_gradients_equal_xlas(case, monkeypatch):
    *shape, outputs, size, stride, padding, chunk_bytes = case
    monkeypatch.setattr(convolution, "_CHUNK_BYTES", chunk_bytes)
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((size, size, shape[3], outputs), np.float32)

    def xla(x, kernel):
        # Given the padding, XLA's compiler aborts on one of these gradients.
        x = jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        y = lax.conv(x.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), [stride] * 2, "VALID")
        return y.transpose(0, 2, 3, 1)

    def passes(function, x, kernel, dy):
        y, backward = jax.vjp(function, x, kernel)
        return y, *backward(dy)

    dy = rng.standard_normal(jax.eval_shape(xla, x, kernel).shape, np.float32)
    expected = jax.jit(functools.partial(passes, xla))(x, kernel, dy)
    for convolve in [convolution.convolve] + [convolutions.convolve] * library.loads():
        ours = functools.partial(convolve, stride=stride, padding=padding)
        actual = jax.jit(functools.partial(passes, ours))(x, kernel, dy)
        for a, b in zip(actual, expected, strict=True):
            assert a.shape == b.shape
            np.testing.assert_allclose(a, b, 0, 1e-5 * np.abs(b).max())
