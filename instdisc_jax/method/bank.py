"""The memory bank: one unit vector for each of N images, shared out over an axis of devices.

Device p holds the R = ceil(N / P) rows from p * R on, its *shard*; rows from N on are zero padding.
Nothing that travels between devices grows with N.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped

from instdisc_jax.method import axis, hardware, negatives
from instdisc_jax.method.arithmetic import NEVER, dot, normalize, pack, unpack

Queries = Float[Array, "*V b D"]

_CHUNK = 16_384  # Rows handled at a time, so that temporary memory does not grow with the bank.


def _chunks(num_rows: int) -> tuple[int, int]:
    """Returns how many chunks cover a shard, and their size. The last may overlap another."""
    count = -(-num_rows // _CHUNK)
    return count, -(-num_rows // count)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bank:
    """A pytree. With an `axis_name`, use it under `pmap` or `shard_map` over that axis.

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
        """Returns random unit rows, each a function of the key and its own number alone."""
        held = -(-rows // axis.size(axis_name))
        count, size = _chunks(held)

        def fill(chunk: Int[Array, ""], shard: Array) -> Array:
            start = jnp.minimum(chunk * size, held - size)
            index = axis.device_number(axis_name) * held + start + jnp.arange(size)
            new = jax.vmap(lambda i: jax.random.normal(jax.random.fold_in(key, i), (dim,)))(index)
            new = jnp.where(index[:, None] < rows, normalize(new), 0)
            return lax.dynamic_update_slice(shard, pack(new, shard), (start, 0))

        zeros = jnp.zeros((held, dim), {"float32": np.float32, "bfloat16": np.uint16}[dtype])
        # The first chunk comes before the loop, as `shard_map` needs a carry that varies by device.
        return cls(lax.fori_loop(1, count, fill, fill(jnp.int32(0), zeros)), rows, axis_name)

    @property
    def dim(self) -> int:
        return self.shard.shape[-1]

    def to_numpy(self) -> Float[np.ndarray, "N D"]:
        """Returns all rows. Call it outside the mapped function."""
        return unpack(np.asarray(self.shard)).reshape(-1, self.dim)[: self.rows]

    def read(self, index: Int[Array, " b"]) -> Float[Array, "b D"]:
        """Returns the rows that this device asks for, wherever they are held."""
        return axis.sum_and_scatter(self._held(axis.gather(index, self.axis_name)), self.axis_name)

    def draw(self, key: PRNGKeyArray, count: int) -> Int[Array, " M"]:
        """Returns the numbers of the rows that `sample` and a shared `score` take with this key."""
        return negatives.shared(key, count, self.rows)

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "M D"]:
        """Returns random rows. Give every device the same key."""
        return axis.total(self._held(self.draw(key, count)), self.axis_name)

    def score(
        self, key: PRNGKeyArray, queries: Queries, count: int, shared: bool = False
    ) -> Float[Array, "*V b M"]:
        """Returns products with random rows, drawn for each image or `shared` by the batch."""
        if shared:
            return dot("...d,md->...m", queries, self.sample(key, count))
        # Each device scores its own rows for the whole batch, so only queries and scores travel.
        queries = axis.gather(queries, self.axis_name, -2)
        first, drawn = self._draw(key, queries.shape[-2], count)
        local, here = self._locate(drawn)

        @jax.checkpoint  # Gathering again for the gradient is quicker than keeping [B, m, D].
        def score(rows: Int[Array, " B"]) -> Float[Array, "*V B"]:
            if hardware.current().gpu_forms:  # A sum is fused with the gather; a product is not.
                return (queries * self._take(rows)).sum(-1)
            return dot("...bd,bd->...b", queries, self._take(rows))

        strata_at_once = hardware.current().gathered_numbers // (len(drawn) * self.dim)
        found = lax.map(score, local.T, batch_size=strata_at_once or None)
        found = jnp.where(here, jnp.moveaxis(found, 0, -1), 0)
        every = lax.dynamic_update_slice_in_dim(
            jnp.zeros((*found.shape[:-1], count)), found, first, -1
        )
        return axis.sum_and_scatter(every, self.axis_name, -2)

    def log_sum_exp(self, queries: Queries) -> Float[Array, "*V b"]:
        """Returns log Σ exp(query · row), over all rows."""
        name, held = self.axis_name, len(self.shard)
        queries, (count, size) = axis.gather(queries, name, -2), _chunks(held)

        @jax.checkpoint
        def of_chunk(chunk: Int[Array, ""]) -> Float[Array, "*V B"]:
            start = jnp.minimum(chunk * size, held - size)
            local = start + jnp.arange(size)
            real = (local >= chunk * size) & (axis.device_number(name) * held + local < self.rows)
            rows = unpack(lax.dynamic_slice_in_dim(self.shard, start, size))
            return jax.nn.logsumexp(jnp.where(real, dot("...d,rd->...r", queries, rows), NEVER), -1)

        sums = jax.nn.logsumexp(lax.map(of_chunk, jnp.arange(count)), 0)
        column = jnp.arange(axis.size(name)) == axis.device_number(name)
        return jax.nn.logsumexp(axis.sum_and_scatter(column * sums[..., None], name, -2), -1)

    def update(
        self, index: Int[Array, " b"], features: Queries, momentum: float, if_finite: PyTree = ()
    ) -> "Bank":
        """Returns the bank with distinct rows moved towards the mean of their views, by scatter.

        Nothing is written unless all of `if_finite` is finite. Give it whatever was computed from
        this bank: XLA updates a shard in place only if the write depends on every read, and it
        drops an `optimization_barrier` before it decides.
        """
        for x in jax.tree.leaves(if_finite):
            index = jnp.where(jnp.isfinite(x).all(), index, -1)
        features = features.reshape(-1, *features.shape[-2:]).mean(0)
        new = normalize(momentum * self.read(index) + (1 - momentum) * features)
        local, here = self._locate(axis.gather(index, self.axis_name))
        # Negative indices would wrap into our rows; push them past the end, where they are dropped.
        places = self.shard.at[jnp.where(here, local, len(self.shard))]
        shard = places.set(pack(axis.gather(new, self.axis_name), self.shard), mode="drop")
        return dataclasses.replace(self, shard=shard)

    def _locate(self, index: Int[Array, "*K"]) -> tuple[Int[Array, "*K"], Bool[Array, "*K"]]:
        """Returns these rows' places in this shard, and which of them lie in it."""
        local = index - axis.device_number(self.axis_name) * len(self.shard)
        return local, (local >= 0) & (local < len(self.shard)) & (index < self.rows)

    def _take(self, local: Int[Array, " K"]) -> Float[Array, "K D"]:
        return unpack(jnp.take(self.shard, local, axis=0, mode="clip"))

    def _held(self, index: Int[Array, " K"]) -> Float[Array, "K D"]:
        local, here = self._locate(index)
        return jnp.where(here[:, None], self._take(local), 0)

    def _draw(self, key: PRNGKeyArray, size: int, count: int) -> tuple[Array, Int[Array, "B m"]]:
        """Returns the first of the m ≈ M / P strata that may touch this shard, and their draws."""
        edges = len(self.shard) * np.arange(axis.size(self.axis_name) + 1, dtype=np.int64)
        starts, ends = edges[:-1] * count // self.rows, -(-edges[1:] * count // self.rows)
        width = min(int((ends - starts).max()), count)
        first = jnp.int32(np.minimum(starts, count - width))[axis.device_number(self.axis_name)]
        return first, negatives.per_image(key, first + jnp.arange(width), size, count, self.rows)
