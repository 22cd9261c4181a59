"""Turns a graph into an ONNX model, and writes it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from loopgrad import ir, passes
from loopgrad.errors import UnsupportedError, import_extra
from loopgrad.export import legalization
from loopgrad.export.legalization import complex_numbers
from loopgrad.export.onnx import nodes
from loopgrad.files import PathLike, write_file

OPSET, IR_VERSION = 18, 8
# Protobuf reads messages 100 deep, and each region takes three levels.
DEEPEST = 30


def export(
    f: Callable[..., Any],
    example_args: Sequence[Any],
    path: PathLike,
    *,
    free_axes: Mapping[str, Collection[int]] | None = None,
) -> None:
    """Write `f`, for arguments like these, as an ONNX model.

    The inputs are named after the parameters, and the outputs "output_0", "output_1" and so on. The inputs have the
    shapes of the examples, but for the axes that `free_axes` lists under a parameter's name.
    """
    from loopgrad.api.exports import stage_for_export

    graph, names, _ = stage_for_export(f, example_args, free_axes)
    save(graph, names, [f"output_{position}" for position in range(len(graph.outputs))], path)


def save(graph: ir.Graph, input_names: Sequence[str], output_names: Sequence[str], path: PathLike) -> None:
    """Write a graph as an ONNX model. An output that has an input's name is that input."""
    onnx = import_extra("onnx", "onnx")
    for name, value in zip((*input_names, *output_names), (*graph.inputs, *graph.outputs), strict=True):
        if value.dtype.kind == "c":
            raise UnsupportedError(
                f"{name!r} is {value.dtype}, and ONNX Runtime takes and gives no complex numbers. "
                "Pass the real and the imaginary parts apart."
            )
    plain = legalization.rewritten(complex_numbers.as_pairs(passes.optimize(graph)), nodes.GUARDS, nodes.EXPANSIONS)
    legalization.require_shallow(plain, DEEPEST, "ONNX")
    body = nodes.Nodes(onnx, [*input_names, *output_names]).main(plain, input_names, output_names)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="loopgrad")
    data = model.SerializeToString(deterministic=True)
    try:
        onnx.checker.check_model(data, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        cause = str(error).partition("\n")[0]
        raise UnsupportedError(f"loopgrad's translation is not valid ONNX, so it is not written: {cause}") from None
    write_file(path, data)
