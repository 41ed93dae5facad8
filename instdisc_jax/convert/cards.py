"""What timm's and Transformers' config files say of a model, as our config keys.

Weights alone do not show a blurred pooling, another activation or the number of heads. So only
the variants named here pass.
"""

import re
from typing import Any

from instdisc_jax.errors import InputError
from instdisc_jax.models.vit import HEAD_WIDTH

KNOWN = "Plain ResNets of 18 to 152 layers, ViT and DINOv2 can be imported."

_TIMM = re.compile(
    r"(tv_|ssl_|swsl_)?resnet(18|34|50|101|152)(_v1b)?"
    r"|(vit|deit)_(tiny|small|base|large)_patch\d+_(224|384|dinov2)"
)
# Arguments that show in the weights, or matter only in training.
_HARMLESS = re.compile(r"num_classes|in_chans|img_size|init_values|\w*drop\w*_rate")
_FILTERS = {2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.
# The only value that we compute, which is also Transformers' default.
_TRANSFORMERS: dict[str, dict[str, Any]] = {
    "resnet": {"hidden_act": "relu", "downsample_in_bottleneck": False},
    "vit": {"hidden_act": "gelu"},
    "dinov2": {"hidden_act": "gelu", "use_swiglu_ffn": False},
}
_TRANSFORMERS["resnet"]["downsample_in_first_stage"] = False

Card = dict[str, Any]


def _require(holds: Any, source: str, what: str) -> None:
    if not holds:
        raise InputError(f"{source} has {what}, which we would compute wrongly. {KNOWN}")


def require_plain(source: str, architecture: str) -> None:
    _require(_TIMM.fullmatch(architecture.partition(".")[0]), source, f"a {architecture}")


def of_timm(source: str, card: Card) -> dict[str, Any]:
    require_plain(source, card["architecture"])
    pixels, pooling = card.get("pretrained_cfg") or card, card.get("global_pool")
    usual = "avg" if "resnet" in card["architecture"] else "token"
    arguments = card.get("model_args") or {}
    for key, value in ({"global_pool": pooling or usual} | arguments).items():
        _require(
            _HARMLESS.fullmatch(key) or (key, value) == ("global_pool", usual),
            source,
            f"{key}={value}",
        )
    _, height, width = pixels["input_size"]
    _require(height == width, source, f"input_size={pixels['input_size']}")
    _require(pixels.get("crop_mode", "center") == "center", source, "a crop_mode other than center")
    keys = "image_size", "eval_crop", "eval_fit", "eval_filter", "mean", "std"
    values = height, pixels["crop_pct"], "round", pixels["interpolation"]
    return {"data": dict(zip(keys, (*values, pixels["mean"], pixels["std"]), strict=True))}


def require_transformers(source: str, card: Card) -> None:
    kind = card.get("model_type")
    _require(kind in _TRANSFORMERS, source, f"model_type={kind}")
    for key, ours in _TRANSFORMERS[str(kind)].items():
        _require(card.get(key, ours) == ours, source, f"{key}={card.get(key)}")
    heads = card.get("num_attention_heads", 12)
    _require(
        kind == "resnet" or heads * HEAD_WIDTH == card["hidden_size"], source, f"{heads} heads"
    )


def of_transformers(source: str, card: Card, pixels: Card) -> dict[str, Any]:
    """`pixels` is its preprocessor's config."""

    def side(size: Any) -> int:
        sides = {x for x in size.values() if x} if isinstance(size, dict) else {size}
        _require(len(sides) == 1, source, f"an input of {size}")
        return sides.pop()

    size, crop, fit = side(pixels["size"]), 1.0, "whole"
    if pixels.get("do_center_crop"):
        _require("shortest_edge" in str(pixels["size"]), source, "a crop of a squashed picture")
        size, crop, fit = side(pixels["crop_size"]), side(pixels["crop_size"]) / size, "floor"
    elif "crop_pct" in pixels and size < 384:  # As ConvNeXt's preprocessor decides.
        crop, fit = pixels["crop_pct"], "floor"
    for step in "do_resize", "do_rescale", "do_normalize":
        _require(pixels.get(step, True), source, f"{step}=False")
    _require(
        abs(255 * pixels.get("rescale_factor", 1 / 255) - 1) < 1e-6, source, "a rescale_factor"
    )
    _require(pixels.get("resample", 2) in _FILTERS, source, f"resample={pixels.get('resample')}")
    data = {"image_size": size, "eval_crop": crop, "eval_fit": fit}
    data |= {"eval_filter": _FILTERS[pixels.get("resample", 2)]}
    data |= {"mean": pixels["image_mean"], "std": pixels["image_std"]}
    epsilon = card.get("layer_norm_eps", 1e-12 if card["model_type"] == "vit" else 1e-6)
    return {"data": data, "model.epsilon": epsilon}
