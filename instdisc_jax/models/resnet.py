"""ResNets with torchvision's arithmetic and, block numbers aside, its names."""

from flax import nnx
from jaxtyping import Array

from instdisc_jax.models.layers import Layers, Maps, conv_bn, grouped, max_pool, ungrouped

# Blocks in each stage, and whether they are bottlenecks.
RESNETS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}


def stage_of(layer: str) -> int:
    """Returns the stage of a ResNet's layer, by its name in the weights. The stem's is 0."""
    return int(layer[len("layer")]) if layer.startswith("layer") else 0


class Block(nnx.Module):
    def __init__(self, layers: Layers, inputs: int, width: int, stride: int, bottleneck: bool):
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        else:
            shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        self.depth = len(shapes)
        for number, shape in enumerate(shapes, 1):
            setattr(self, f"conv{number}", layers.conv(*shape))
            setattr(self, f"bn{number}", layers.norm(shape[1]))
        self.projects = stride != 1 or inputs != self.outputs
        if self.projects:
            self.downsample_conv = layers.conv(inputs, self.outputs, 1, stride)
            self.downsample_bn = layers.norm(self.outputs)

    def __call__(self, x: Maps) -> Maps:
        shortcut = x
        if self.projects:
            shortcut = conv_bn(self.downsample_conv, self.downsample_bn, x, relu=False)
        for number in range(1, self.depth + 1):
            conv, bn = getattr(self, f"conv{number}"), getattr(self, f"bn{number}")
            x = conv_bn(conv, bn, x, shortcut if number == self.depth else None)
        return x


class ResNet(nnx.Module):
    def __init__(self, layers: Layers, name: str, small_stem: bool, stages: int = 4):
        depths, bottleneck = RESNETS[name]
        self.depths = depths[:stages]
        self.small_stem, self.kernels = small_stem, layers.kernels
        self.conv1 = layers.conv(layers.channels, 64, *((3, 1) if small_stem else (7, 2)))
        self.bn1 = layers.norm(64)
        self.width = 64
        for stage, depth in enumerate(self.depths, 1):
            for number in range(depth):
                stride = 2 if stage > 1 and number == 0 else 1
                block = Block(layers, self.width, 32 * 2**stage, stride, bottleneck)
                setattr(self, f"layer{stage}_{number}", block)
                self.width = block.outputs

    def __call__(self, x: Maps) -> dict[str, Array]:
        x = conv_bn(self.conv1, self.bn1, grouped(x, self.kernels))
        outputs = {"conv1": ungrouped(x)}
        if not self.small_stem:
            x = max_pool(x, 3, 1, self.kernels)
        for stage, depth in enumerate(self.depths, 1):
            for number in range(depth):
                x = getattr(self, f"layer{stage}_{number}")(x)
            outputs[f"conv{stage + 1}"] = ungrouped(x)
        return outputs | {"pooled": ungrouped(x).mean((1, 2))}
