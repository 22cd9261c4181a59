"""What a program may ask of the machine that runs it. The graph holds the question, so it is the same everywhere."""

from __future__ import annotations

from typing import Any

from loopgrad import ir, system
from loopgrad.ir import Value
from loopgrad.ops.elementwise import Elementwise


class FitsInMemory(Elementwise):
    """Whether the machine could hold an array of so many bytes. Only what every machine agrees on is folded."""

    folds = repeatable = False

    def simplify(self, *args: Any) -> Value | None:
        least, most = ir.bounds(args[0])
        if args[0].shape or (most > system.LEAST_MEMORY and least <= system.ADDRESS_SPACE):
            return None
        return ir.constant(most <= system.LEAST_MEMORY)


fits_in_memory = FitsInMemory("fits_in_memory", lambda size: size <= system.memory_bytes(), "i", lambda _: ir.BOOL)
