"""Gives our ResNets' weights under torchvision's names and in its layouts."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from instdisc_jax.convert.tensor_files import Tensors
from instdisc_jax.errors import InputError
from instdisc_jax.models.resnet import RESNETS
from instdisc_jax.runs.snapshot import Snapshot
from instdisc_jax.settings.keys import Model

IMAGENET_CLASSES = 1000

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_AXES = {4: (3, 2, 0, 1), 2: (1, 0), 1: (0,)}  # From ours to PyTorch's, by the number of axes.


def name_of(path: Sequence[Any]) -> str:
    """Returns torchvision's name for the weight at this path in our tree."""
    *modules, leaf = (key.key for key in path)
    name = ".".join(modules).removeprefix("backbone.").replace("head", "fc")
    name = name.replace("downsample_conv", "downsample.0").replace("downsample_bn", "downsample.1")
    return re.sub(r"(layer\d)_", r"\1.", name) + "." + _LEAVES.get(leaf, leaf)


def to_torch_layout(x: np.ndarray) -> np.ndarray:
    return x.transpose(_AXES[x.ndim])


def from_torch_layout(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x.transpose(np.argsort(_AXES[x.ndim])))


def has_fc(run: Snapshot) -> bool:
    """Returns whether one linear layer takes the run's pooled features to its embedding."""
    return "readout" in run.stats or run.settings.model.head in ("linear", "adapter")


def pooled_width(model: Model) -> int:
    return (128 if RESNETS[model.name][1] else 32) * 2**model.stages


def state_dict(run: Snapshot) -> Tensors:
    """Returns the run's weights. Unless it `has_fc`, that is zeros, so that loading is strict."""
    model = run.settings.model
    if model.name not in RESNETS:
        raise InputError(
            f"torchvision has no {model.name} like ours; use --format=onnx, or train with "
            "--config.model.name=resnet18."
        )
    kept = ("backbone", "head") if model.head == "linear" else ("backbone",)
    tensors = {
        name_of(path): to_torch_layout(x)
        for tree in (run.params, run.stats)
        for path, x in jax.tree.leaves_with_path(tree)
        if path[0].key in kept
    }
    for name in [name for name in tensors if name.endswith("running_mean")]:
        tensors[name.replace("running_mean", "num_batches_tracked")] = np.array(run.step, np.int64)
    if readout := run.stats.get("readout"):
        matrix = readout["matrix"]
        tensors |= {"fc.weight": matrix.T, "fc.bias": -readout["centre"] @ matrix}
    elif model.head == "adapter":
        matrix = run.stats["head"]["whitening"] @ run.params["head"]["kernel"]
        tensors |= {"fc.weight": matrix.T, "fc.bias": -run.stats["head"]["centre"] @ matrix}
    elif not has_fc(run):
        tensors["fc.weight"] = np.zeros((IMAGENET_CLASSES, pooled_width(model)), np.float32)
        tensors["fc.bias"] = np.zeros(IMAGENET_CLASSES, np.float32)
    return tensors
