"""Any encoder as an ONNX model that takes batches of any size."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from instdisc_jax.convert.torchvision import to_theirs
from instdisc_jax.models import layers
from instdisc_jax.models.plain import PLANS
from instdisc_jax.models.resnet import RESNETS
from instdisc_jax.run import Run

_OPSET, _IR_VERSION = 17, 8  # Of ONNX 1.12, so that older runtimes can load it.


class _Graph:
    """Values are known by name. Layers take the dotted name of their weights."""

    def __init__(self, run: Run):
        self.run = run
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = output or f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, x: np.ndarray) -> str:
        name = f"w{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(x, np.float32), name))
        return name

    def weights(self, name: str) -> dict[str, Any]:
        params, stats = self.run.params, self.run.stats
        for key in name.split("."):
            params, stats = params[key], stats.get(key, {})
        return stats | params

    def conv(self, x: str, name: str, stride: int = 1, padding: int | None = None) -> str:
        kernel = self.weights(name)["kernel"]
        pads = [len(kernel) // 2 if padding is None else padding] * 4
        return self.op("Conv", x, to_theirs(kernel), strides=[stride] * 2, pads=pads)

    def linear(self, x: str, name: str) -> str:
        weights = self.weights(name)
        x = self.op("MatMul", x, weights["kernel"])
        return self.op("Add", x, weights["bias"]) if "bias" in weights else x

    def norm(self, x: str, name: str, relu: bool = True) -> str:
        weights = [self.weights(name)[key] for key in ("scale", "bias", "mean", "var")]
        x = self.op("BatchNormalization", x, *weights, epsilon=layers.BN_EPSILON)
        return self.op("Relu", x) if relu else x

    def dense(self, x: str, name: str) -> str:
        return self.norm(self.linear(x, f"{name}.layer"), f"{name}.bn")

    def max_pool(self, x: str, size: int, padding: int = 0) -> str:
        return self.op("MaxPool", x, kernel_shape=[size] * 2, strides=[2, 2], pads=[padding] * 4)


def _resnet(g: _Graph, x: str) -> str:
    depths, bottleneck = RESNETS[g.run.config.model.name]
    small = g.run.config.model.stem == "small"
    x = g.norm(g.conv(x, "backbone.conv1", 1 if small else 2), "backbone.bn1")
    x = x if small else g.max_pool(x, 3, padding=1)
    for stage, depth in enumerate(depths, 1):
        for number in range(depth):
            block, stride = f"backbone.layer{stage}_{number}", 2 if stage > 1 and not number else 1
            shortcut, strides = x, (1, stride, 1) if bottleneck else (stride, 1)
            if "downsample_conv" in g.weights(block):
                shortcut = g.conv(x, f"{block}.downsample_conv", stride)
                shortcut = g.norm(shortcut, f"{block}.downsample_bn", relu=False)
            for n, step in enumerate(strides, 1):
                x = g.norm(g.conv(x, f"{block}.conv{n}", step), f"{block}.bn{n}", n < len(strides))
            x = g.op("Relu", g.op("Add", x, shortcut))
    return g.op("Flatten", g.op("GlobalAveragePool", x))


def _plain(g: _Graph, x: str) -> str:
    plan, side = PLANS[g.run.config.model.name], g.run.config.data.image_size
    for number, stage in enumerate(plan.stages, 1):
        padding = stage.size // 2 if stage.padding is None else stage.padding
        for depth in range(len(stage.widths)):
            unit, stride = f"backbone.conv{number}_{depth}", 1 if depth else stage.stride
            x = g.norm(g.conv(x, f"{unit}.layer", stride, padding), f"{unit}.bn")
            side = (side + 2 * padding - stage.size) // stride + 1
        if 0 < stage.pool <= side:
            x, side = g.max_pool(x, stage.pool), (side - stage.pool) // 2 + 1
    cells = layers.pooling_matrix(side, plan.grid)
    x = g.op("MatMul", cells, g.op("MatMul", x, cells.T))
    x = g.op("Flatten", g.op("Transpose", x, perm=[0, 2, 3, 1]))
    for number in range(1, len(plan.dense) + 1):
        x = g.dense(x, f"backbone.dense{number}")
    return x


def model_of(run: Run) -> onnx.ModelProto:
    g, data, head = _Graph(run), run.config.data, run.config.model.head
    mean, std = (np.reshape(x, (3, 1, 1)) for x in (data.mean, data.std))
    backbone = _resnet if run.config.model.name in RESNETS else _plain
    x = g.op(
        "Identity", backbone(g, g.op("Div", g.op("Sub", "images", mean), std)), output="pooled"
    )
    x = g.dense(x, "hidden") if head == "mlp" else x
    g.op("LpNormalization", x if head == "none" else g.linear(x, "head"), output="embedding")

    def value(name: str, *shape: int | None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])

    size = data.image_size
    outputs = [value("embedding", run.config.model.dim), value("pooled", None)]
    graph = helper.make_graph(g.nodes, "encoder", [value("images", 3, size, size)], outputs)
    graph.initializer.extend(g.constants)
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="instdisc_jax",
        doc_string=(
            f"Input 'images': float32 [batch, 3, {size}, {size}], RGB from 0 to 1: each picture's "
            f"central square, {data.eval_crop:.1%} of its short side, resized by area. The model "
            "normalises pixels itself. Outputs: 'embedding', of unit length, and 'pooled'."
        ),
    )
