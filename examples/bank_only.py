"""The bank by itself, in your own pmap over two of four devices, beside the same sums in NumPy."""

import jax
import numpy as np

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

from instdisc_jax.method import Bank  # noqa: E402

ROWS, DIM, DEVICES = 101, 16, jax.devices()[2:]


def unit(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def create(_: jax.Array) -> Bank:
    return Bank.create(jax.random.key(0), rows=ROWS, dim=DIM, axis_name="pair")


def step(bank: Bank, index: jax.Array, features: jax.Array) -> tuple[Bank, jax.Array, jax.Array]:
    own, noise = bank.read(index), bank.sample(jax.random.key(1), 32)
    return bank.update(index, features, momentum=0.5), own, noise


bank = jax.pmap(create, "pair", devices=DEVICES)(np.arange(2))
take_step = jax.pmap(step, "pair", devices=DEVICES, donate_argnums=0)
expected, rng = bank.to_numpy().copy(), np.random.default_rng(0)
for _ in range(3):
    index = rng.choice(ROWS, (2, 8), replace=False)  # Eight images on each device.
    features = unit(rng.standard_normal((2, 8, DIM), np.float32))
    bank, own, noise = take_step(bank, index, features)

    np.testing.assert_allclose(own, expected[index], atol=1e-6)
    np.testing.assert_allclose((np.asarray(noise) @ expected.T).max(-1), 1, atol=1e-6)
    expected[index] = unit(0.5 * expected[index] + 0.5 * features)
    np.testing.assert_allclose(bank.to_numpy(), expected, atol=1e-6)
print(f"Three steps on devices {[device.id for device in DEVICES]} equal NumPy's.")
