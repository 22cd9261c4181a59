"""What a tensor can stand for while a graph is lifted, besides an array or a list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from loopgrad import ir
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import Cell, Memory, Unknown
from loopgrad.errors import LoopgradError, UnsupportedError
from loopgrad.tf.kernels import KernelError, UnsupportedKernel

# The shared name with which TensorFlow asks for a variable that is not shared.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


@dataclass(eq=False)
class Missing(Unknown):
    """The output of an op that cannot run. `error` is raised if a fetch or an effect turns out to need it."""

    error: LoopgradError


class Text(Missing):
    """A message, which can be printed and no more. `pieces` are the words, and the arrays to show between them."""

    def __init__(self, name: str, pieces: Sequence[str | ir.Value]) -> None:
        super().__init__(UnsupportedError(f"{name!r} formats a message, which loopgrad can only print"))
        self.pieces = pieces
        self.arrays = [piece for piece in pieces if isinstance(piece, ir.Value)]

    def blurred(self) -> Missing:
        return Missing(self.error)


class Unranked(Missing):
    """A sum along axes whose number depends on the data. A gradient reshapes it next, which needs only `elements`."""

    def __init__(self, name: str, elements: ir.Value) -> None:
        super().__init__(UnsupportedKernel(f"the rank of {name!r} depends on the data"))
        self.elements, self.arrays = elements, [elements]

    def blurred(self) -> Missing:
        return Missing(self.error)


def variable_name(node: Node) -> str:
    """Nodes with one shared name are one variable."""
    shared = node.attrs.get("shared_name")
    return shared if isinstance(shared, str) and shared not in ("", _ANONYMOUS) else node.name


class Variable(Cell):
    """A variable. As a value, it is a resource's handle."""


class _NoValue:
    def __str__(self) -> str:
        return "without a value"


NO_VALUE = _NoValue()


def value_of(variable: Variable, memory: Memory) -> ir.Value:
    value = memory[variable]
    if value is NO_VALUE:
        raise KernelError(f"the variable {variable.name!r} has no value. Give a checkpoint, or run its initializer")
    return value


@dataclass(eq=False)
class Reference:
    """A reference variable. TensorFlow's Identity shares its memory, so it is read only when an op computes with it."""

    variable: Variable
    memory: Memory

    def __bool__(self) -> bool:
        """For the executor's Switch."""
        return bool(value_of(self.variable, self.memory).const)

    def __str__(self) -> str:
        return f"the variable {self.variable.name!r}"
