"""The table of the ops that have a meaning here, and not in `kernels`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting.liveness import SWITCHES
from loopgrad.tf import kernels

Function = TypeVar("Function", bound=Callable[..., Any])

_CONTROL_FLOW = {*SWITCHES, "Merge", "Enter", "Exit", "NextIteration", "ControlTrigger"}
_CONTROL_OUTPUTS = {"Switch": ("output_false", "output_true"), "Merge": ("output", "value_index")}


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


def output_names(op: str) -> Sequence[str]:
    own = MEANINGS[op].outputs if op in MEANINGS else None
    return own or kernels.OUTPUT_NAMES.get(op) or _CONTROL_OUTPUTS.get(op.removeprefix("Ref"), ())
