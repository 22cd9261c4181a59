"""Puts off building a failed check's error until it is sure to be raised, and in the process that called.

A kernel may fail in an iteration that the program never reaches, or on another machine, and building an error writes
the arguments back. So kernels raise only the check's number and its details.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.dataflow.kernels import free_values


class FailedCheckError(Exception):
    """Its `args` are the check's `Numbered` and its details."""


class Numbered(ops.Failure):
    """`withheld` maps the position of each detail that the kernel lacks to the input of its Raise that has it."""

    def __init__(self, number: int, withheld: Mapping[int, int] | None = None) -> None:
        super().__init__(FailedCheckError, "")
        self.number, self.withheld = number, withheld or {}

    def error(self, details: tuple[Any, ...]) -> BaseException:
        return FailedCheckError(self, details)


class Numbering(ir.Copier):
    """Replaces each check's failure by its place in `failures`."""

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[ops.Failure] = []

    def emit(self, op: ir.Op) -> Sequence[ir.Value]:
        if op.primitive is not ops.check:
            return super().emit(op)
        ok, failure, details = self.values(op.args)
        self.failures.append(failure)
        return ops.check(ok, Numbered(len(self.failures) - 1), details)

    def error(self, failed: FailedCheckError) -> BaseException:
        """What the program itself raises."""
        numbered, details = failed.args
        return self.failures[numbered.number].error(details)


def working_uses(op: ir.Op) -> Iterator[ir.Value]:
    """What an op uses at any depth, but for the arrays that checks only report: the arguments that it has changed."""
    if op.primitive is ops.check:
        yield from (value for value in op.operands if not value.shape)
        return
    yield from op.operands
    for region in op.regions:
        yield from region.results
        for inner in region.ops:
            yield from working_uses(inner)


class Withholding(ir.Copier):
    """Keeps from a kernel the arrays that it would only report, so that it need not wait for them."""

    def __init__(self, stretch: Sequence[ir.Op]) -> None:
        super().__init__()
        working = {value for op in stretch for value in working_uses(op)}
        self.arrays = [value for value in free_values(stretch) if value not in working]
        self.mapping = dict.fromkeys(self.arrays, ir.constant(False))

    def emit(self, op: ir.Op) -> Sequence[ir.Value]:
        if op.primitive is not ops.check:
            return super().emit(op)
        ok, failure, details = op.args
        withheld = {position: self.arrays.index(each) for position, each in enumerate(details) if each in self.arrays}
        return ops.check(self.value(ok), Numbered(failure.number, withheld), self.values(details))


def complete(error: Exception, arrays: Sequence[Any]) -> Exception:
    """Put the withheld arrays back among a failed check's details."""
    if not isinstance(error, FailedCheckError):
        return error
    numbered, details = error.args
    whole = (arrays[numbered.withheld[k]] if k in numbered.withheld else each for k, each in enumerate(details))
    return FailedCheckError(numbered, tuple(whole))
