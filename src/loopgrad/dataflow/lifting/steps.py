"""A dataflow graph as a structured program. Each step reads and writes tensors as if they were variables."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from loopgrad.dataflow.graph import Node, Tensor
from loopgrad.dataflow.lifting.forms import NotLiftable
from loopgrad.dataflow.loops import WhileContext


class Apply(NamedTuple):
    """Run a node. Its `inputs` are named by where they are computed, with no Switch or Enter on the way."""

    node: Node
    inputs: tuple[Tensor, ...]


class Deliver(NamedTuple):
    """Give a Merge's outputs their values, in the branch where its input at `position` is the live one."""

    merge: Node
    position: int
    source: Tensor


@dataclass(eq=False)
class Branch:
    """Run the arm that `pred` picks. `exports` are the tensors that an arm writes and a later step reads."""

    pred: Tensor
    arms: list[Block]
    exports: list[Tensor] = field(default_factory=list)


class Variable(NamedTuple):
    """One of a loop's variables. It `moves` unless each iteration hands it on as it is."""

    merge: Node
    first: Tensor
    following: Tensor
    moves: bool


@dataclass(eq=False)
class Loop:
    """Run `header`; then while `pred` holds `body` and `header` again; then `epilogue`.

    `carried` are the tensors of the variables and the header that the rest reads. `exits` maps each Exit to its source.
    """

    name: str
    enter: Node
    variables: list[Variable]
    header: Block
    pred: Tensor
    body: Block
    epilogue: Block
    exits: dict[Tensor, Tensor]
    carried: list[Tensor] = field(default_factory=list)

    @property
    def context(self) -> WhileContext | None:
        context = self.pred.node.context
        return context.while_context() if context else None

    @property
    def limit(self) -> Tensor | None:
        """The context's `maximum_iterations`."""
        return self.context.maximum_iterations if self.context else None


Step: TypeAlias = Apply | Deliver | Branch | Loop
Block: TypeAlias = list[Step]


class Fetch(NamedTuple):
    """A result is the value of `source`, and is live where each predicate of `facts` has gone its way."""

    tensor: Tensor
    source: Tensor
    facts: dict[Tensor, int]


class Plan(NamedTuple):
    """`awaited` are the nodes that are needed for more than their outputs."""

    steps: Block
    fetches: list[Fetch]
    awaited: set[Node]


def find_lifetimes(plan: Plan) -> None:
    """Fill in what each branch exports and each loop carries, by one walk backwards."""
    _written(plan.steps, {tensor for fetch in plan.fetches for tensor in (fetch.source, *fetch.facts)})


def _written(block: Block, read: set[Tensor]) -> list[Tensor]:
    """What the block writes and later steps may read. `read` holds what those read, and gains what the block does."""
    written: list[Tensor] = []
    for step in reversed(block):
        match step:
            case Apply(node, inputs):
                written += node.outputs
                read.update(inputs)
            case Deliver(merge, _, source):
                written += merge.outputs
                read.add(source)
            case Branch():
                step.exports = _outliving(step.arms, read)
                written += step.exports
                read.add(step.pred)
            case Loop():
                written += step.exits
                _find_carried(step, read)
    return written


def _outliving(blocks: list[Block], read: set[Tensor]) -> list[Tensor]:
    inner = _Inner(read)
    written = [tensor for block in blocks for tensor in _written(block, inner)]
    outliving = [tensor for tensor in dict.fromkeys(written) if tensor in read]
    read.update(inner)
    return outliving


def _find_carried(loop: Loop, read: set[Tensor]) -> None:
    inner = {loop.pred, *loop.exits.values(), *(variable.following for variable in loop.variables)}
    _written(loop.epilogue, inner)
    _written(loop.body, inner)
    variables = [variable.merge.output() for variable in loop.variables]
    loop.carried = [tensor for tensor in variables if tensor in inner] + _outliving([loop.header], inner)
    if any(index in inner for variable in loop.variables for index in variable.merge.outputs[1:]):
        raise NotLiftable(f"the loop {loop.name!r} asks a Merge whether it is in its first iteration")
    read.update(inner, (variable.first for variable in loop.variables))


class _Inner(set[Tensor]):
    """What some blocks read, kept apart from what is read after them, which it also answers for."""

    def __init__(self, later: set[Tensor]) -> None:
        self.later = later

    def __contains__(self, tensor: object) -> bool:
        return super().__contains__(tensor) or tensor in self.later
