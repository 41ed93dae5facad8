"""Translates timm's and Transformers' config files into our config keys.

Weights alone do not show a blurred pooling, another activation or the number of heads. So only
the variants named here pass.
"""

import re
from typing import Any

from instdisc_jax.errors import InputError
from instdisc_jax.models.vit import HEAD_WIDTH

SUPPORTED = "Plain ResNets of 18 to 152 layers, ViT and DINOv2 can be imported."

_TIMM = re.compile(
    r"(tv_|ssl_|swsl_)?resnet(18|34|50|101|152)(_v1b)?"
    r"|(vit|deit)_(tiny|small|base|large)_patch\d+_(224|384|dinov2)"
)
# Arguments that show in the weights, or matter only in training.
_IRRELEVANT_ARGUMENTS = re.compile(r"num_classes|in_chans|img_size|init_values|\w*drop\w*_rate")
_FILTERS = {2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.
# The only value that we compute, which is also Transformers' default.
_TRANSFORMERS: dict[str, dict[str, Any]] = {
    "resnet": {"hidden_act": "relu", "downsample_in_bottleneck": False},
    "vit": {"hidden_act": "gelu"},
    "dinov2": {"hidden_act": "gelu", "use_swiglu_ffn": False},
}
_TRANSFORMERS["resnet"]["downsample_in_first_stage"] = False

Card = dict[str, Any]


def _require(supported: Any, source: str, what: str) -> None:
    if not supported:
        raise InputError(f"{source} has {what}, which we would compute wrongly. {SUPPORTED}")


def require_supported(source: str, architecture: str) -> None:
    _require(_TIMM.fullmatch(architecture.partition(".")[0]), source, f"a {architecture}")


def from_timm(source: str, card: Card) -> dict[str, Any]:
    """Returns the keys for a timm model's preprocessing."""
    require_supported(source, card["architecture"])
    preprocessor, pooling = card.get("pretrained_cfg") or card, card.get("global_pool")
    usual = "avg" if "resnet" in card["architecture"] else "token"
    arguments = card.get("model_args") or {}
    for key, value in ({"global_pool": pooling or usual} | arguments).items():
        _require(
            _IRRELEVANT_ARGUMENTS.fullmatch(key) or (key, value) == ("global_pool", usual),
            source,
            f"{key}={value}",
        )
    _, height, width = preprocessor["input_size"]
    _require(height == width, source, f"input_size={preprocessor['input_size']}")
    _require(
        preprocessor.get("crop_mode", "center") == "center", source, "a crop_mode other than center"
    )
    keys = "image_size", "eval_crop", "eval_fit", "eval_filter", "mean", "std"
    values = height, preprocessor["crop_pct"], "round", preprocessor["interpolation"]
    return {
        "data": dict(zip(keys, (*values, preprocessor["mean"], preprocessor["std"]), strict=True))
    }


def require_transformers(source: str, card: Card) -> None:
    kind = card.get("model_type")
    _require(kind in _TRANSFORMERS, source, f"model_type={kind}")
    for key, ours in _TRANSFORMERS[str(kind)].items():
        _require(card.get(key, ours) == ours, source, f"{key}={card.get(key)}")
    heads = card.get("num_attention_heads", 12)
    _require(
        kind == "resnet" or heads * HEAD_WIDTH == card["hidden_size"], source, f"{heads} heads"
    )


def from_transformers(source: str, card: Card, preprocessor: Card) -> dict[str, Any]:
    """Returns the keys for a Transformers model, given its config and its preprocessor's."""

    def side(size: Any) -> int:
        sides = {x for x in size.values() if x} if isinstance(size, dict) else {size}
        _require(len(sides) == 1, source, f"an input of {size}")
        return sides.pop()

    size, crop, fit = side(preprocessor["size"]), 1.0, "whole"
    if preprocessor.get("do_center_crop"):
        _require(
            "shortest_edge" in str(preprocessor["size"]), source, "a crop of a squashed picture"
        )
        size, crop, fit = (
            side(preprocessor["crop_size"]),
            side(preprocessor["crop_size"]) / size,
            "floor",
        )
    elif "crop_pct" in preprocessor and size < 384:  # As ConvNeXt's preprocessor decides.
        crop, fit = preprocessor["crop_pct"], "floor"
    for step in "do_resize", "do_rescale", "do_normalize":
        _require(preprocessor.get(step, True), source, f"{step}=False")
    _require(
        abs(255 * preprocessor.get("rescale_factor", 1 / 255) - 1) < 1e-6,
        source,
        "a rescale_factor",
    )
    _require(
        preprocessor.get("resample", 2) in _FILTERS,
        source,
        f"resample={preprocessor.get('resample')}",
    )
    data = {"image_size": size, "eval_crop": crop, "eval_fit": fit}
    data |= {"eval_filter": _FILTERS[preprocessor.get("resample", 2)]}
    data |= {"mean": preprocessor["image_mean"], "std": preprocessor["image_std"]}
    epsilon = card.get("layer_norm_eps", 1e-12 if card["model_type"] == "vit" else 1e-6)
    return {"data": data, "model.epsilon": epsilon}
