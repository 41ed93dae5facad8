"""The memory bank: one unit vector for each of N images, shared out over an axis of devices.

Device p holds the R = ceil(N / P) rows from p * R on, its *shard*; rows from N on are zero padding.
Nothing that travels between devices grows with N.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from instdisc_jax.method import axis, negatives
from instdisc_jax.method.arithmetic import NEVER, dot, normalize, pack, unpack

Queries = Float[Array, "*V b D"]

_CHUNK = 16_384  # Rows handled at a time, so that temporary memory does not grow with the bank.
_GATHERED = 2**23  # Numbers of the drawn rows that an accelerator holds at a time.


def _chunks(num_rows: int) -> tuple[int, int]:
    """How many chunks cover a shard, and their size. The last may overlap the one before."""
    count = -(-num_rows // _CHUNK)
    return count, -(-num_rows // count)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bank:
    """A pytree. With an `axis_name`, create and use it under a pmap over that axis.

    An index of -1 stands for no image: it reads as zeros, and writes nothing.
    """

    shard: Shaped[Array, "R D"]
    rows: int = dataclasses.field(metadata={"static": True})
    axis_name: axis.Name = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def create(
        cls,
        key: PRNGKeyArray,
        rows: int,
        dim: int,
        axis_name: axis.Name = None,
        dtype: str = "float32",
    ) -> "Bank":
        """Random unit rows, each a function of the key and its own number alone."""
        held = -(-rows // axis.size(axis_name))
        count, size = _chunks(held)

        def fill(chunk: Int[Array, ""], shard: Array) -> Array:
            start = jnp.minimum(chunk * size, held - size)
            index = axis.device_number(axis_name) * held + start + jnp.arange(size)
            new = jax.vmap(lambda i: jax.random.normal(jax.random.fold_in(key, i), (dim,)))(index)
            new = jnp.where(index[:, None] < rows, normalize(new), 0)
            return lax.dynamic_update_slice(shard, pack(new, shard), (start, 0))

        zeros = jnp.zeros((held, dim), {"float32": np.float32, "bfloat16": np.uint16}[dtype])
        return cls(lax.fori_loop(0, count, fill, zeros), rows, axis_name)

    @property
    def dim(self) -> int:
        return self.shard.shape[-1]

    def to_numpy(self) -> Float[np.ndarray, "N D"]:
        """All rows, from outside the pmap."""
        return unpack(np.asarray(self.shard)).reshape(-1, self.dim)[: self.rows]

    def read(self, index: Int[Array, "b"]) -> Float[Array, "b D"]:
        """The rows that this device asks for, wherever they are held."""
        held = self._held(axis.gather(index, self.axis_name))
        return self._noted(axis.sum_and_scatter(held, self.axis_name))

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "M D"]:
        """Random rows. Give every device the same key."""
        held = self._held(negatives.shared(key, count, self.rows))
        return self._noted(axis.total(held, self.axis_name))

    def score(self, key: PRNGKeyArray, queries: Queries, count: int) -> Float[Array, "*V b M"]:
        """Products with random rows, drawn for each image. Only queries and scores travel."""
        name = self.axis_name
        first, drawn = self._draw(key, queries.shape[-2] * axis.size(name), count)
        local, here = self._locate(drawn)
        # One stratum's rows lie together, which suits a CPU's cache; an accelerator needs more.
        on_cpu = jax.default_backend() == "cpu"
        together = None if on_cpu else max(_GATHERED // len(drawn) // self.dim, 1)

        def scores(queries: Float[Array, "*V B D"]) -> Float[Array, "m *V B"]:
            # Gathering again for the gradient is quicker than keeping [B, m, D].
            score = jax.checkpoint(lambda rows: dot("...bd,bd->...b", queries, self._take(rows)))
            return lax.map(score, local.T, batch_size=together)

        found = self._noted_with_gradient(scores, axis.gather(queries, name, -2))
        found = jnp.where(here, jnp.moveaxis(found, 0, -1), 0)
        every = jnp.zeros((*found.shape[:-1], count))
        return axis.sum_and_scatter(
            lax.dynamic_update_slice_in_dim(every, found, first, -1), name, -2
        )

    def log_sum_exp(self, queries: Queries) -> Float[Array, "*V b"]:
        """log Σ exp(query · row), over all rows."""
        name, held = self.axis_name, len(self.shard)
        count, size = _chunks(held)

        def of_chunk(queries: Float[Array, "*V B D"], chunk: Int[Array, ""]) -> Array:
            start = jnp.minimum(chunk * size, held - size)
            local = start + jnp.arange(size)
            real = (local >= chunk * size) & (axis.device_number(name) * held + local < self.rows)
            rows = unpack(lax.dynamic_slice_in_dim(self.shard, start, size))
            return jax.nn.logsumexp(jnp.where(real, dot("...d,rd->...r", queries, rows), NEVER), -1)

        def of_shard(queries: Float[Array, "*V B D"]) -> Float[Array, "*V B"]:
            score = jax.checkpoint(functools.partial(of_chunk, queries))
            return jax.nn.logsumexp(lax.map(score, jnp.arange(count)), 0)

        sums = self._noted_with_gradient(of_shard, axis.gather(queries, name, -2))
        column = jnp.arange(axis.size(name)) == axis.device_number(name)
        return jax.nn.logsumexp(axis.sum_and_scatter(column * sums[..., None], name, -2), -1)

    def update(self, index: Int[Array, "b"], features: Queries, momentum: float) -> "Bank":
        """Moves distinct rows towards their features, or the mean of their views, by scatter."""
        features = features.reshape(-1, *features.shape[-2:]).mean(0)
        new = normalize(momentum * self.read(index) + (1 - momentum) * features)
        local, here = self._locate(axis.gather(index, self.axis_name))
        # Always true. But unless the scatter depends on every read, XLA copies the whole shard.
        checksum = sum(x.sum() for x in self._reads) + jnp.float32(0)
        here &= (checksum == checksum) | jnp.isnan(checksum)
        # Negative indices would wrap into our rows; push them past the end, where they are dropped.
        places = self.shard.at[jnp.where(here, local, len(self.shard))]
        shard = places.set(pack(axis.gather(new, self.axis_name), self.shard), mode="drop")
        return dataclasses.replace(self, shard=shard)

    def _locate(self, index: Int[Array, "*K"]) -> tuple[Int[Array, "*K"], Bool[Array, "*K"]]:
        """Where these rows lie in this shard, and which of them do."""
        local = index - axis.device_number(self.axis_name) * len(self.shard)
        return local, (local >= 0) & (local < len(self.shard)) & (index < self.rows)

    def _take(self, local: Int[Array, "K"]) -> Float[Array, "K D"]:
        return unpack(jnp.take(self.shard, local, axis=0, mode="clip"))

    def _held(self, index: Int[Array, "K"]) -> Float[Array, "K D"]:
        local, here = self._locate(index)
        return jnp.where(here[:, None], self._take(local), 0)

    def _draw(self, key: PRNGKeyArray, size: int, count: int) -> tuple[Array, Int[Array, "B m"]]:
        """The first of the m ≈ M / P strata that may touch this shard, and the draws there."""
        edges = len(self.shard) * np.arange(axis.size(self.axis_name) + 1, dtype=np.int64)
        starts, ends = edges[:-1] * count // self.rows, -(-edges[1:] * count // self.rows)
        width = min(int((ends - starts).max()), count)
        first = jnp.int32(np.minimum(starts, count - width))[axis.device_number(self.axis_name)]
        return first, negatives.per_image(key, first + jnp.arange(width), size, count, self.rows)

    @functools.cached_property
    def _reads(self) -> list[Array]:
        """What the function being traced has read so far, for `update` to wait for."""
        return []

    def _noted(self, x: Array) -> Array:
        # A value from within an inner jit or scan must not escape it.
        if getattr(x, "_trace", False) is getattr(self.shard, "_trace", None):
            self._reads.append(x)
        return x

    def _noted_with_gradient(self, function: Callable[[Array], Array], queries: Array) -> Array:
        def forward(queries: Array) -> tuple[Array, Callable[[Array], tuple[Array]]]:
            y, backward = jax.vjp(function, queries)
            return self._noted(y), backward

        noting = jax.custom_vjp(function)
        noting.defvjp(forward, lambda backward, dy: (self._noted(backward(dy)[0]),))
        return self._noted(noting(queries))
