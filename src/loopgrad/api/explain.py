"""What `f.explain(*args)` says: for each loop, what it carries, what its gradient stores, and where it allocates."""

from __future__ import annotations

import linecache
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from loopgrad import ir, ops, passes
from loopgrad.analysis.dependence import independence
from loopgrad.analysis.flow import Flow, reachable
from loopgrad.analysis.loops import SMALL_ARRAY, is_small
from loopgrad.autodiff.sweeps.tape import TAPE
from loopgrad.codegen import cpu
from loopgrad.ir import Dim, Loop, Op, Region, Source, Value
from loopgrad.ir.printer import dtype_name
from loopgrad.staging.policy import Choice

# Lines of text, by the line of the program that they are about.
Remarks = dict[Source | None, dict[str, None]]


class Explanation(str):
    """Text that shows as it is at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def explain(
    graph: ir.Graph,
    donated: Collection[int] = (),
    choices: Iterable[Choice] = (),
    is_gradient: bool = False,
    backend: str = "native",
) -> Explanation:
    graph = passes.prune(passes.finalize(graph))
    placement = _placement(graph, donated) if backend == "cuda" else {}
    lines = list(_Report(graph, donated, is_gradient, placement).region(graph.body, 0))
    for source, remarks in placement.items():
        lines += [_heading(source) if source else "each call", *remarks]
    for choice in (*_calls_out(graph), *choices):
        lines += [_heading(choice.source), f"    {choice.what:<11}{choice.why}"]
    return Explanation("\n".join(lines or [f"{graph.name} has no loops."]))


def _placement(graph: ir.Graph, donated: Collection[int]) -> Remarks:
    from loopgrad.codegen import cuda
    from loopgrad.codegen.cuda.remarks import remarks

    found: Remarks = {}
    for source, what, rest in remarks(cuda.placement(graph, donated)):
        found.setdefault(source, {})[f"    {what:<11}{rest}"] = None
    return found


def _calls_out(graph: ir.Graph) -> Iterable[Choice]:
    calls = (op for op in graph.body.walk() if op.primitive in ops.CALLS_OF_PYTHON)
    return {(str(op.source), str(op.args[0])): Choice(op.source, "calls out", str(op.args[0])) for op in calls}.values()


class _Report:
    def __init__(self, graph: ir.Graph, donated: Collection[int], is_gradient: bool, placement: Remarks) -> None:
        # Each loop takes its own out.
        self.placement = placement
        loops = [op for op in passes.optimize(graph).body.walk() if op.primitive is ir.loop_op]
        self.independent = {op.source for op in loops if independence(op) is not None}
        flow = Flow(graph.body)
        self.tapes = reachable((op.result for op in flow.ops if _is_store(op)), flow.shares_memory())
        self.has_gradient = is_gradient or any(Loop.of(op).options.reverses is not None for op in loops)
        # By kind of event and innermost loop, the lines at which it happens.
        self.events: dict[tuple[str, Source | None], dict[str, None]] = defaultdict(dict)
        for kind, source, around in cpu.memory_events(graph, donated):
            if around:
                self.events[kind, around[-1]][_place(source)] = None

    def region(self, region: Region, depth: int) -> Iterator[str]:
        """A gradient may run a loop more than once. The run that stores the most stands for them all."""
        runs: dict[Source | None, list[Op]] = defaultdict(list)
        for op in _outside_loops(region):
            if op.primitive is ir.loop_op and Loop.of(op).options.reverses is None:
                runs[op.source].append(op)
        for same in runs.values():
            op = max(same, key=lambda each: sum(map(_is_store, each.regions[0].walk())))
            yield from ("    " * depth + line for line in self._loop(op))
            yield from self.region(op.regions[0], depth + 1)

    def _loop(self, op: Op) -> Iterator[str]:
        loop, source = Loop.of(op), op.source
        yield _heading(source)
        yield f"    carries    {_listed(_carried(loop, self.tapes))}"
        yield f"    trips      {'independent' if source in self.independent else 'in order'}"
        yield from self.placement.pop(source, ()) if source else ()
        if self.has_gradient:
            yield f"    stores     {_stored(loop)}"
        yield f"    allocates  {_at(self.events['allocation', source])}"
        if copies := self.events["copy", source]:
            yield f"    copies     a whole array {_at(copies)}"


def _heading(source: Source | None) -> str:
    text = linecache.getline(source.file, source.line).strip() if source else ""
    return f"{_place(source)}: {text}" if text else f"at {_place(source)}"


def _outside_loops(region: Region) -> Iterator[Op]:
    """The ops of a region and of its branches."""
    for op in region.ops:
        yield op
        for inner in () if op.primitive is ir.loop_op else op.regions:
            yield from _outside_loops(inner)


def _is_store(op: Op) -> bool:
    return op.primitive is ops.append and op.result.name == TAPE


def _stored(loop: Loop) -> str:
    rows = [op.args[1] for op in _outside_loops(loop.body) if _is_store(op)]
    if not rows:
        return "nothing"
    values = dict.fromkeys(value for row in rows for value in _contents(row))
    size = sum((ir.static_size(row.shape) or 0) * row.dtype.itemsize for row in rows)
    growing = [row for row in rows if ir.static_size(row.shape) is None]
    amounts = [f"{row.dtype.itemsize} * {' * '.join(map(_length, row.shape))}" for row in growing]
    in_branches = any(op.result.region is not loop.body for op in _outside_loops(loop.body) if _is_store(op))
    total = " + ".join(amounts + [str(size)] * bool(size))
    return f"{'up to ' * in_branches}{total} bytes a trip: {_listed((_name(value), value) for value in values)}"


def _contents(row: Value) -> Iterator[Value]:
    """The program's values that make up what is appended to a tape, where a small array goes element by element."""
    packed = row.made_by(ops.pack)
    for part in packed[0] if packed else [row]:
        flattened, element = part.made_by(ops.reshape), part.made_by(ops.read)
        if element and not part.name and not part.shape and is_small(element[0], SMALL_ARRAY):
            yield element[0]
        else:
            yield flattened[0] if flattened else part


def _carried(loop: Loop, tapes: set[Value]) -> Iterator[tuple[str, Value]]:
    for carried, *others in zip(loop.carry, loop.final, loop.next, loop.init, strict=True):
        if carried not in tapes:
            yield next((value.name for value in (carried, *others) if value.name), "unnamed"), carried


def _listed(named: Iterable[tuple[str, Value]]) -> str:
    counts = Counter(f"{name}: {_type(value)}" for name, value in named)
    return ", ".join(text if count == 1 else f"{count} x {text}" for text, count in counts.items()) or "nothing"


def _name(value: Value) -> str:
    if value.name or value.op is None:
        return value.name or "unnamed"
    return f"{value.op.primitive.name}()" + (f" of line {value.op.source.line}" if value.op.source else "")


def _type(value: Value) -> str:
    return dtype_name(value.dtype) + (f"[{', '.join(map(_length, value.shape))}]" if value.shape else "")


def _length(length: Dim) -> str:
    """A number, or the length of an argument's axis, or `?` for one that the program works out."""
    if isinstance(length, int):
        return str(length)
    array, axis = length.made_by(ir.dim_op) or (None, 0)
    if array is None or array.op is not None or array.region.parent is not None or not array.name:
        return "?"
    return f"len({array.name})" if axis == 0 else f"{array.name}.shape[{axis}]"


def _place(source: Source | None) -> str:
    return f"{os.path.basename(source.file)}:{source.line}" if source else "an unknown line"


def _at(places: Collection[str]) -> str:
    return f"at {', '.join(places)}" if places else "nothing"
