"""Contexts for TensorFlow 2's `While`, `If` and `Case`, whose bodies are functions.

They nest through calls. A function that is called from several places has its contexts under the first.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from loopgrad.dataflow import CondContext, ControlFlowContext, DataflowError, Graph, Node, WhileContext
from loopgrad.dataflow.contexts import gating
from loopgrad.dataflow.recovery import settings_of
from loopgrad.protos import CondContextDef

LOOPS, BRANCHES = ("While", "StatelessWhile"), ("If", "StatelessIf", "Case", "StatelessCase")
Callees = Callable[[Node], Mapping[str, Graph]]


class _Functional(ControlFlowContext):
    """`node` runs the `functions`, and may itself lie in a function. `graph` is the model's."""

    is_functional = True
    node: Node
    functions: list[Graph]

    def _stand_for(self, node: Node, functions: list[Graph], name: str) -> None:
        self.node, self.functions, self.name, self.provenance = node, functions, name, "recovered"
        self.values = {tensor.name for each in functions for inner in each.nodes.values() for tensor in inner.outputs}

    def add_op(self, node: Node) -> None:
        self._refuse("no node can be added to it")

    def _refuse(self, what: str) -> NoReturn:
        raise DataflowError(f"{self.name!r} is a {self.node.op}, whose body is a function, so {what}")


class FunctionalLoop(_Functional, WhileContext):
    def __init__(self, graph: Graph, node: Node, called: Mapping[str, Graph]) -> None:
        super().__init__(graph, **settings_of(node, node))
        self._stand_for(node, [called["cond"], called["body"]], node.name)
        self.pivot = called["cond"].outputs[0]
        self.loop_enters, self.loop_exits = list(node.inputs), list(node.outputs)

    def _entries(self) -> list[Node]:
        return [self.node]

    def _changed(self, setting: str) -> None:
        super()._changed(setting)
        self.node.attrs[f"_{setting}"] = getattr(self, setting)

    def _unbounded(self, pivot: Any) -> NoReturn:
        self._refuse("its bound is one of its inputs")


class FunctionalBranch(_Functional, CondContext):
    """That of a `Case` has its index as `branch`."""

    def __init__(self, graph: Graph, node: Node, function: Graph, branch: int, label: str) -> None:
        ControlFlowContext.__init__(self, graph, node.name)
        self._stand_for(node, [function], f"{node.name}/{label}")
        self.pred = self.pivot = node.inputs[0]
        self.branch, self._stored = branch, CondContextDef()

    @property
    def control_pivot(self) -> Any:
        return self.pivot


def add_functional_contexts(graph: Graph, callees: Callees) -> None:
    """`callees` gives the functions that a node runs, and may leave out those with no loop or branch in them."""
    seen: set[Graph] = set()

    def visit(holder: Graph, around: ControlFlowContext | None) -> None:
        if holder in seen:
            return
        seen.add(holder)
        for context in holder.contexts if holder is not graph else ():
            context.outer_context = around
            (around.nested_contexts if around else graph.contexts).append(context)
        for node in holder.nodes.values():
            if called := callees(node):
                outer = gating(node.context) or around
                with graph.within(outer):
                    contexts = _contexts_of(graph, node, called)
                owners = {function: each for each in reversed(contexts) for function in each.functions}
                for function in called.values():
                    visit(function, owners.get(function, outer))

    visit(graph, None)


def _contexts_of(graph: Graph, node: Node, called: Mapping[str, Graph]) -> list[_Functional]:
    if node.op in LOOPS and called.keys() == {"cond", "body"} and called["cond"].outputs:
        return [FunctionalLoop(graph, node, called)]
    if node.op not in BRANCHES or not node.inputs:
        return []
    ways = {"then_branch": 1, "else_branch": 0}
    return [
        FunctionalBranch(graph, node, function, ways.get(key, position), key.removesuffix("_branch").replace(" ", "_"))
        for position, (key, function) in enumerate(called.items())
    ]
