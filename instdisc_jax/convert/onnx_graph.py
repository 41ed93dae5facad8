"""Builds an ONNX graph from nodes, in the forms that runtimes are quick at.

JAX spells LayerNorm, softmax, GELU and ReLU in small operations, and keeps channels last. Runtimes
have kernels for the whole operations, and fuse layers only with channels first.
"""

import dataclasses
import hashlib
import itertools
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
ELEMENTWISE = "Add Sub Mul Div Max Min Neg Exp Log Sqrt Tanh Erf".split()

_numbers = itertools.count()


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """An operator, or with no inputs the graph's input of this name."""

    kind: str
    inputs: tuple["Value", ...] = ()
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    number: int = dataclasses.field(default_factory=_numbers.__next__)  # Above its inputs'.


Value = Node | np.ndarray


def op(kind: str, *inputs: Any, **options: Any) -> Value:
    """Returns the operator's output, rewritten if there is a quicker form of it."""
    node = Node(kind, tuple(x if isinstance(x, Node) else np.asarray(x) for x in inputs), options)
    for rule in _merged, _channels_first, _maximum, _gelu, _softmax, _layer_norm:
        if (found := rule(node)) is not None:
            return found
    return node


def _equals(x: Value, number: float) -> bool:
    return isinstance(x, np.ndarray) and not x.ndim and x == np.float32(number)


def _merged(node: Node) -> Value | None:
    """Takes two changes of shape as one."""
    match node:
        case Node("Transpose", [np.ndarray() as x], {"perm": order}):
            return x.transpose(order)
        case Node("Transpose", [x], {"perm": order}) if list(order) == sorted(order):
            return x
        case Node("Transpose", [Node("Transpose", [x], {"perm": first})], {"perm": second}):
            return op("Transpose", x, perm=tuple(first[n] for n in second))
        case Node("Reshape", [Node("Reshape", [x, _]), shape]):
            return op("Reshape", x, shape)
    return None


def _channels_first(node: Node) -> Value | None:
    """Delays the return to channels last, so that the next convolution undoes it."""
    if node.kind not in ELEMENTWISE:
        return None
    nodes = [x for x in node.inputs if isinstance(x, Node)]
    if any(x.options.get("perm") != CHANNELS_LAST for x in nodes):
        return None
    inputs = [
        op("Transpose", x, perm=CHANNELS_FIRST) if isinstance(x, Node) or x.ndim else x
        for x in node.inputs
    ]
    return op("Transpose", op(node.kind, *inputs), perm=CHANNELS_LAST)


def _maximum(node: Node) -> Value | None:
    match node:
        case Node("Max", [x, floor]) if _equals(floor, 0):
            return op("Relu", x)
        case Node("Max", [floor, x]) if _equals(floor, -np.inf):  # JAX's softmax has one.
            return x
    return None


def _gelu(node: Node) -> Value | None:
    """Spells x (1/2 + 1/2 erf(x / √2)) as runtimes recognise it. Opset 17 has no operator."""
    match node:
        case Node(
            "Mul", [x, Node("Add", [a, Node("Mul", [b, Node("Erf", [Node("Mul", [y, c])])])])]
        ):
            if x is y and _equals(a, 0.5) and _equals(b, 0.5) and _equals(c, 0.5**0.5):
                erf = op("Erf", op("Div", x, np.float32(2**0.5)))
                return op("Mul", op("Mul", x, op("Add", erf, np.float32(1))), a)
    return None


def _reduced(value: Value, kind: str) -> Value | None:
    """Returns x, if the value is this reduction of x along its last axis, which it keeps."""
    match value:
        case Node("Unsqueeze", [Node(found, [x, *inputs], options), new]) if found == kind:
            axes: list[Any] = [inputs[0] if inputs else options["axes"], new]
            return x if all(np.array_equal(each, [-1]) for each in axes) else None
    return None


def _softmax(node: Node) -> Value | None:
    match node:
        case Node("Div", [Node("Exp", [Node("Sub", [x, peak])]) as weights, total]):
            if _reduced(peak, "ReduceMax") is x and _reduced(total, "ReduceSum") is weights:
                return op("Softmax", x, axis=-1)
    return None


def _averaged(value: Value, width: int) -> Value | None:
    """Returns x, if the value is the mean of x along a last axis of this width."""
    match value:
        case Node("Div", [total, count]) if _equals(count, width):
            return _reduced(total, "ReduceSum")
    return None


def _standardised(value: Value, width: int) -> tuple[Value, float] | None:
    """Returns x and ε, if the value is (x - mean) / √(variance + ε) along the last axis."""
    match value:
        case Node("Mul", [Node("Sub", [x, mean]) as centred, Node("Reciprocal", [root])]):
            pass
        case _:
            return None
    match root:
        case Node("Sqrt", [Node("Add", [variance, np.ndarray(ndim=0) as epsilon])]):
            match _averaged(variance, width):
                case Node("Pow", [y, power]) if y is centred and _equals(power, 2):
                    return (x, float(epsilon)) if _averaged(mean, width) is x else None
    return None


def _layer_norm(node: Node) -> Value | None:
    match node:
        case Node("Add", [Node("Mul", [y, np.ndarray() as scale]), np.ndarray() as bias]):
            along_last_axis = scale.shape == bias.shape and scale.shape[-1:] == (scale.size,)
            if along_last_axis and (found := _standardised(y, scale.size)):
                x, epsilon = found
                return op("LayerNormalization", x, scale.ravel(), bias.ravel(), epsilon=epsilon)
    return None


def _needed(outputs: list[Node]) -> list[Node]:
    """Returns the operators that lead to the outputs, each after its inputs."""
    found, waiting = set(), list(outputs)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [x for x in node.inputs if isinstance(x, Node)]
    return sorted((node for node in found if node.inputs), key=lambda node: node.number)


def write(graph: onnx.GraphProto, outputs: dict[str, Value]) -> None:
    """Adds what the named outputs need to the graph."""
    last = {Node("Identity", (x,)): name for name, x in outputs.items()}
    nodes, constants = _needed(list(last)), dict[str, onnx.TensorProto]()
    names = {node: f"{node.kind}{n}" for n, node in enumerate(nodes)} | last

    def name_of(x: Value) -> str:
        if isinstance(x, Node):
            return names.get(x, x.kind)
        # Equal constants, as for an image and its mirror image, are stored once.
        tensor = numpy_helper.from_array(x)
        tensor.name = f"w{hashlib.sha256(tensor.SerializeToString()).hexdigest()[:16]}"
        return constants.setdefault(tensor.name, tensor).name

    for node in nodes:
        inputs = list(map(name_of, node.inputs))
        made = [names[node], *[f"{names[node]}_indices"] * (node.kind == "TopK")]
        graph.node.append(helper.make_node(node.kind, inputs, made, **node.options))
    graph.initializer.extend(constants.values())
