"""A flat map of the embeddings, on which each picture lies near its neighbours."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_ROUNDS, _NEGATIVES = 300, 6


@jax.jit
def _optimize_layout(
    points: Float[Array, "N 2"], neighbors: Int[Array, "N k"]
) -> Float[Array, "N 2"]:
    """Returns the points after neighbours have attracted and random others repelled, as in UMAP."""
    count, k = neighbors.shape
    x = points[:, 0] + 1j * points[:, 1]
    links = max(k, 1) + jnp.zeros(count).at[neighbors].add(1)
    shifts = np.random.default_rng(0).integers(count, size=(_ROUNDS, _NEGATIVES))
    order = np.random.default_rng(1).permutation(count)

    def move(x: Array, turn: tuple[Array, Array]) -> tuple[Array, None]:
        gap = x[neighbors] - x[:, None]
        pull = gap / (1 + gap.real**2 + gap.imag**2)
        pull = pull.sum(1).at[neighbors].add(-pull)
        gap = x - x[order][(jnp.arange(count) + turn[1][:, None]) % count]
        squared = gap.real**2 + gap.imag**2
        push = (gap / ((0.05 + squared) * (1 + squared))).sum(0)
        return x + turn[0] * (2 * pull / links + 0.7 * push), None

    x = jax.lax.scan(move, x, (jnp.linspace(1, 0.02, _ROUNDS), jnp.array(shifts)))[0]
    return jnp.stack([x.real, x.imag], 1)


def project(
    embeddings: Float[np.ndarray, "N D"], neighbors: Int[np.ndarray, "N k"]
) -> Float[np.ndarray, "N 2"]:
    """Returns each row's place. The first two principal components settle the broad layout."""
    rng, centred = np.random.default_rng(0), embeddings - embeddings.mean(0)
    axes = rng.standard_normal((embeddings.shape[1], 2), "f4")
    for _ in range(20):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    start = centred @ axes
    start = 4 * start / (start.std() + 1e-12) + rng.normal(0, 0.05, (len(start), 2))
    return np.asarray(_optimize_layout(start.astype("f4"), neighbors))


def cells(points: Float[np.ndarray, "n 2"]) -> Int[np.ndarray, "n 2"]:
    """Returns a different square of a grid for each point, so that no picture hides another."""
    rng, side = np.random.default_rng(0), 2.5 * len(points) ** 0.5
    low, high = np.quantile(points, (0.002, 0.998), axis=0)
    wanted = (points.clip(low, high) - low) / ((high - low).max() + 1e-12) * side
    wanted *= (1.3, 0.8)  # A screen is wider than it is tall.
    found, placed, reach = np.zeros((len(points), 2), int), np.zeros(len(points), bool), 0.0
    while len(waiting := np.flatnonzero(~placed)):
        found[waiting] = np.rint(wanted[waiting] + rng.normal(0, reach, (len(waiting), 2)))
        order = np.r_[np.flatnonzero(placed), waiting]  # The first to a square has it.
        placed[order[np.unique(found[order] @ (1, 2**24), return_index=True)[1]]] = True
        reach = 1.1 * reach + 0.1
    return found - found.min(0)
