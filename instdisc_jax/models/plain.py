"""Backbones without shortcuts: the paper's AlexNet and VGG16 with BatchNorm, and two small ones."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from instdisc_jax.models.layers import Layers, Maps, Unit, grouped, max_pool, pool_to, ungrouped


class Stage(NamedTuple):
    widths: tuple[int, ...]  # One convolution each.
    size: int = 3
    stride: int = 1  # Of the first convolution.
    padding: int | None = None
    pool: int = 0  # The window of the max-pool that follows, if any.


class Plan(NamedTuple):
    stages: tuple[Stage, ...]
    grid: int  # The last map is averaged to grid × grid and flattened,
    dense: tuple[int, ...]  # and then goes through layers of these widths.


PLANS = {
    "alexnet": Plan(
        (
            Stage((64,), size=11, stride=4, padding=2, pool=3),
            Stage((192,), size=5, pool=3),
            Stage((384,)),
            Stage((256,)),
            Stage((256,), pool=3),
        ),
        grid=6,
        dense=(4096, 4096),
    ),
    "vgg16": Plan(
        tuple(
            Stage((width,) * depth, pool=2)
            for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]
        ),
        grid=7,
        dense=(4096, 4096),
    ),
    # For a CPU. Keeping the grid, rather than averaging it away, is what makes it accurate.
    "tiny": Plan(tuple(Stage((width,), stride=2) for width in (16, 32, 64)), grid=4, dense=(256,)),
    # For small images on an accelerator: few layers, and most of the work at low resolution.
    "compact": Plan(
        (Stage((64,)), *(Stage((width, width), stride=2) for width in (128, 256, 512))),
        grid=1,
        dense=(),
    ),
}


class Plain(nnx.Module):
    def __init__(self, layers: Layers, name: str):
        self.name, self.kernels = name, layers.kernels
        plan, width = PLANS[name], layers.channels
        for number, stage in enumerate(plan.stages, 1):
            for depth, outputs in enumerate(stage.widths):
                stride = 1 if depth else stage.stride
                conv = layers.conv(width, outputs, stage.size, stride, stage.padding)
                setattr(self, f"conv{number}_{depth}", Unit(layers, conv))
                width = outputs
        width *= plan.grid**2
        for number, outputs in enumerate(plan.dense, 1):
            setattr(self, f"dense{number}", Unit(layers, layers.linear(width, outputs, bias=False)))
            width = outputs
        self.width = width

    def __call__(self, x: Maps) -> dict[str, Array]:
        plan, outputs = PLANS[self.name], {}
        x = grouped(x, self.kernels)
        for number, stage in enumerate(plan.stages, 1):
            for depth in range(len(stage.widths)):
                x = getattr(self, f"conv{number}_{depth}")(x)
            outputs[f"conv{number}"] = ungrouped(x)
            if stage.pool:
                x = max_pool(x, stage.pool, 0, self.kernels)
        x = ungrouped(x)
        grid = x = pool_to(x, plan.grid).reshape(len(x), -1)
        for number in range(1, len(plan.dense) + 1):
            x = getattr(self, f"dense{number}")(x)
        if self.name == "tiny":  # The others' grids are too wide to fit a read-out to.
            outputs["inner"] = jnp.concatenate([grid, x], -1)
        return outputs | {"pooled": x}
