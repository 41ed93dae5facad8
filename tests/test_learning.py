"""Training must beat the untrained encoder, on classes that it cannot tell apart."""

import numpy as np
import pytest

import instdisc_jax
from instdisc_jax import devices
from instdisc_jax.config import updated
from instdisc_jax.data.sources import arrays
from instdisc_jax.models import vit
from instdisc_jax.runs.embedding import Embedder, untrained


def stripes(count=256):
    """Faint stripes, upright or level, on a ground of any colour."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    waves = np.sin(
        np.arange(16) * rng.uniform(0.7, 1.3, (count, 1)) + rng.uniform(0, 7, (count, 1))
    )
    pattern = np.where(labels[:, None, None], waves[:, None], waves[..., None])
    return np.uint8(rng.uniform(40, 215, (count, 1, 1, 3)) + 20 * pattern[..., None]), labels


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("cifar10", {"model.name": "tiny", "loss.negatives": 64, "optim.learning_rate": 0.003}),
        ("auto", {"model.name": "vit_tiny", "loss.negatives": 64, "loss.soft_weight": 0.0}),
    ],
)
def test_a_preset_learns_what_the_untrained_encoder_misses(tmp_path, monkeypatch, name, changes):
    monkeypatch.setitem(vit.VITS, "vit_tiny", (64, 2))
    images, labels = stripes()
    sizes = {"data.image_size": 16, "train.batch_size": 32, "train.epochs": 10}
    config = updated(instdisc_jax.preset(name), sizes | changes | {"eval.every_epochs": 0})
    instdisc_jax.train(config, tmp_path, images)
    run, split = instdisc_jax.load(tmp_path), arrays.open_arrays(images).train

    def accuracy(embedder):
        x = embedder(split).values
        return (instdisc_jax.knn_predict(x[:128], labels[:128], x[128:], 5) == labels[128:]).mean()

    before = accuracy(Embedder.of(run.settings, devices.replicate(untrained(run.settings))))
    print(before, accuracy(run.embedder()))
    assert accuracy(run.embedder()) > before + 0.15
