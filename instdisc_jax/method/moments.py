"""BatchNorm's passes over the activations, with their sums taken two at a time.

Written plainly, each of the four sums makes XLA read the activations again on a GPU.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from instdisc_jax.method import hardware

Activations = Float[Array, "*batch C"]
Channels = Float[Array, " C"]


def moments(x: Activations) -> tuple[Channels, Channels]:
    """Returns each channel's mean and mean square."""
    return _paired_moments(x) if hardware.current().gpu_forms else _moments(x)


def affine(x: Activations, gain: Channels, shift: Channels) -> Activations:
    """Returns x * gain + shift."""
    if not hardware.current().gpu_forms:
        return _affine(x, gain, shift)
    # Under `shard_map`, a gradient that varies by device needs an argument that does.
    zeros = jnp.zeros_like(x, shape=gain.shape)
    return _paired_affine(x, gain + zeros, shift + zeros)


def _moments(x: Activations) -> tuple[Channels, Channels]:
    axes = tuple(range(x.ndim - 1))
    return x.mean(axes), jnp.square(x).mean(axes)


def _affine(x: Activations, gain: Channels, shift: Channels) -> Activations:
    return x * gain + shift


def _sums(a: Activations, b: Activations) -> tuple[Channels, Channels]:
    axes = tuple(range(a.ndim - 1))
    return lax.reduce((a, b), (0.0, 0.0), lambda x, y: (x[0] + y[0], x[1] + y[1]), axes)


@jax.custom_vjp
def _paired_moments(x: Activations) -> tuple[Channels, Channels]:
    count, (total, squares) = x.size // x.shape[-1], _sums(x, x * x)
    return total / count, squares / count


def _moments_gradient(x: Activations, of: tuple[Channels, Channels]) -> tuple[Activations]:
    count, (of_mean, of_square) = x.size // x.shape[-1], of
    return (of_mean / count + x * (of_square * 2 / count),)


def _affine_gradient(
    saved: tuple[Activations, Channels], of_result: Activations
) -> tuple[Activations, Channels, Channels]:
    x, gain = saved
    return of_result * gain, *_sums(of_result * x, of_result)


_paired_moments.defvjp(lambda x: (_paired_moments(x), x), _moments_gradient)
_paired_affine = jax.custom_vjp(_affine)
_paired_affine.defvjp(lambda x, gain, shift: (_affine(x, gain, shift), (x, gain)), _affine_gradient)
