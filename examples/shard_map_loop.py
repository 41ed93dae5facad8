"""Your own training loop under `jax.shard_map`, with our bank and NCE, beside the same by pmap."""

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

from instdisc_jax.method import Bank, losses, normalize  # noqa: E402

ROWS, DIM, AXIS = 101, 16, "devices"
LOSS = losses.nce(temperature=0.2, negatives=32)


def create(_: Array) -> Bank:
    return Bank.create(jax.random.key(0), ROWS, DIM, AXIS)


def step(weights: Array, state: dict, key: Array, bank: Bank, x: Array, index: Array) -> tuple:
    def loss_of(weights: Array) -> tuple[Array, tuple]:
        features = normalize(x @ weights)
        value, new = LOSS.apply(state, key, features, index, bank)
        return jax.lax.pmean(value, AXIS), (features, jax.lax.pmean(new, AXIS))

    (value, (features, state)), gradient = jax.value_and_grad(loss_of, has_aux=True)(weights)
    bank = bank.update(index, features, momentum=0.5, if_finite=(value, gradient))
    return weights - 0.1 * jax.lax.pmean(gradient, AXIS), state, bank


mesh, whole, split = Mesh(jax.devices(), (AXIS,)), PartitionSpec(), PartitionSpec(AXIS)
specs: dict = {"in_specs": (whole,) * 3 + (split,) * 3, "out_specs": (whole, whole, split)}
sharded_step = jax.jit(jax.shard_map(step, mesh=mesh, **specs), donate_argnums=3)
pmapped_step = jax.pmap(step, AXIS, in_axes=(None,) * 3 + (0,) * 3, out_axes=(None, None, 0))

rng = np.random.default_rng(0)
data, first = (rng.standard_normal(shape, np.float32) for shape in ((ROWS, 8), (8, DIM)))
bank = jax.jit(jax.shard_map(create, mesh=mesh, in_specs=split, out_specs=split))(np.arange(4))
twin = jax.pmap(create, AXIS)(np.arange(4))
learned: list = [first, LOSS.init(jax.random.key(0), bank)]
twin_learned = learned
for number in range(5):
    key, index = jax.random.key(number), rng.choice(ROWS, (4, 3), replace=False)
    *learned, bank = sharded_step(*learned, key, bank, data[index.ravel()], index.ravel())
    *twin_learned, twin = pmapped_step(*twin_learned, key, twin, data[index], index)

np.testing.assert_allclose(learned[0], twin_learned[0], atol=1e-5)
np.testing.assert_allclose(bank.to_numpy(), twin.to_numpy(), atol=1e-5)
print(f"Five steps moved a weight by {np.abs(learned[0] - first).max():.2f}, as pmap's did.")
