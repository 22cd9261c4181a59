"""Puts off building a failed check's error until it is sure to be raised, and in the process that called.

A kernel may fail in an iteration that the program never reaches, or on another machine, and building an error writes
the arguments back. So kernels raise only the check's number and its details.
"""

from collections.abc import Sequence
from typing import Any

from loopgrad import ir, ops


class FailedCheckError(Exception):
    """Its `args` are the check's number and its details."""


class Numbered(ops.Failure):
    def __init__(self, number: int, original: ops.Failure) -> None:
        super().__init__(FailedCheckError, str(original))
        self.number = number

    def error(self, details: tuple[Any, ...]) -> BaseException:
        return FailedCheckError(self.number, details)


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
        return ops.check(ok, Numbered(len(self.failures) - 1, failure), details)
