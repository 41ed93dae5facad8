"""Trains with your own loss: InfoNCE with a learned temperature and a margin that grows.

From the command line:

    PYTHONPATH=examples instdisc train demo --config.loss.name=own_loss:margin_loss
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jax import Array, nn

import instdisc_jax
from instdisc_jax.method import Bank, Loss, losses

State = dict[str, Any]


def margin_loss(temperature: float, negatives: int) -> Loss:
    """Parameters named as `loss` keys get the config's values."""

    def init(key: Array, bank: Bank) -> State:
        # All of it is saved with the run, and the optimiser trains "params".
        return {"margin": jnp.float32(0), "params": {"log_scale": -jnp.log(temperature)}}

    def apply(state: State, key: Array, features: Array, index: Array, bank: Bank) -> Any:
        scale = jnp.exp(state["params"]["log_scale"])
        positive = scale * ((features * bank.read(index)).sum(-1) - state["margin"])
        negative = scale * features @ bank.sample(key, negatives).T
        each = nn.softplus(nn.logsumexp(negative, axis=-1) - positive)
        margin = jnp.minimum(state["margin"] + 0.01, 0.1)
        new = {"margin": margin, "metrics": {"margin": margin, "temperature": 1 / scale}}
        return losses.batch_mean(each, index, bank.axis_name), state | new

    return Loss(init, apply)


if __name__ == "__main__":
    config = instdisc_jax.preset("auto")
    config.data.source, config.data.image_size = "synthetic:256", 16
    config.loss.name = "own_loss:margin_loss"
    config.train.epochs = 4
    with tempfile.TemporaryDirectory() as workdir:
        instdisc_jax.train(config, workdir)
        last = json.loads(Path(workdir, "metrics.jsonl").read_text().splitlines()[-1])
    print(f"Margin {last['margin']:.2f}, temperature {last['temperature']:.3f}.")
