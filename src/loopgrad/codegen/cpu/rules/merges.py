"""Where paths meet, after a branch or at the head of a loop, a value is in variables that every path has set."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopgrad import ir
from loopgrad.codegen.cpu.code import Variable
from loopgrad.codegen.cpu.memory import Block, Storage
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.codegen.llvm import scalars
from loopgrad.ir import Value


class Join:
    """A scalar, or an array's pointer and the lengths of its free axes."""

    def __init__(self, scope: Scope, like: Value, variable: Callable[[str], Variable] | None = None) -> None:
        self.code = scope.code
        variable = variable or scope.code.variable
        self.main = variable("ptr" if like.shape else scalars.llvm_type(like.dtype))
        self.lengths = {axis: variable("i64") for axis in like.free_axes}

    def set(self, scope: Scope, value: Value, pointer: str | None = None) -> None:
        self.code.set(self.main, pointer or scope.scalar(value))
        for axis, variable in self.lengths.items():
            self.code.set(variable, scope.index(value.shape[axis]))

    def get(self, scope: Scope, value: Value) -> str:
        """Define a scalar, or an array's lengths. It gives the scalar or the pointer."""
        for axis, variable in self.lengths.items():
            scope.define(ir.as_value(value.shape[axis]), self.code.get(variable))
        operand = self.code.get(self.main)
        if not value.shape:
            scope.define(value, operand)
        return operand


def either(pointer: str, blocks: Sequence[Block]) -> Block:
    """The block that is one of these, all of which are on the stack or none."""
    storages = {block.storage for block in blocks}
    joined = Block(pointer, storages.pop() if len(storages) == 1 else Storage.HEAP)
    joined.origins = frozenset().union(*(block.origins for block in blocks))
    for block in blocks:
        joined.may_be(block)
    return joined
