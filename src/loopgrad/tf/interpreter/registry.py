"""The table of the ops that have a meaning here, and not in `kernels`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from loopgrad import protos
from loopgrad.dataflow import Graph, Node, Tensor
from loopgrad.dataflow.lifting.liveness import SWITCHES
from loopgrad.tf import kernels, strings

Function = TypeVar("Function", bound=Callable[..., Any])

_CONTROL_FLOW = {*SWITCHES, "Merge", "Enter", "Exit", "NextIteration", "ControlTrigger"}
_CONTROL_OUTPUTS = {"Switch": ("output_false", "output_true"), "Merge": ("output", "value_index")}


class Library(Protocol):
    """The functions that a graph may call."""

    definitions: dict[str, protos.Message]

    def __contains__(self, name: str) -> bool: ...

    def __getitem__(self, name: str) -> Graph: ...

    def called_by(self, node: Node) -> dict[str, Graph]: ...


class Meaning(NamedTuple):
    """`function(interpreter, node, *inputs)` gives a list of outputs.

    `outputs` has their names where there are several, and is None where there are none. A `lenient` function is also
    given the values that are unknown, and references to variables in place of their contents.
    """

    function: Callable[..., Sequence[Any]]
    outputs: tuple[str, ...] | None
    lenient: bool


MEANINGS: dict[str, Meaning] = {}


def meaning(*ops: str, outputs: tuple[str, ...] | None = (), lenient: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        MEANINGS.update(dict.fromkeys(ops, Meaning(function, outputs, lenient)))
        return function

    return register


def is_supported(node: Node) -> bool:
    return node.kernel is not None or node.kind in MEANINGS or node.op in kernels.KERNELS or node.kind in _CONTROL_FLOW


def has_outputs(node: Node) -> bool:
    return node.attrs.get("Tout") != [] and (node.kind not in MEANINGS or MEANINGS[node.kind].outputs is not None)


def _outputs_of(op: str) -> Sequence[str]:
    own = MEANINGS[op].outputs if op in MEANINGS else None
    return own or kernels.OUTPUT_NAMES.get(op) or _CONTROL_OUTPUTS.get(op.removeprefix("Ref"), ())


def output_names(op: str) -> Sequence[str]:
    return [output.partition("*")[0] for output in _outputs_of(op)]


def first_output(node: Node, name: str) -> int:
    """The index at which the output with this name starts. "values*N" is a list, whose length an attribute gives."""
    index = 0
    for output in _outputs_of(node.op):
        output, _, attribute = output.partition("*")
        if output == name:
            return index
        count = node.attrs.get(attribute, 0) if attribute else 1
        index += count if isinstance(count, int) else len(count)
    return 0


def holds_strings(tensor: Tensor | None, value: Any) -> bool:
    """Whether the numbers in a tensor's value are the ids of strings. No op gives both those and plain uint64."""
    if tensor is None or getattr(value, "dtype", None) != strings.IDS:
        return False
    node = tensor.node
    listed = next((node.attrs[key] for key in ("Tout", "T", "output_types") if key in node.attrs), None)
    if isinstance(listed, list) and tensor.index < len(listed):
        stated = [listed[tensor.index]]
    else:
        keys = [key for key in ("out_type", "type", "DstT") if key in node.attrs] or node.attrs
        stated = [node.attrs[key] for key in keys if key.startswith("T") or key.endswith(("type", "DstT"))]
    names = {each.name for each in stated if isinstance(each, protos.DataType)}
    is_number = "DT_UINT64" in names or "Uniform" in node.op or "Random" in node.op or node.kernel is not None
    return node.op == "AsString" or not is_number
