"""Branches. A cond is two contexts: tensors go into each through a Switch, and their results meet in Merges."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from loopgrad.dataflow.contexts import ControlFlowContext, unknown_fields
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor, origin
from loopgrad.dataflow.scopes import is_within, prepend_scope, strip_scope
from loopgrad.protos import CondContextDef


class CondContext(ControlFlowContext):
    """The ops that run when `pred` is `branch` (1 for true). `pivot` is live exactly then."""

    proto_field = "cond_ctxt"

    def __init__(self, pred: Tensor, pivot: Tensor, branch: int, name: str = "cond_text") -> None:
        if branch not in (0, 1):
            raise DataflowError(f"branch must be 0 or 1, not {branch!r}")
        super().__init__(pred.graph, pred.graph.unique_name(name))
        self.pred, self.pivot, self.branch = pred, pivot, int(branch)
        self._stored = CondContextDef()
        self.values.add(pred.name)
        self.external_values[pred.name] = pred
        if pivot.node.kind != "Switch":
            self._adopt(pivot.node)

    @classmethod
    def pair(cls, pred: Tensor, name: str = "cond", after: Iterable[Node] = ()) -> tuple[Self, Self]:
        """The true and the false branch of a new cond. Nothing in them runs before the nodes in `after`."""
        graph = pred.graph
        scope = graph.unique_name(graph.scoped(name))
        pred = graph.identity(pred, f"{scope}/pred_id", after)
        if_false, if_true = graph.add_node("Switch", [pred, pred], name=f"{scope}/Switch", outputs=2).outputs
        return (
            cls(pred, graph.identity(if_true, f"{scope}/switch_t"), 1, f"{scope}/then"),
            cls(pred, graph.identity(if_false, f"{scope}/switch_f"), 0, f"{scope}/else"),
        )

    @property
    def control_pivot(self) -> Tensor:
        # A pruned graph may have lost its pivot, and a control edge from a Switch is live on both sides.
        if self.pivot.node.kind == "Switch":
            self.pivot = self._add_boundary("Identity", [self.add_value(self.pred)]).output()
        return self.pivot

    @property
    def cond_context(self) -> CondContext:
        return self

    def add_value(self, tensor: Tensor) -> Tensor:
        # The predicate is listed as standing for itself, but as data it must be dead on the other branch too.
        if tensor is not self.pred:
            return super().add_value(tensor)
        if origin(self.pivot) is origin(tensor):
            return self.pivot
        return self._add_boundary("Switch", [tensor, tensor], outputs=2).output(self.branch)

    def exit_result(self, results: Iterable[Tensor]) -> list[Tensor]:
        """A result from outside the branch is brought in first, so that it is dead when the branch is."""
        return super().exit_result([self.add_value(tensor) for tensor in results])

    def _bring_in(self, tensor: Tensor) -> Tensor:
        if self.outer_context:
            self.values.add(tensor.name)
        inner = self._add_boundary("Switch", [tensor, self.pred], outputs=2).output(self.branch)
        self.external_values[tensor.name] = inner
        return inner

    def to_proto(self, export_scope: str | None = None) -> Any:
        if not is_within(self.name, export_scope):
            return None
        proto = unknown_fields(self._stored)
        proto.pred_name = strip_scope(self.pred.name, export_scope)
        proto.pivot_name = strip_scope(self.control_pivot.name, export_scope)
        proto.branch = self.branch
        self._write_common(proto, export_scope)
        return proto

    @classmethod
    def from_proto(cls, proto: Any, graph: Graph, import_scope: str | None = None) -> Self:
        pred, pivot = (graph.tensor(prepend_scope(name, import_scope)) for name in (proto.pred_name, proto.pivot_name))
        name = prepend_scope(proto.context_name, import_scope)
        context = cls(pred, pivot, proto.branch, name)
        context.name = name
        context._read_common(proto, import_scope)
        return context


def merge_branches(if_true: Sequence[Tensor], if_false: Sequence[Tensor]) -> list[Tensor]:
    """Join the results that two branches handed out."""
    if len(if_true) != len(if_false):
        raise DataflowError(f"the true branch gives {len(if_true)} results and the false branch {len(if_false)}")
    pairs = zip(if_false, if_true, strict=True)
    return [pair[0].graph.add_node("Merge", pair, outputs=2).output() for pair in pairs]


def cond(
    pred: Tensor, true_fn: Callable[[], Sequence[Tensor]], false_fn: Callable[[], Sequence[Tensor]], name: str = "cond"
) -> list[Tensor]:
    """Build a whole cond from two functions, each of which adds its branch's nodes and gives its results."""
    results = []
    for context, build in zip(CondContext.pair(pred, name), (true_fn, false_fn), strict=True):
        with context:
            results.append(context.exit_result(build()))
    return merge_branches(*results)
