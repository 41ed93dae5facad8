"""Training must beat the untrained encoder, on garments that it has not seen."""

import pytest

import instdisc_jax
from instdisc_jax import devices
from instdisc_jax.config import updated
from instdisc_jax.data.sources import open_source
from instdisc_jax.models import vit
from instdisc_jax.runs.embedding import Embedder, untrained

SHORT = {"data.source": "demo", "data.fraction": 0.2, "data.image_size": 16}
SHORT |= {"train.batch_size": 40, "loss.negatives": 64, "eval.every_epochs": 0}
SHORT |= {"model.readout": False}  # It would help an untrained encoder too.
# A thousand images are too few for the paper's frozen Z and its rate.
PAPER = {"model.name": "tiny", "loss.z_momentum": 0.9, "optim.learning_rate": 0.003}
PAPER |= {"augment.min_area": 0.7, "train.epochs": 15}
VIT = {"model.name": "vit_tiny", "train.epochs": 5, "eval.baselines": False}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "changes"), [("cifar10", PAPER), ("demo", VIT)])
def test_a_preset_learns(tmp_path, monkeypatch, name, changes):
    monkeypatch.setitem(vit.VITS, "vit_tiny", (64, 1))
    instdisc_jax.train(updated(instdisc_jax.preset(name), SHORT | changes), tmp_path)
    run, test = instdisc_jax.load(tmp_path), open_source("demo").test

    def accuracy(embedder):
        x, labels = embedder.features(test).values, test.labels()
        predicted = instdisc_jax.knn_predict(x[:1000], labels[:1000], x[1000:], k=10)
        return (predicted == labels[1000:]).mean()

    before = accuracy(Embedder.of(run.settings, devices.replicate(untrained(run.settings))))
    assert accuracy(run.embedder()) > before + 0.07
