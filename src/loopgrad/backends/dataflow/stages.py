"""Splits a loop's body into stages that different iterations can be in at once.

An op is *recurrent* if it needs its own result from an earlier iteration. A kernel that holds one runs for one
iteration at a time, so heavy ops that are not recurrent get the odd stages and recurrent ops the even ones. No op is in
an earlier stage than anything it waits for, even across iterations. This is decoupled software pipelining (Ottoni et
al., MICRO 2005).
"""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import reduce
from operator import or_

from loopgrad import ir
from loopgrad.analysis import costs
from loopgrad.backends.dataflow.failures import working_uses
from loopgrad.dataflow.lowering import relies_on_checks

# An op on fewer elements than this costs less than one more node would.
FEW_ELEMENTS = 256
# An op, or a parameter of the loop's body. The index stands for the decision to go on.
Vertex = ir.Op | ir.Value


def is_heavy(op: ir.Op) -> bool:
    """Whether it may take long. A branch that passes a large array on would have to copy it within a kernel."""
    if op.primitive is ir.loop_op:
        return True
    inner = (each for region in op.regions for each in region.ops)
    return not costs.touches_at_most(op, FEW_ELEMENTS - 1) or any(map(is_heavy, inner))


def assign_stages(
    loop: ir.Loop, is_opened: Callable[[ir.Op], bool], overwritten: Container[ir.Value]
) -> dict[Vertex, int]:
    """The stage of each op in the body, and in the branches that are opened into nodes of their own."""
    graph = _Dependences(loop, is_opened, overwritten)
    recurrent = graph.recurrent()
    parities = {
        op: int(op not in recurrent)
        for op in graph.ops
        if op in recurrent or (is_heavy(op) and not (op.primitive is ir.cond_op and is_opened(op)))
    }

    def stage(vertex: Vertex, earlier: list[int]) -> int:
        least = max(earlier, default=0)
        return least + (parities.get(vertex, least) - least) % 2  # type: ignore[arg-type]

    return graph.settle(stage)


class _Dependences:
    """What each vertex waits for. A parameter waits for vertices of the iteration before."""

    def __init__(self, loop: ir.Loop, is_opened: Callable[[ir.Op], bool], overwritten: Container[ir.Value]) -> None:
        self.params, self.is_opened, self.overwritten = loop.body.params, is_opened, overwritten
        self.ops: list[ir.Op] = []
        self.waits: dict[Vertex, list[Vertex]] = {param: [] for param in self.params}
        self.readers: dict[ir.Value, list[Vertex]] = defaultdict(list)
        self._add_region(loop.body, loop.index, [])
        for param, following in zip(self.params, loop.body.results, strict=True):
            self.waits[param] = self._makers([following]) + (self.readers[following] if param in overwritten else [])

    def _makers(self, values: Sequence[ir.Value]) -> list[Vertex]:
        return [maker for value in values if (maker := value.op or value) in self.waits]

    def _add_region(self, region: ir.Region, gate: Vertex, last_effect: list[Vertex]) -> list[Vertex]:
        for op in region.ops:
            waits = [gate, *(last_effect if relies_on_checks(op) else ())]
            if op.primitive is ir.cond_op and self.is_opened(op):
                for branch in op.regions:
                    waits += self._add_region(branch, next(iter(self._makers(op.operands)), gate), last_effect)
                    waits += self._makers([*op.operands, *branch.results])
            else:
                working = set(working_uses(op))
                needed = [value for value in op.uses if value.op or value in working]
                waits += self._makers(needed) + self._earlier_readers(op, working)
            self.ops.append(op)
            self.waits[op] = waits
            last_effect = [op] if op.has_effect else last_effect
        return last_effect

    def _earlier_readers(self, op: ir.Op, working: set[ir.Value]) -> list[Vertex]:
        """No read may be moved past an op that can overwrite its array."""
        arrays = [value for value in op.uses if value.shape and not value.is_const]
        written = working.intersection(arrays) if op.regions else op.args[:1] if op.primitive.in_place else ()
        earlier = [reader for array in written if array in self.overwritten for reader in self.readers[array]]
        for array in arrays:
            self.readers[array].append(op)
        return earlier

    def settle(self, rule: Callable[[Vertex, list[int]], int]) -> dict[Vertex, int]:
        """The least numbers such that each vertex has `rule(vertex, the numbers of what it waits for)`."""
        numbers = dict.fromkeys(self.waits, 0)
        while True:
            before = numbers.copy()
            for vertex, waits in self.waits.items():
                numbers[vertex] = rule(vertex, [numbers[each] for each in waits])
            if numbers == before:
                return numbers

    def recurrent(self) -> set[ir.Op]:
        """Sets of parameters are bits: an op is recurrent if it needs one that it also feeds."""
        bits: dict[Vertex, int] = {param: 1 << position for position, param in enumerate(self.params)}
        needs = self.settle(lambda vertex, earlier: reduce(or_, earlier, bits.get(vertex, 0)))
        feeds = dict.fromkeys(self.waits, 0)
        backwards: list[Vertex] = [*self.params, *reversed(self.ops)]
        for vertex in backwards:
            for earlier in self.waits[vertex]:
                feeds[earlier] |= bits.get(vertex) or feeds[vertex]
        return {op for op in self.ops if needs[op] & feeds[op]}
