"""Makes a run, with no images and no bank, of a torchvision or timm ResNet's weights."""

import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from instdisc_jax.config import AUTO, preset, updated, validate
from instdisc_jax.convert import tensor_files, torchvision
from instdisc_jax.convert.tensor_files import Tensors
from instdisc_jax.data import paths
from instdisc_jax.errors import InputError
from instdisc_jax.models import encoder
from instdisc_jax.runs import checkpoint, layout
from instdisc_jax.runs.embedding import architecture

log = logging.getLogger(__name__)

_LANDMARK = "layer1.0.conv1.weight"
_SETTABLE = ("data.image_size", "data.eval_crop", "data.mean", "data.std")
_EMBEDDING_SIZES = (32, 64, 128, 256, 512, 1024, 2048)  # Any other fc is taken for a classifier.
_KNOWN = "Only plain ResNet-18, -34 and -50 can be imported."


def import_run(
    file: str, workdir: str, changes: dict[str, Any], prefix: str | None, head: str | None
) -> None:
    path = paths.locate(workdir)
    if checkpoint.steps(path):
        raise InputError(f"{path} already holds a run; choose another --workdir.")
    for key, value in changes.items():
        if key not in _SETTABLE or value == AUTO:
            raise InputError(f"import cannot set {key}={value}; it takes {', '.join(_SETTABLE)}.")
    tensors = _one_network(tensor_files.read(Path(file).expanduser()), file, prefix)
    config = updated(_config_of(tensors, head), changes)
    validate(config)
    weights = _weights(config, tensors, file)
    with layout.claim(path):
        layout.write_manifest(path, layout.Manifest(config, 0, {}))
        layout.write_ids(path, [])
        with checkpoint.Saver(path, keep=1) as saver:
            saver.write(0, weights)
    data, model = config.data, config.model
    log.info(
        f"Imported a {model.name} into {path}. It embeds by its "
        f"{'fc layer' if model.head == 'linear' else 'pooled features'}, in {model.dim} numbers, "
        f"at {data.image_size} px with mean {data.mean} and std {data.std}."
    )


def _one_network(tensors: Tensors, file: str, prefix: str | None) -> Tensors:
    found = [name.removesuffix(_LANDMARK) for name in tensors if name.endswith(_LANDMARK)]
    if not found:
        raise InputError(f"{file} holds no ResNet: it has no {_LANDMARK}. {_KNOWN}")
    chosen = [p for p in found if prefix is None or p.rstrip(".") == prefix.rstrip(".")]
    if len(chosen) != 1:
        raise InputError(f"{file} holds networks under {found}; choose one with --prefix.")
    return {k.removeprefix(chosen[0]): x for k, x in tensors.items() if k.startswith(chosen[0])}


def _config_of(tensors: Tensors, head: str | None) -> ConfigDict:
    bottleneck, deep = "layer1.0.conv3.weight" in tensors, "layer1.2.conv1.weight" in tensors
    small = np.shape(tensors.get("conv1.weight", 0))[-1:] == (3,)
    outputs = len(tensors.get("fc.bias", ()))
    if head == "keep" and not outputs:
        raise InputError("--head=keep needs fc.weight and fc.bias, which the file lacks.")
    keep = head == "keep" if head else outputs in _EMBEDDING_SIZES
    changes = {
        "data.source": "",
        "model.name": "resnet50" if bottleneck else "resnet34" if deep else "resnet18",
        "model.head": "linear" if keep else "none",
        "model.dim": outputs if keep else 2048 if bottleneck else 512,
    }
    return updated(preset("cifar10" if small else "imagenet"), changes)


def _weights(config: ConfigDict, tensors: Tensors, file: str) -> dict[str, Any]:
    unused = {name for name in tensors if name.startswith("layer") and "num_batches" not in name}

    def take(path: Any, ours: np.ndarray) -> np.ndarray:
        name, shape = torchvision.name_of(path[1:]), torchvision.to_theirs(ours).shape
        if name not in tensors or tensors[name].shape != shape:
            raise InputError(f"{file} has no {name} of shape {list(shape)}. {_KNOWN}")
        if not np.isfinite(tensors[name]).all():
            raise InputError(f"{file} has values in {name} that are not finite.")
        unused.discard(name)
        return torchvision.to_ours(tensors[name])

    untrained = encoder.build(architecture(config), training=False)
    weights = jax.tree.map_with_path(take, {"params": untrained.params, "stats": untrained.stats})
    if unused:
        raise InputError(f"{file} has {min(unused)}, which a {config.model.name} lacks. {_KNOWN}")
    return weights
