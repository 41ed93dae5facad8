"""Translates an encoder's traced operations into an ONNX model for batches of any size.

jax2onnx would do this, but needs an older Orbax than ours.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper

from instdisc_jax.convert import onnx_graph
from instdisc_jax.convert.onnx_graph import CHANNELS_FIRST, CHANNELS_LAST, Node, Value, op
from instdisc_jax.errors import InputError
from instdisc_jax.models import encoder
from instdisc_jax.runs.snapshot import Snapshot

_OPSET, _IR_VERSION = 17, 8  # Of ONNX 1.12, so that older runtimes can load it.
_BATCH = 100_003  # We trace with this prime, so an axis that it divides is the batch's.
_ELEMENTWISE = {x.lower(): x for x in onnx_graph.ELEMENTWISE}
_ELEMENTWISE |= {"logistic": "Sigmoid", "ge": "GreaterOrEqual", "le": "LessOrEqual"}
_IMAGES = Node("images")

_ints = functools.partial(np.array, dtype=np.int64)


def _shape(sides: Sequence[int]) -> np.ndarray:
    """Returns the sides, with -1 for one that depends on the batch."""
    return _ints([n if n % _BATCH else -1 for n in sides])


def _reshape(x: Value, old: Sequence[int], new: Sequence[int]) -> Value:
    return x if tuple(old) == tuple(new) else op("Reshape", x, _shape(new))


def _product(equation: Any, x: list[Value]) -> Value:
    """Translates `dot_general` into MatMul, since runtimes are slow at Einsum."""
    summed, stacked = equation.params["dimension_numbers"]
    matrices, shapes = [], []
    for n, variable in enumerate(equation.invars):
        sides = variable.aval.shape
        free = [a for a in range(len(sides)) if a not in (*summed[n], *stacked[n])]
        rows, columns = (summed[n], free) if n else (free, summed[n])
        order = *stacked[n], *rows, *columns
        groups = *([a] for a in stacked[n]), rows, columns
        shapes.append([math.prod(sides[a] for a in group) for group in groups])
        moved = op("Transpose", x[n], perm=order)
        matrices.append(_reshape(moved, [sides[a] for a in order], shapes[n]))
    made = [*shapes[0][:-1], shapes[1][-1]]
    return _reshape(op("MatMul", *matrices), made, equation.outvars[0].aval.shape)


def _translate(equation: Any, x: list[Any]) -> Value | list[Value]:
    """Returns the outputs of one primitive with inputs `x`."""
    p, before, after = equation.params, equation.invars[0].aval, equation.outvars[0].aval

    def channels_first(kind: str, *inputs: Value, **options: Any) -> Value:
        y = op(kind, op("Transpose", x[0], perm=CHANNELS_FIRST), *inputs, **options)
        return op("Transpose", y, perm=CHANNELS_LAST)

    match equation.primitive.name:
        case name if name in _ELEMENTWISE:
            return op(_ELEMENTWISE[name], *x)
        case "copy" | "stop_gradient":
            return x[0]
        case "rsqrt":
            return op("Reciprocal", op("Sqrt", *x))
        case "erfc":
            return op("Sub", np.float32(1), op("Erf", *x))
        case "square" | "integer_pow":
            return op("Pow", *x, np.float32(p.get("y", 2)))
        case "select_n":
            return op("Where", x[0], x[2], x[1])
        case "convert_element_type":
            return op("Cast", *x, to=helper.np_dtype_to_tensor_dtype(after.dtype))
        case "reduce_sum":
            return op("ReduceSum", *x, _ints(p["axes"]) - before.ndim, keepdims=0)
        case "reduce_max":
            return op("ReduceMax", *x, axes=_ints(p["axes"]) - before.ndim, keepdims=0)
        case "reshape" | "squeeze":
            return _reshape(x[0], before.shape, after.shape)
        case "transpose":
            return op("Transpose", *x, perm=tuple(p["permutation"]))
        case "broadcast_in_dim":
            new = [n for n in range(after.ndim) if n not in p["broadcast_dimensions"]]
            y = op("Unsqueeze", *x, _ints(new) - after.ndim) if new else x[0]
            if after.size == before.size:
                return y
            batches = op("Mul", op("Shape", _IMAGES, end=1), _ints(after.shape) // _BATCH)
            return op("Expand", y, op("Max", batches, _shape(after.shape)))
        case "rev":
            back = _ints([-1] * len(p["dimensions"]))
            return op("Slice", *x, back, back * 2**62, _ints(p["dimensions"]), back)
        case "concatenate":
            return op("Concat", *x, axis=p["dimension"])
        case "slice" if not p["strides"]:
            return op("Slice", *x, _ints(p["start_indices"]), _ints(p["limit_indices"]))
        case "split":
            edges, axis = np.cumsum([0, *p["sizes"]])[:, None], _ints([p["axis"]])
            return [op("Slice", *x, *edges[n : n + 2], axis) for n in range(len(p["sizes"]))]
        case "pad" if not any(inner for *_, inner in p["padding_config"]):
            return op("Pad", x[0], _ints(p["padding_config"]).T[:2].ravel(), x[1])
        case "top_k":  # Its values alone.
            return [op("TopK", *x, _ints([p["k"]])), np.zeros(0)]
        case "dot_general":
            return _product(equation, x)
        case "conv_general_dilated" if (
            p["dimension_numbers"][0] == (0, 3, 1, 2) and max(p["lhs_dilation"]) == 1
        ):
            kernel = op("Transpose", x[1], perm=p["dimension_numbers"][1])
            how = {"strides": p["window_strides"], "dilations": p["rhs_dilation"]}
            how |= {"pads": np.ravel(p["padding"], "F"), "group": p["feature_group_count"]}
            return channels_first("Conv", kernel, **how)
        case "reduce_window_max" if before.ndim == 4:
            how = {"kernel_shape": p["window_dimensions"][1:3], "strides": p["window_strides"][1:3]}
            return channels_first("MaxPool", **how, pads=np.ravel(p["padding"][1:3], "F"))
    raise InputError(f"The encoder uses {equation.primitive.name}, which cannot be exported yet.")


def _trace(closed: Any, inputs: list[Value]) -> list[Value]:
    """Returns the outputs of a closed jaxpr."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(variables: list[Any]) -> list[Value]:
        return [
            np.asarray(v.val, v.aval.dtype) if hasattr(v, "val") else values[v] for v in variables
        ]

    for equation in jaxpr.eqns:
        x, inner = read(equation.invars), equation.params.get("call_jaxpr")
        batched = any(n % _BATCH == 0 for v in equation.outvars for n in v.aval.shape)
        if inner or equation.primitive.name == "jit":
            y: Any = _trace(inner or equation.params["jaxpr"], x)
        elif batched or any(isinstance(value, Node) for value in x):
            y = _translate(equation, x)
        else:  # It depends on weights alone, so it becomes a constant.
            y = equation.primitive.bind(*x, **equation.params)
        values.update(zip(equation.outvars, y if isinstance(y, list) else [y], strict=True))
    return read(jaxpr.outvars)


def _embeddings(layers: encoder.Outputs) -> encoder.Outputs:
    return {name: layers[name] for name in ("embedding", "pooled")}


def to_model(
    run: Snapshot,
    description: str,
    head: Callable[[encoder.Outputs], encoder.Outputs] = _embeddings,
) -> onnx.ModelProto:
    """Returns a model from `images`, RGB from 0 to 1 or bands, to `head` of the run's layers."""
    height, width, channels = run.architecture.shape
    apply = encoder.build(
        dataclasses.replace(run.architecture, kernels=("export", "export")), training=False
    ).apply
    names: list[str] = []

    def forward(weights: Any, images: jax.Array) -> list[jax.Array]:
        outputs = head(apply(*weights, images.transpose(0, 2, 3, 1))[0])
        names.extend(outputs)
        return list(outputs.values())

    def value_info(name: str, x: Any) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        return helper.make_tensor_value_info(name, kind, ["batch", *x.shape[1:]])

    images = jax.ShapeDtypeStruct((_BATCH, channels, height, width), "f4")
    weights = run.params, run.stats
    traced = jax.make_jaxpr(forward)(weights, images)
    outputs = list(map(value_info, names, traced.out_avals))
    graph = helper.make_graph([], "encoder", [value_info(_IMAGES.kind, images)], outputs)
    values = _trace(traced, [*jax.tree.leaves(weights), _IMAGES])
    onnx_graph.write(graph, dict(zip(names, values, strict=True)))
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="instdisc_jax",
        doc_string=description,
    )
