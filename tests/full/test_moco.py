"""The MoCo example's first steps, against the algorithm in plain PyTorch."""

import copy
import runpy

import jax
import numpy as np
import torch
from flax import nnx
from support import ROOT, SMOOTH, scene, small, unit
from torch import nn

import instdisc_jax
from instdisc_jax.data import order
from instdisc_jax.method import Augmentation
from instdisc_jax.method.step import step_keys
from instdisc_jax.runs import checkpoint
from instdisc_jax.runs.embedding import untrained

COUNT, BATCH, STEPS, MOMENTUM, TEMPERATURE, RATE = 24, 8, 6, 0.7, 0.2, 0.1


def backbone(rngs):
    conv = nnx.Conv(3, 24, (4, 4), strides=4, use_bias=False, rngs=rngs)
    return nnx.Sequential(conv, nnx.LayerNorm(24, epsilon=1e-5, rngs=rngs), jax.numpy.tanh)


class Network(nn.Module):
    def __init__(self, params):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 24, 4, 4, bias=False), nn.LayerNorm(24)
        self.head = nn.Linear(24, 32)
        self.load_state_dict(as_torch(params), strict=False)

    def forward(self, x):
        pooled = self.norm(self.conv(x).permute(0, 2, 3, 1)).tanh().mean((1, 2))
        return nn.functional.normalize(self.head(pooled))


def as_torch(params):
    conv, norm = (params["backbone"]["layers"][n] for n in "01")
    arrays = {"conv.weight": conv["kernel"].transpose(3, 2, 0, 1), "norm.weight": norm["scale"]}
    arrays |= {"norm.bias": norm["bias"], "head.weight": params["head"]["kernel"].T}
    arrays |= {"head.bias": params["head"]["bias"]}
    return {name: torch.tensor(np.asarray(x)) for name, x in arrays.items()}


def test_losses_weights_keys_and_bank_agree_over_two_epochs(tmp_path):
    images = np.stack([scene(n, 16, 16) for n in range(COUNT)])
    rows = unit(np.random.default_rng(0), COUNT, 32)
    # As many draws as rows take each row once.
    changes = {"loss.negatives": COUNT, "loss.temperature": TEMPERATURE, "train.epochs": 2}
    changes |= {"model.momentum": MOMENTUM, "bank.momentum": 0.0, "eval.every_epochs": 0}
    changes |= {"optim.learning_rate": RATE, "optim.weight_decay": 1e-3, "optim.warmup": 0.0}
    changes |= {"optim.schedule": "step", "optim.milestones": (), "augment.gamma": 0.0}
    changes |= {"augment.grey_probability": 0.0}
    moco = runpy.run_path(str(ROOT / "examples/moco.py"))["moco"]
    run = instdisc_jax.train(
        small(SMOOTH | changes), tmp_path, images, loss=moco, bank=rows, backbone=backbone
    )

    query = Network(untrained(run.settings)[0])
    key, bank, values = copy.deepcopy(query), torch.tensor(rows), []
    sgd = torch.optim.SGD(query.parameters(), RATE, momentum=0.9, weight_decay=1e-3)
    augment = jax.jit(Augmentation(16, views=2, min_area=0.3, flip=True))
    for step in range(STEPS):
        index = order.batch_at(step, COUNT, BATCH, 0)[0]
        views = augment(step_keys({"seed": 0, "step": step}, None)[0], images[index])
        views = (views - np.float32(run.config.data.mean)) / np.float32(run.config.data.std)
        first, second = torch.tensor(np.asarray(views)).permute(0, 1, 4, 2, 3)
        q, k = query(first), key(second).detach()
        negative = q @ bank.clone().T
        negative[range(BATCH), index] = -torch.inf
        logits = torch.cat([(q * k).sum(1, keepdim=True), negative], 1) / TEMPERATURE
        loss = nn.functional.cross_entropy(logits, torch.zeros(BATCH, dtype=torch.long))
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        with torch.no_grad():
            for slow, quick in zip(key.parameters(), query.parameters(), strict=True):
                slow.copy_(MOMENTUM * slow + (1 - MOMENTUM) * quick)
            bank[index] = k
        values.append(loss.item())

    np.testing.assert_allclose([row["loss"] for row in run.metrics], values, atol=1e-4)
    np.testing.assert_allclose(run.bank, bank, atol=1e-4)
    average = checkpoint.read(run.path, STEPS, ["average"])["average"]
    for ours, theirs in (run.params, query), (average, key):
        torch.testing.assert_close(
            as_torch(ours), dict(theirs.named_parameters()), atol=1e-4, rtol=0
        )
    assert (query.head.weight - key.head.weight).abs().max() > 0.01
