"""Renames other projects' weights to the names that `torchvision.name_of` gives."""

import re
from typing import Any

import numpy as np

from instdisc_jax.convert.tensor_files import Tensors

_NORM = {"convolution": "conv", "normalization": "bn"}
_RENAMES: list[tuple[str, Any]] = [
    # Transformers' ResNet.
    (r"embedder\.embedder\.(\w+)", lambda m: f"{_NORM[m[1]]}1"),
    (r"encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}"),
    (r"\.layer\.(\d)\.(convolution|normalization)", lambda m: f".{_NORM[m[2]]}{int(m[1]) + 1}"),
    # Transformers' ResNet, and the paper's network for CIFAR-10.
    (r"\.shortcut\.(convolution|0)", ".downsample.0"),
    (r"\.shortcut\.(normalization|1)", ".downsample.1"),
    (r"\blinear\.(weight|bias)$", r"fc.\1"),
    # Transformers' and timm's ViT and DINOv2.
    (r"embeddings\.patch_embeddings\.projection|patch_embed\.proj", "embed"),
    (r"embeddings\.position_embeddings|pos_embed", "positions"),
    (r"embeddings\.cls_token", "cls_token"),
    (r"encoder\.layer\b", "blocks"),
    (r"attention\.attention\.|attn\.|mlp\.(?=fc\d)", ""),
    (r"attention\.output\.dense", "proj"),
    (r"intermediate\.dense", "fc1"),
    (r"output\.dense", "fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"\blayernorm\b", "norm"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
]


def rename_all(tensors: Tensors) -> Tensors:
    def rename(name: str) -> str:
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): x for name, x in tensors.items()}


def fold_vit(vit: Tensors) -> Tensors:
    """Returns a ViT's weights in our form.

    The class token is added to the first position, layer scales are multiplied into the layers
    before them, and q, k and v share one matrix.
    """
    vit = dict(vit)
    for name in [name for name in vit if ".query." in name]:
        parts = (vit.pop(name.replace("query", x)) for x in ("query", "key", "value"))
        vit[name.replace("query", "qkv")] = np.concatenate(list(parts))
    for name in [name for name in vit if re.search(r"ls[12]\.gamma$", name)]:
        scale, layer = vit.pop(name), name[:-9] + ("proj" if "ls1" in name else "fc2")
        vit[f"{layer}.weight"] = vit[f"{layer}.weight"] * scale[:, None]
        vit[f"{layer}.bias"] = vit[f"{layer}.bias"] * scale
    positions = vit.pop("positions")[0].copy()
    positions[0] += vit.pop("cls_token").ravel()
    kernel = vit["embed.weight"].transpose(0, 2, 3, 1)
    return vit | {"positions": positions, "embed.weight": kernel.reshape(len(kernel), -1)}
