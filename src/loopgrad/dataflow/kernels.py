"""Kernels: IR ops cut out of their region as a graph of their own, and compiled when they are first run."""

from __future__ import annotations

import importlib
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, system


def free_values(ops: Sequence[ir.Op]) -> list[ir.Value]:
    """What the ops use and do not compute, constants aside."""
    defined = {result for op in ops for result in op.results}
    return list(dict.fromkeys(value for op in ops for value in op.uses if not value.is_const and value not in defined))


def outline(
    ops: Sequence[ir.Op], results: Sequence[ir.Value], copier: ir.Copier | None = None
) -> tuple[ir.Graph, list[ir.Value]]:
    """A graph that runs the ops and gives the results, and the values that its parameters stand for.

    A length that an array among them has is read from that array, so lengths that were equal stay equal. A value that
    the `copier` already maps gets no parameter.
    """
    graph, copier, inputs = ir.new_graph("kernel"), copier or ir.Copier(), []
    with ir.inside(graph.body), ir.placed(ir.Placement()):
        for value in sorted(free_values(ops), key=lambda value: not value.shape):
            if value not in copier.mapping:
                _add_parameter(copier, value)
                inputs.append(value)
        copier.copy(ops)
        graph.body.results = copier.values(tuple(results))
    return graph, inputs


def _add_parameter(copier: ir.Copier, value: ir.Value) -> None:
    shape = [copier.mapping.get(length) if isinstance(length, ir.Value) else length for length in value.shape]
    parameter = copier.mapping[value] = ir.parameter(value.dtype, shape, value.name)
    parameter.bounds = value.bounds
    for axis, length in enumerate(value.shape):
        if isinstance(length, ir.Value):
            copier.mapping.setdefault(length, ir.dim(parameter, axis))


class Generic(ABC):
    """A kernel for inputs of any type, since a graph need not know the types of its tensors."""

    @abstractmethod
    def run(self, inputs: list[Any]) -> Sequence[Any]:
        """Its outputs, on the executor."""

    @abstractmethod
    def record(self, lifter: Any, inputs: list[Any]) -> Sequence[Any]:
        """Its outputs, recorded in the open region."""


class Kernel:
    """Runs a graph on a list of inputs. It overwrites a `donated` one, or a copy if anything else can still see it."""

    # Kernels are first run on many threads at once, but what a generator loads on demand has to be loaded by one.
    _compiling = threading.Lock()

    def __init__(self, graph: ir.Graph, generator: str, donated: Collection[int] = ()) -> None:
        self._graph, self._generator, self._donated = graph, generator, donated
        self._executable: Callable[..., Sequence[Any]] | None = None

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        for position in self._donated:
            make_private(inputs, position)
        return (self._executable or self._compile())(*inputs)

    def _compile(self) -> Callable[..., Sequence[Any]]:
        with Kernel._compiling:
            if self._executable is None:
                generator = importlib.import_module(f"loopgrad.codegen.{self._generator}")
                self._executable = generator.compile(self._graph, self._donated)
            return self._executable


system.at_fork(after_in_child=lambda: setattr(Kernel, "_compiling", threading.Lock()))


def make_private(arrays: list[Any], position: int) -> None:
    """Replace an array by a copy, unless this list holds the only way to its memory.

    Tokens share arrays, and which of their holders runs last is known only at run time, so Python's count decides.
    """
    shared = sys.getrefcount(arrays[position]) > _SOLE_REFERENCE
    array = arrays[position]
    if shared or isinstance(array.base, np.ndarray) or not array.flags.writeable:
        arrays[position] = array.copy()


def _count_first(items: list[Any]) -> int:
    return sys.getrefcount(items[0])


_SOLE_REFERENCE = _count_first([object()])
