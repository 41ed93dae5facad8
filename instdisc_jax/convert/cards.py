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
# What a preprocessor does unless its file says otherwise, by the start of its class's name.
_PREPROCESSORS: dict[str, dict[str, Any]] = {
    "ConvNext": {"default_to_square": False, "resample": 3, "crop_pct": 224 / 256},
    "Bit": {"default_to_square": False, "resample": 3, "do_center_crop": True, "crop_size": 224},
}
_PREPROCESSORS["CLIP"] = _PREPROCESSORS["Bit"]
_PREPROCESSORS["DeiT"] = _PREPROCESSORS["Bit"] | {"default_to_square": True}
_USUAL_PREPROCESSORS = {"resnet": "ConvNext", "dinov2": "Bit", "vit": "ViT"}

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


def _framing(source: str, kind: str, preprocessor: Card) -> tuple[int, float, str]:
    """Returns the side of the square that a preprocessor makes, the crop's share, and the fit."""

    def side(size: Any) -> int:
        sides = size if isinstance(size, list) else [size]
        if isinstance(size, dict):
            keys = {key for key, x in size.items() if x}
            sides = [size[x] for x in keys if keys in ({"height", "width"}, {"shortest_edge"})]
        _require(len(set(sides)) == 1, source, f"an input of {size}")
        return sides[0]

    given, cropped = preprocessor["size"], preprocessor.get("do_center_crop")
    size = side(given)
    if isinstance(given, int):
        keeps_shape = not preprocessor.get("default_to_square", True)
    else:
        keeps_shape = isinstance(given, dict) and bool(given.get("shortest_edge"))
    if kind == "ConvNext" and keeps_shape:
        _require(not cropped or side(preprocessor["crop_size"]) == size, source, "two crops")
        return (size, preprocessor["crop_pct"], "floor") if size < 384 else (size, 1.0, "whole")
    if cropped:
        crop = side(preprocessor["crop_size"])
        _require(keeps_shape or crop == size, source, "a crop of a squashed picture")
        _require(crop <= size, source, "a crop that is larger than the picture")
        return crop, crop / size, "floor" if keeps_shape else "whole"
    if keeps_shape:
        raise InputError(
            f"{source} resizes by shortest_edge and has no central crop, so its inputs keep their "
            "shapes, and ours are square. To accept a crop, set do_center_crop to true and "
            f"crop_size to {size} in its preprocessor_config.json."
        )
    return size, 1.0, "whole"


def from_transformers(source: str, card: Card, preprocessor: Card) -> dict[str, Any]:
    """Returns the keys for a Transformers model, given its config and its preprocessor's."""
    name = preprocessor.get("image_processor_type") or preprocessor.get("feature_extractor_type")
    kind = re.sub("(ImageProcessor|FeatureExtractor).*", "", name or "")
    kind = kind or _USUAL_PREPROCESSORS[card["model_type"]]
    given = {key: x for key, x in preprocessor.items() if x is not None}
    preprocessor = _PREPROCESSORS.get(kind, {}) | given
    size, crop, fit = _framing(source, kind, preprocessor)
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
