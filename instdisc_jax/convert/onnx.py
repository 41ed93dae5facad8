"""Translates an encoder's traced operations into an ONNX model for batches of any size.

jax2onnx would do this, but needs an older Orbax than ours.
"""

import dataclasses
import functools
import hashlib
import string
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from instdisc_jax.errors import InputError
from instdisc_jax.models import encoder
from instdisc_jax.runs.run import Run

_OPSET, _IR_VERSION = 17, 8  # Of ONNX 1.12, so that older runtimes can load it.
_BATCH = 100_003  # We trace with this prime, so an axis that it divides is the batch's.
_ELEMENTWISE = {x.lower(): x for x in "Add Sub Mul Div Max Min Neg Exp Log Sqrt Tanh Erf".split()}
_ELEMENTWISE |= {"logistic": "Sigmoid", "ge": "GreaterOrEqual"}
_ELEMENTWISE |= dict.fromkeys(("copy", "stop_gradient"), "Identity")

_ints = functools.partial(np.array, dtype=np.int64)

Value = str | np.ndarray  # A node's name, or a constant.


def _add_constant(graph: onnx.GraphProto, x: Any) -> str:
    """Returns the constant's name. Equal ones, as for an image and its mirror image, are one."""
    tensor = numpy_helper.from_array(np.asarray(x))
    tensor.name = f"w{hashlib.sha256(tensor.SerializeToString()).hexdigest()[:16]}"
    if all(other.name != tensor.name for other in graph.initializer):
        graph.initializer.append(tensor)
    return tensor.name


def _add_node(
    graph: onnx.GraphProto, kind: str, *inputs: Any, output: str = "", **options: Any
) -> str:
    names = [x if isinstance(x, str) else _add_constant(graph, x) for x in inputs]
    output = output or f"{kind}{len(graph.node)}"
    graph.node.append(helper.make_node(kind, names, [output], **options))
    return output


def _translate(op: Callable[..., str], equation: Any, x: list[Any]) -> Value | list[str]:
    """Adds the nodes for one primitive with inputs `x`, and returns the names of its outputs."""
    p, before, after = equation.params, equation.invars[0].aval, equation.outvars[0].aval
    shape = _ints([n if n % _BATCH else -1 for n in after.shape])

    def channels_first(kind: str, *inputs: Value, **options: Any) -> str:
        y = op(kind, op("Transpose", x[0], perm=[0, 3, 1, 2]), *inputs, **options)
        return op("Transpose", y, perm=[0, 2, 3, 1])

    match equation.primitive.name:
        case name if name in _ELEMENTWISE:
            return op(_ELEMENTWISE[name], *x)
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
            return op("ReduceSum", *x, _ints(p["axes"]), keepdims=0)
        case "reduce_max":
            return op("ReduceMax", *x, axes=p["axes"], keepdims=0)
        case "reshape" | "squeeze":
            return op("Reshape", *x, shape)
        case "transpose":
            return op("Transpose", *x, perm=p["permutation"])
        case "broadcast_in_dim":
            new = [n for n in range(len(shape)) if n not in p["broadcast_dimensions"]]
            batches = op("Mul", op("Shape", "images", end=1), _ints(after.shape) // _BATCH)
            y = op("Unsqueeze", *x, _ints(new)) if new else x[0]
            return op("Expand", y, op("Max", batches, shape))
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
        case "dot_general":
            (summed, kept), rank = p["dimension_numbers"], equation.invars[1].aval.ndim
            left, right = string.ascii_lowercase[: before.ndim], [*string.ascii_lowercase[-rank:]]
            for a, b in (*zip(*summed, strict=True), *zip(*kept, strict=True)):
                right[b] = left[a]
            out = [left[a] for a in kept[0]]
            out += [c for c in [*left, *right] if (c in left) != (c in right)]
            return op("Einsum", *x, equation=f"{left},{''.join(right)}->{''.join(out)}")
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


def _trace(op: Callable[..., str], closed: Any, inputs: list[Value]) -> list[Value]:
    """Adds the nodes for a closed jaxpr, and returns its outputs."""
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
            y: Any = _trace(op, inner or equation.params["jaxpr"], x)
        elif batched or any(isinstance(value, str) for value in x):
            y = _translate(op, equation, x)
        else:  # It depends on weights alone, so it becomes a constant.
            y = equation.primitive.bind(*x, **equation.params)
        values.update(zip(equation.outvars, y if isinstance(y, list) else [y], strict=True))
    return read(jaxpr.outvars)


def to_model(run: Run, description: str) -> onnx.ModelProto:
    """Returns a model from `images`, RGB from 0 to 1, to `embedding` and `pooled`."""
    size, names = run.settings.data.image_size, ("embedding", "pooled")
    apply = encoder.build(
        dataclasses.replace(run.architecture, kernels=("xla", "xla")), training=False
    ).apply

    def forward(weights: Any, images: jax.Array) -> list[jax.Array]:
        outputs, _ = apply(*weights, images.transpose(0, 2, 3, 1))
        return [outputs[name] for name in names]

    def value_info(name: str, x: Any) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *x.shape[1:]])

    images, weights = jax.ShapeDtypeStruct((_BATCH, 3, size, size), "f4"), (run.params, run.stats)
    traced = jax.make_jaxpr(forward)(weights, images)
    outputs = list(map(value_info, names, traced.out_avals))
    graph = helper.make_graph([], "encoder", [value_info("images", images)], outputs)
    op = functools.partial(_add_node, graph)
    values = _trace(op, traced, [*jax.tree.leaves(weights), "images"])
    for name, value in zip(names, values, strict=True):
        op("Identity", value, output=name)
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="instdisc_jax",
        doc_string=description,
    )
