"""Stages a function for a file: a graph from named tensors to tensors, with the globals that it reads as constants."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops, passes, staging
from loopgrad.api.compiled import Compiled
from loopgrad.errors import UnsupportedError
from loopgrad.staging.objects import layouts
from loopgrad.staging.program import definition_of, parameter_names
from loopgrad.staging.protocol import structure

FreeAxes = Mapping[str, Collection[int]]


class Exported(NamedTuple):
    graph: ir.Graph
    input_names: list[str]
    # The function's result, as `Context.flatten` gives it.
    result: tuple[list[ir.Value], staging.Structure]


def stage_for_export(f: Callable[..., Any], example_args: Sequence[Any], free_axes: FreeAxes | None = None) -> Exported:
    if not isinstance(example_args, (tuple, list)):
        raise TypeError(f"example_args must be a tuple of arguments, not {type(example_args).__name__}: write (x,)")
    tensors = _Tensors(f)
    function = Compiled(tensors, static_argnums=getattr(f, "static_argnums", ()), like=f)
    # Each argument is copied by itself, because a file's inputs never share their memory.
    args = [arg if callable(arg) else copy.deepcopy(arg) for arg in example_args]
    for position, arg in enumerate(args):
        if _holds_list(arg) and position not in function.static_arguments:
            raise _refusal(f, f"argument {position} holds a list, and a file's inputs are arrays. Pass an array.")
    request = staging.Request(function, args, {}, function.static_arguments, bake=True)
    program = staging.stage(request, _hints(f, args, free_axes or {}))
    if not program.result_count:
        raise _refusal(f, "it gives no number or array for these arguments. Return those that the file is to give.")
    graph = _with_lengths_checked(program.graph, program.result_count)
    names = [value.name or "" for value in graph.inputs]
    taken = [*names, *(f"output_{position}" for position in range(len(graph.outputs)))]
    if clashes := [name for name in names if taken.count(name) > 1]:
        raise _refusal(f, f"two of its inputs and outputs would be called {clashes[0]!r}. Rename the parameter.")
    return Exported(passes.prune(graph), names, tensors.result)


def _refusal(f: Any, reason: str) -> UnsupportedError:
    source = definition_of(f)
    return UnsupportedError(f"{source or 'loopgrad'}: `{getattr(f, '__name__', f)}` cannot be exported: {reason}")


def _holds_list(arg: Any) -> bool:
    parts = arg.values() if isinstance(arg, dict) else arg if isinstance(arg, tuple) else ()
    return isinstance(arg, list) or any(map(_holds_list, parts))


def _hints(f: Any, args: Sequence[Any], free_axes: FreeAxes) -> staging.Hints:
    hints, names = staging.Hints(), parameter_names(f)[: len(args)]
    for name, axes in free_axes.items():
        example = args[names.index(name)] if name in names else None
        if not isinstance(example, np.ndarray):
            raise ValueError(f"free_axes names {name!r}, which is not a parameter whose example is an array")
        for axis in axes:
            if not -example.ndim <= axis < example.ndim or example.shape[axis] < 2:
                raise ValueError(f"axis {axis} of {name!r} cannot be free: the example needs a length of 2 or more")
            hints.varying.add((f"argument {names.index(name)}", example.ndim, axis % example.ndim))
    return hints


class _Tensors(staging.Intrinsic):
    """A function whose result is the tuple of the numbers and arrays in another's."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def stage(self, cx: staging.Context, /, *args: Any, **kwargs: Any) -> tuple[ir.Value, ...]:
        leaves, parts = self.result = cx.flatten(cx.call(self.function, *args, **kwargs))
        return tuple(leaves[position] for position in self._positions(parts))

    def _positions(self, part: staging.Structure) -> Iterator[int]:
        match part:
            case structure.Number() | structure.Elements():
                yield part.leaf
            case layouts.Columns(layouts.Numbers() | layouts.Arrays(ragged=False)):
                yield part.leaves[0]
            case structure.Shared():
                yield from self._positions(part.inner)
            case structure.Group():
                yield from (position for inner in part.parts for position in self._positions(inner))
            case structure.Known(None):
                pass
            case _:
                kinds = "numbers and arrays of a type that is the same on every path"
                raise _refusal(self.function, f"a file's outputs are {kinds}. Return only those.")


def _with_lengths_checked(graph: ir.Graph, result_count: int) -> ir.Graph:
    """The graph's results alone, after checks for what staging has assumed of the free axes."""
    new, copier = ir.new_graph(graph.name), ir.Copier()
    with ir.inside(new.body):
        for old in graph.inputs:
            given = ir.parameter(old.dtype, [n if isinstance(n, int) else None for n in old.shape], old.name)
            copier.bind(old, given)
            for axis in given.free_axes:
                length, assumed = ir.dim(given, axis), old.shape[axis]
                least = ir.bounds(assumed)[0]
                rule = (
                    f"at least {least}" if axis in old.free_axes else "that of the axes that it equalled in the example"
                )
                failure = ops.Failure(ValueError, f"the length of axis {axis} of {old.name} must be {rule}")
                ops.check(ops.eq(length, copier.values(assumed)) & (length >= least), failure)
            copier.bind(old, ops.reshape(given, copier.values(old.shape)))
        copier.copy(graph.body.ops)
        new.body.results = copier.values(graph.outputs[:result_count])
    return new
