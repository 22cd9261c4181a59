"""Writes the function that a call goes through: the guards, the backend's executable, and the making of the result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from loopgrad import backends, passes, staging
from loopgrad.api import programs
from loopgrad.library import devices
from loopgrad.staging.boundary.changes import ArrayWriter
from loopgrad.staging.boundary.effects import FEW_PAIRS
from loopgrad.staging.boundary.guards import as_tuple
from loopgrad.staging.protocol import structure
from loopgrad.staging.values.scalars import PYTHON_TYPES

Entry = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def make_entry(program: staging.Program, backend: str) -> Entry:
    """A function of the arguments that gives the result, or `MISS` if they are not ones that the program is for."""
    guards = program.guards
    # The other backends optimise the graph themselves.
    graph = passes.prune(program.graph) if backend == "reference" else program.graph
    executable = backends.compile(graph, backend, program.donated)
    executable = _delivering(executable, program) if backend == "cuda" else executable
    call = f"outputs = {guards.name(executable)}({', '.join(guards.inputs)})"
    objects = as_tuple(guards.objects)
    return guards.function(
        [
            "try:",
            f"    {call}",
            "except BaseException as error:",
            f"    {guards.name(programs.keep_earlier_writes)}(error, {objects})",
            "    raise",
            *_direct_ending(program),
            f"return {guards.name(functools.partial(programs.finish, program))}(outputs, {objects})",
        ]
    )


def _delivering(executable: backends.Executable, program: staging.Program) -> backends.Executable:
    """Of the outputs on the GPU, the result's arrays go to the caller's library. What Python has to read is fetched."""
    from loopgrad.codegen.cuda.program import fetched

    steps = dict.fromkeys(_arrays_in(program.result), lambda array: array.library(array))
    for change in program.changes.changes:
        if change.write is devices.write_back:
            steps.setdefault(change.value.leaf, lambda array: array)  # type: ignore[attr-defined]

    def run(*inputs: Any) -> tuple[Any, ...]:
        outputs = enumerate(executable(*inputs))
        return tuple(steps.get(leaf, fetched)(x) if type(x) is devices.DeviceArray else x for leaf, x in outputs)

    return run


def _arrays_in(part: structure.Structure) -> Iterator[int]:
    match part:
        case structure.Elements(leaf):
            yield leaf
        case structure.Shared(_, inner) | structure.MaybeOutside(_, inner):
            yield from _arrays_in(inner)
        case structure.Group(_, parts) | structure.Chosen(_, parts):
            for each in parts:
                yield from _arrays_in(each)


def _direct_ending(program: staging.Program) -> list[str]:
    """Lines that do the work of `finish`, where the result is simple and only arrays have changed."""
    result, changes = _expression(program, program.result, set()), program.changes.changes
    if result is None or not all(isinstance(change.write, ArrayWriter) for change in changes):
        return []
    guards, by_leaf = program.guards, {change.value.leaf: change for change in changes}  # type: ignore[attr-defined]
    targets = {leaf: guards.objects[change.position] for leaf, change in by_leaf.items()}
    arrays = [leaf for leaf, value in enumerate(program.graph.outputs) if value.ndim]
    if len(targets) * len(arrays) > FEW_PAIRS:
        return []
    apart = [
        f"outputs[{leaf}] is not outputs[{own}] and outputs[{leaf}] is not {target}"
        for own, target in targets.items()
        for leaf in arrays
        if leaf != own
    ]
    lines = [f"if {' and '.join(apart) or True}:"]
    for leaf, change in by_leaf.items():
        writer, output, copies = guards.name(change.write), f"outputs[{leaf}]", guards.objects[change.before]  # type: ignore[index]
        is_done = f"{output} is {targets[leaf]} and {writer}.is_in_place"
        lines.append(f"    if not ({is_done}): {writer}({targets[leaf]}, {output}, {copies})")
    return [*lines, f"    return {result}"]


def _expression(program: staging.Program, part: structure.Structure, seen: set[int]) -> str | None:
    """Code that makes the commonest results directly. None for the others."""
    match part:
        case structure.Known(value):
            return program.guards.name(value)
        case structure.FromOutside(position):
            return program.guards.objects[position]
        case structure.MaybeOutside(leaf, otherwise) if new := _expression(program, otherwise, seen):
            return f"({new} if outputs[{leaf}] < 0 else {as_tuple(program.guards.objects)}[outputs[{leaf}]])"
        case structure.Number(leaf, python, False):
            convert = PYTHON_TYPES[program.graph.outputs[leaf].dtype.kind].__name__
            plain, converted = f"outputs[{leaf}]", f"{convert}(outputs[{leaf}])"
            if isinstance(python, bool):
                return converted if python else plain
            return f"({converted} if outputs[{python}] else {plain})"
        case structure.Shared(number, structure.Elements(leaf, order)) if order != "F" and number not in seen:
            seen.add(number)
            return f"outputs[{leaf}]" if program.graph.outputs[leaf].ndim else None
        case structure.Group(tree, parts) if tree.python_type is tuple:
            items = [_expression(program, each, seen) for each in parts]
            return as_tuple(items) if all(items) else None  # type: ignore[arg-type]
    return None
