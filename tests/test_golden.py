"""Against the outputs of the paper's original code."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from stepping import step_once
from support import finish, spawn

import instdisc_jax
from instdisc_jax import devices
from instdisc_jax.evaluate import knn
from instdisc_jax.method import Bank

STEPS = dict(np.load(Path(__file__).parent / "golden/bank_steps.npz"))
KNN = dict(np.load(Path(__file__).parent / "golden/knn.npz"))
CASES = ("k", "temperature", "top1_correct", "top5_correct")


@pytest.mark.parametrize("name", ["nce", "softmax"])
def test_three_steps_match_the_original(name, monkeypatch):
    rows, log_z = STEPS["bank"], -np.inf
    for n in range(3):
        drawn = STEPS["negatives"][n]
        monkeypatch.setattr(Bank, "_draw", lambda *_, x=drawn: (0, jnp.int32(x)))
        result = step_once(
            rows,
            STEPS["features"][n][None],
            np.int32(STEPS["index"][n]),
            name=name,
            log_z=log_z,
            negatives=64,
            temperature=float(STEPS["temperature"]),
            momentum=float(STEPS["bank_momentum"]),
        )
        rows, log_z = result["bank"], result["log_z"]
        np.testing.assert_allclose(result["loss"], STEPS[f"{name}_loss"][n], rtol=1e-4)
        np.testing.assert_allclose(result["gradient"][0], STEPS[f"{name}_grad"][n], atol=1e-4)
        if name == "nce":
            np.testing.assert_allclose(np.exp(log_z), STEPS["z"], rtol=1e-5)
    np.testing.assert_allclose(rows, STEPS["bank_after"], atol=1e-6)


def test_public_nce_loss_matches_the_original():
    scores = STEPS["features"][0] @ STEPS["bank"].T / STEPS["temperature"]
    positive = scores[np.arange(12), STEPS["index"][0]]
    negative = np.take_along_axis(scores, STEPS["negatives"][0], axis=1)
    loss = instdisc_jax.nce_loss(positive, negative, np.log(STEPS["z"]), 203)
    np.testing.assert_allclose(loss.mean(), STEPS["nce_loss"][0], rtol=1e-4)


def test_knn_counts_match_the_original():
    gallery, labels, truth = np.float32(KNN["gallery"]), KNN["gallery_labels"], KNN["query_labels"]
    shards = devices.split(devices.take_share(gallery))
    for k, temperature, top1, top5 in zip(*(KNN[key].tolist() for key in CASES), strict=True):
        ranked = knn.rank(shards, labels, np.float32(KNN["queries"]), k, temperature)
        assert top5 in (-1, (ranked == truth[:, None]).sum())
        predicted = instdisc_jax.knn_predict(gallery, labels, KNN["queries"], k, temperature)
        assert (predicted == truth).sum() == top1


def test_all_of_this_holds_on_one_device_too():
    program, one = "import sys, pytest; sys.exit(pytest.main())", {"TEST_DEVICES": "1"}
    process = spawn(__file__, "-k", "original", program=program, devices=1, env=one)
    assert "4 passed" in finish(process)[0].out
