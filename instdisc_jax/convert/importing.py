"""Reads a pretrained encoder, and makes of it a run that has no images."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from instdisc_jax.config import flatten, preset, updated, validate
from instdisc_jax.convert import cards, dialects, hub, tensor_files, torchvision
from instdisc_jax.convert.cards import SUPPORTED
from instdisc_jax.convert.tensor_files import Tensors
from instdisc_jax.data import paths
from instdisc_jax.errors import InputError
from instdisc_jax.models import encoder, vit
from instdisc_jax.models.resnet import RESNETS
from instdisc_jax.runs import checkpoint
from instdisc_jax.runs.embedding import architecture
from instdisc_jax.runs.snapshot import Pretrained, write_weights
from instdisc_jax.settings.checks import check_channels
from instdisc_jax.settings.keys import AUTO, HUB, Settings

log = logging.getLogger(__name__)

_RESNET, _VIT = "layer1.0.conv1.weight", "blocks.0.fc1.weight"
_BANK = "lemniscate._buffers.memory"  # In the paper's checkpoints.
_SETTABLE = tuple(f"data.{x}" for x in ("image_size", "eval_crop", "mean", "std", "white_level"))
_EMBEDDING_SIZES = (32, 64, 128, 256, 512, 1024, 2048)  # Any other fc is taken for a classifier.


def is_model(source: str) -> bool:
    """Returns whether `source` names a model on the Hub, or a folder downloaded from there."""
    return source.startswith(HUB) or Path(source, "config.json").expanduser().is_file()


def import_run(
    source: str, workdir: str, changes: dict[str, Any], prefix: str | None, head: str | None
) -> None:
    """Writes the model that `source` names as a run in `workdir`."""
    path = paths.locate(workdir)
    if checkpoint.steps(path):
        raise InputError(f"{path} already holds a run; choose another --workdir.")
    for key, value in changes.items():
        if key not in _SETTABLE or value == AUTO:
            raise InputError(f"import cannot set {key}={value}; it takes {', '.join(_SETTABLE)}.")
    settings, params, stats, bank = read(source, changes, prefix, head)
    write_weights(path, settings, {"params": params, "stats": stats, "bank": bank})
    data, model = settings.data, settings.model
    with_bank = f" and its bank of {len(bank)} rows" if len(bank) else ""
    output = "fc layer" if model.head == "linear" else "pooled features"
    log.info(
        f"Imported a {model.name}{with_bank} into {path}. It embeds by its {output}, "
        f"in {model.dim} numbers, at {data.image_size} px with mean {data.mean} and std {data.std}."
    )


def read(
    source: str,
    changes: dict[str, Any] | None = None,
    prefix: str | None = None,
    head: str | None = None,
) -> Pretrained:
    """Returns the model that `source` names, with `changes` made to its settings."""
    try:
        files, model_keys = _locate(source)
        all_tensors, metadata = tensor_files.read(*files)
        tensors = _select_network(dialects.rename_all(all_tensors), source, prefix)
        if _VIT in tensors and not model_keys:
            raise InputError(f"{source} holds a ViT; give its folder, which has its config.json.")
        _require_no_blur(source, metadata)
        if _VIT in tensors:
            config, tensors = _vit_config(tensors, source), dialects.fold_vit(tensors)
        else:
            config = _resnet_config(tensors, head or ("drop" if model_keys else None))
    except KeyError as error:
        raise InputError(f"{source} has no {error.args[0]}. {SUPPORTED}") from error
    config = updated(updated(config, model_keys), {"data.source": "", **(changes or {})})
    validate(config)
    bank = all_tensors.get(_BANK, np.zeros((0, 0), np.float32))
    fits = bank.shape[1:] == (config.model.dim,) and config.model.head == "linear"
    settings = Settings.of(flatten(config))
    check_channels(settings)
    return Pretrained(settings, *_weights(settings, tensors, source), bank if fits else bank[:0])


def _locate(source: str) -> tuple[list[Path], dict[str, Any]]:
    """Returns the files of weights, and the config keys that a whole model sets."""
    path = Path(source).expanduser()
    if source.startswith(HUB) or path.is_dir():
        model_keys = _read_config_files(source)  # It may refuse, before any weights are fetched.
        return hub.weight_files(source), model_keys
    folder = os.fspath(path.parent)
    if path.name in hub.WEIGHTS and is_model(folder):
        _read_config_files(folder, check_only=True)
    return hub.shards(folder, path.name) if path.name.endswith(hub.INDEX) else [path], {}


def _read_config_files(source: str, check_only: bool = False) -> dict[str, Any]:
    """Returns the config keys that a model's files set, or refuses a model that is not supported.

    With `check_only`, only config.json is needed.
    """
    card = hub.read_json(source, "config.json")
    if "architecture" in card:
        return cards.from_timm(source, card)
    if check_only and "model_type" not in card:
        return {}
    cards.require_transformers(source, card)
    if check_only:
        return {}
    return cards.from_transformers(source, card, hub.read_json(source, "preprocessor_config.json"))


def _require_no_blur(source: str, metadata: dict[str, Any]) -> None:
    """Refuses blurred pooling, which has no weights but shows in a PyTorch file's metadata."""
    blurred = any(re.search(r"_metadata\..*maxpool\.1\.", name) for name in metadata)
    if blurred or "blur" in str(metadata.get("arch")):
        cards.require_supported(source, "ResNet with blurred pooling")


def _select_network(tensors: Tensors, source: str, prefix: str | None) -> Tensors:
    found = [name.removesuffix(x) for name in tensors for x in (_RESNET, _VIT) if name.endswith(x)]
    if not found:
        raise InputError(f"{source} holds no ResNet or ViT. {SUPPORTED}")
    chosen = [p for p in found if prefix is None or p.rstrip(".") == prefix.rstrip(".")]
    if len(chosen) != 1:
        raise InputError(f"{source} holds networks under {found}; choose one with --prefix.")
    return {k.removeprefix(chosen[0]): x for k, x in tensors.items() if k.startswith(chosen[0])}


def _resnet_config(tensors: Tensors, head: str | None) -> ConfigDict:
    bottleneck, name = "layer1.0.conv3.weight" in tensors, "resnet18"
    for other, (depths, kind) in RESNETS.items():  # The deepest that fits.
        if kind == bottleneck and f"layer3.{depths[2] - 1}.conv1.weight" in tensors:
            name = other
    small = np.shape(tensors.get("conv1.weight", 0))[-1:] == (3,)
    outputs = len(tensors.get("fc.bias", ()))
    if head == "keep" and not outputs:
        raise InputError("--head=keep needs fc.weight and fc.bias, which the file lacks.")
    keep = head == "keep" if head else outputs in _EMBEDDING_SIZES
    model = {"name": name, "head": "linear" if keep else "none"}
    width = outputs if keep else 2048 if bottleneck else 512
    return updated(preset("cifar10" if small else "imagenet"), {"model": model, "model.dim": width})


def _vit_config(tensors: Tensors, source: str) -> ConfigDict:
    width, _, _, patch = tensors["embed.weight"].shape
    names = [name for name, shape in vit.VITS.items() if shape[0] == width]
    if not names:
        raise InputError(f"{source} is a ViT of width {width}, which we do not have. {SUPPORTED}")
    model = {"name": names[0], "patch": patch, "head": "none", "dim": width}
    return updated(preset("imagenet"), {"model": model})


def _weights(config: Settings, tensors: Tensors, source: str) -> tuple[Any, Any]:
    backbone_key = re.compile(r"(layer\d|blocks\.|reg|fc_norm|norm_pre|maxpool)(?!.*num_batches)")
    unused = set(filter(backbone_key.match, tensors))

    def take(path: Any, like: np.ndarray) -> np.ndarray:
        name, shape = torchvision.name_of(path[1:]), torchvision.to_torch_layout(like).shape
        if name == "backbone.positions":
            tensors[name] = vit.positions_for(tensors["positions"], len(like)).T
        if name not in tensors or tensors[name].shape != shape:
            raise InputError(f"{source} has no {name} of shape {list(shape)}. {SUPPORTED}")
        if not np.isfinite(tensors[name]).all():
            raise InputError(f"{source} has values in {name} that are not finite.")
        unused.discard(name)
        return torchvision.from_torch_layout(tensors[name])

    weights = jax.tree.map_with_path(take, encoder.build(architecture(config), training=False)[1:3])
    if unused:
        raise InputError(
            f"{source} has {min(unused)}, which a {config.model.name} lacks. {SUPPORTED}"
        )
    return weights
