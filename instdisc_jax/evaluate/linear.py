"""The standard linear protocol: a softmax layer on the frozen encoder, with fresh crops."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from instdisc_jax import devices
from instdisc_jax.data.split import Split
from instdisc_jax.evaluate import cached, labelled, results, solver, supervised
from instdisc_jax.gallery import voting
from instdisc_jax.method.arithmetic import dot
from instdisc_jax.models import encoder
from instdisc_jax.runs.embedding import flatten
from instdisc_jax.runs.snapshot import Snapshot

EPOCHS = 100
RATES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # For standardised features and a batch of 256.


def classify(
    run: Snapshot,
    layer: str,
    split: Split,
    train: labelled.Examples,
    test: labelled.Examples,
    seed: int,
    epochs: int,
) -> tuple[Int[np.ndarray, "Q 5"], dict[str, Any]]:
    """Trains a layer for each rate at once, and ranks `test` by the best on a held-out part."""
    classes, labels = voting.renumbered(train.labels)
    data, held = cached.standardised(train), labelled.held_out(labels, seed)
    apply = encoder.build(run.architecture, training=False).apply

    def forward(
        params: encoder.Weights, frozen: encoder.Weights, pixels: encoder.Pixels, _: Any
    ) -> tuple[Float[Array, "S b K"], encoder.Weights]:
        x = flatten(apply(frozen["params"], frozen["stats"], pixels)[0][layer])
        x = jnp.c_[(x - frozen["centre"]) * frozen["gain"], jnp.ones(len(x))]
        return dot("bf,sfk->sbk", x, params["layers"]), {}

    frozen = devices.first({"centre": data.centre, "gain": data.gain})
    frozen |= {"params": run.params, "stats": run.stats}
    layers = np.zeros((len(RATES), train.values.shape[1] + 1, len(classes)), np.float32)
    params, _ = supervised.fit(
        run,
        split,
        np.where(held, -1, labels),
        forward,
        ({"layers": layers}, frozen),
        seed=seed,
        epochs=epochs,
        rates=RATES,
        milestones=(0.6, 0.8),
        weight_decay=0,
    )
    weights = devices.replicate(params["layers"].swapaxes(0, 1))
    sweep = (
        results.sweep(RATES, solver.rank(data, weights)[held], labels[held]) if held.any() else {}
    )
    rate = results.best(sweep or dict.fromkeys(RATES, 0.0))
    ranked = solver.rank(data._replace(values=test.mapped()), weights)
    return classes[ranked[:, RATES.index(rate)]], {"learning_rate": rate, "held_out_top1": sweep}
