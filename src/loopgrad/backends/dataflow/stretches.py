"""Lowers a graph for speed: a straight-line stretch of ops is one node, and only what gains from it is dataflow.

Outermost loops are *opened* into frames, and branches with heavy work into Switches. So is whatever holds a loop with
stated options, a change of placement, or an effect other than a check. All else stays whole, inside a kernel.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from loopgrad import ir, ops
from loopgrad.backends.dataflow.failures import Withholding, complete
from loopgrad.backends.dataflow.stages import Vertex, assign_stages, is_heavy
from loopgrad.dataflow.graph import Node, Tensor, reachable
from loopgrad.dataflow.kernels import free_values, outline
from loopgrad.dataflow.lowering import Lowering, Order, relies_on_checks
from loopgrad.dataflow.partitions import CALLER


@dataclass
class _Holders:
    """Who else holds a region's arrays: the values that are needed after it, and the nodes that have read each."""

    kept: set[ir.Value] = field(default_factory=set)
    readers: dict[ir.Value, tuple[Node, ...]] = field(default_factory=dict)


class StretchLowering(Lowering):
    """A kernel that overwrites an array waits for the array's other readers, so that it has no need to copy it."""

    def __init__(self, source: ir.Graph) -> None:
        super().__init__(source)
        self._overwritten = self._find_overwritten()
        self._stages: dict[Vertex, int] = {}
        self._holders = _Holders()
        self._inherited = {source.body: _Holders(set(source.inputs))}
        self._is_mixed = cache(self._find_mixed)

    def _find_overwritten(self) -> set[ir.Value]:
        """The arrays that an update may be made in. Nothing else holds a loop's results once it has finished."""

        def versions(array: ir.Value) -> Sequence[ir.Value]:
            if reshaped := array.made_by(ops.reshape):
                return reshaped[:1]
            return () if array.made_by(ir.loop_op) else self.earlier.get(array, ())

        return set(reachable((op.args[0] for op in self.source.body.walk() if op.primitive.in_place), versions))

    # Cutting a region into pieces.

    def _is_opened(self, op: ir.Op) -> bool:
        if op.primitive not in (ir.loop_op, ir.cond_op) or op.placement.xla_scope:
            return False
        if op.primitive is ir.cond_op:
            return self._is_mixed(op) or is_heavy(op)
        return self._is_mixed(op) or not (self.graph.context and self.graph.context.while_context())

    def _find_mixed(self, op: ir.Op) -> bool:
        """Whether one kernel could not do all that the op asks for."""
        if op.primitive is ir.loop_op and ir.Loop.of(op).options.stated:
            return True
        inner = (each for region in op.regions for each in region.ops)
        return any(each.placement != op.placement or _is_seen(each) or self._is_mixed(each) for each in inner)

    def _stands_alone(self, op: ir.Op) -> bool:
        return self._is_opened(op) or (_is_seen(op) and not op.placement.xla_scope)

    def _device(self, op: ir.Op) -> str:
        """An array is measured where it is made, so that it need not travel for that."""
        if op.primitive is not ir.dim_op:
            return op.placement.device or ""
        versions = reachable(op.args[:1], lambda array: self.earlier.get(array, ()) if _is_routed(array) else ())
        makers = [array.op for array in versions if array.op and not _is_routed(array)]
        return next((maker.placement.device for maker in makers if maker.placement.device), "")

    def _pieces(self, region: ir.Region) -> Iterator[list[ir.Op]]:
        def stage(op: ir.Op) -> int:
            return self._stages.get(op, 0)

        for (alone, scope), run in itertools.groupby(region.ops, lambda op: (self._stands_alone(op), _xla_scope(op))):
            if alone:
                yield from ([op] for op in run)
            elif scope:
                yield list(run)
            else:
                in_stages = sorted(run, key=stage)
                groups = itertools.groupby(in_stages, lambda op: (stage(op), self._device(op)))
                yield from (list(group) for _, group in groups)

    # Lowering them.

    def lower_region(self, region: ir.Region) -> None:
        holders = self._holders = self._inherited.pop(region)
        pieces = list(self._pieces(region))
        last_use = {value: position for position, piece in enumerate(pieces) for value in free_values(piece)}
        last_use |= dict.fromkeys([*region.results, *holders.kept], len(pieces))
        for position, piece in enumerate(pieces):
            used, made = free_values(piece), [result for op in piece for result in op.results]
            needed_later = {value for value in (*used, *made) if last_use.get(value, -1) > position}
            if self._stands_alone(piece[0]):
                readers = self._lower_alone(piece[0], needed_later)
            else:
                readers = self._lower_stretch(piece, [value for value in made if value in needed_later], needed_later)
            self._holders = holders
            for array in self._overwritten.intersection(used):
                holders.readers[array] = (*self._readers(array), *readers)

    def _lower_alone(self, op: ir.Op, needed_later: set[ir.Value]) -> list[Node]:
        """Add the op's nodes, and give those after which it has let go of its inputs."""
        if op.primitive is ir.loop_op:
            loop = ir.Loop.of(op)
            self._stages |= assign_stages(loop, self._is_opened, self._overwritten)
            self._inherited[loop.body] = _Holders(set(loop.body.captures))
        elif op.primitive is ir.cond_op:
            self._inherited |= {branch: _Holders(needed_later, dict(self._holders.readers)) for branch in op.regions}
        if op.primitive is ops.callback:
            self._lower_callback(*op.args)
        else:
            self.lower_op(op)
        return [*(self.tensors[result].node for result in op.results), *(self.order.done if op.has_effect else ())]

    def _lower_callback(self, function: Callable[..., object], values: Sequence[ir.Value]) -> None:
        with self.graph.on_device(CALLER), self.graph.control_dependencies(self.order.done):
            call = self.graph.apply(partial(_call, function), *map(self.tensor_of, values), name="callback")
        # A notebook tells from the thread which cell has printed.
        call.node.attrs["stays_on_thread"] = True
        self.order = Order(self.order.checked, (call.node,))

    def _lower_stretch(self, stretch: list[ir.Op], results: list[ir.Value], needed_later: set[ir.Value]) -> list[Node]:
        withholding = Withholding(stretch)
        kernel, inputs = outline(stretch, results, withholding)
        if not results and not kernel.body.has_effect:
            return []
        donated = [value for value in inputs if value in self._overwritten and value not in needed_later]
        in_order = any(map(_is_seen, kernel.body.walk()))
        after = self.order.done if in_order else self.order.checked if any(map(relies_on_checks, stretch)) else ()
        with self.graph.on_device(self._device(stretch[0])), self.xla_scope(_xla_scope(stretch[0])):
            node = self.graph.add_node(
                "Kernel",
                [self.tensors[value] for value in inputs],
                outputs=len(results),
                attrs={"donated": tuple(map(inputs.index, donated))},
                control_inputs=[*after, *(reader for value in donated for reader in self._readers(value))],
                kernel=kernel,
            )
            self.bind(results, node.outputs)
            if kernel.body.has_effect:
                self.order = Order((node,), (self._raise_in_turn(node, withholding.arrays),))
        return [node, *(self.order.done if withholding.arrays else ())]

    def _raise_in_turn(self, checker: Node, withheld: list[ir.Value]) -> Node:
        """Let a kernel run ahead of the effects before it. Should a check fail, the error waits for them."""
        if not withheld and set(self.order.done) <= set(checker.control_inputs):
            return checker
        checker.attrs["early"] = True
        inputs, after = [self.tensors[array] for array in withheld], [checker, *self.order.done]
        return self.graph.add_node("Raise", inputs, outputs=0, attrs={"complete": complete}, control_inputs=after)

    def _readers(self, array: ir.Value) -> tuple[Node, ...]:
        return self._holders.readers.get(array, ())

    def hand_on(self, value: ir.Value) -> Tensor:
        tensor = self.tensor_of(value)
        return self.graph.identity(tensor, after=self._readers(value)) if self._readers(value) else tensor

    def compute(self, function: Callable[..., Any], *inputs: Tensor) -> Tensor:
        return self.graph.apply(function, *inputs)


def _is_seen(op: ir.Op) -> bool:
    """Whether it has an effect that shows even if an error came first."""
    return op.primitive.effect and op.primitive is not ops.check


def _is_routed(array: ir.Value) -> bool:
    return array.op is None or bool(array.op.regions)


def _xla_scope(op: ir.Op) -> str | None:
    return op.placement.xla_scope


def _call(function: Callable[[tuple[Any, ...]], object], *values: Any) -> None:
    function(values)
