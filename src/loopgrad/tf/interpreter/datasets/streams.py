"""What a dataset is while a graph is lifted: a way to record a loop over its elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from loopgrad import ir, ops
from loopgrad.dataflow.lifting import Cell, Composite, Form, NotLiftable
from loopgrad.dataflow.lifting.forms import IsOuter, arrays_in
from loopgrad.dataflow.lifting.memory import State
from loopgrad.ir import Dim, Value
from loopgrad.ir.control import MOST_TRIPS
from loopgrad.tf.interpreter.columns import ready_for, rewritten
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.items import Blank
from loopgrad.tf.kernels import UnsupportedKernel

# It records what is done with an element's components, and gives whether to go on.
Visit: TypeAlias = Callable[[Sequence[Any]], Value]
ENDLESS = MOST_TRIPS


class Dataset(Composite):
    """`each(visit)` records visits to the elements in turn, and gives whether all of them said to go on.

    `width` is the number of an element's components, and `inputs` are the values that the dataset is made from.
    """

    def __init__(self, each: Callable[[Visit], Value], width: int, inputs: Sequence[Any], is_endless: bool) -> None:
        self.each, self.width, self.inputs, self.is_endless = each, width, inputs, is_endless

    def indexed(self, run: Interpreter) -> Indexed:
        """With all its elements computed now, and kept in a list for each component."""
        if self.is_endless:
            raise UnsupportedKernel("it needs all of an endless dataset that is filtered or scanned. Use `take` first")
        cells = cells_with(run, [Blank(None, 0)] * self.width)

        def keep(element: Sequence[Any]) -> Value:
            for cell, item in zip(cells, element, strict=True):
                run.memory[cell] = ready_for(run.memory[cell], item).pushed(item)
            return ir.constant(True)

        self.each(keep)
        lists = [run.memory[cell] for cell in cells]
        return Indexed(run, lists[0].length, lambda k: [items.read(k) for items in lists], self.width, [self, *lists])

    def arrays_of(self, run: Interpreter) -> list[Value]:
        """An array for each component, with a row for each element."""
        whole = self.indexed(run)

        def column(number: int) -> Value:
            return rewritten(whole.length, lambda k: whole.at(k)[number], Blank(None, whole.length)).stacked().rows

        return list(map(column, range(self.width)))

    @property
    def arrays(self) -> Sequence[Dim]:
        return [array for value in self.inputs for array in arrays_in(value)]

    def form(self, is_outer: IsOuter) -> Form:
        raise NotLiftable("a loop or a branch gives a dataset")

    def __str__(self) -> str:
        return "a dataset"


class Indexed(Dataset):
    """One whose length is known beforehand, and whose element at any position is `at(position)`."""

    def __init__(
        self, run: Interpreter, length: Dim, at: Callable[[Dim], Sequence[Any]], width: int, inputs: Sequence[Any]
    ) -> None:
        self.length, self.at = ir.as_dim(length), at

        def each(visit: Visit) -> Value:
            def trip(state: State) -> tuple[Value, State]:
                go, position = visit(at(ir.as_dim(state["position"]))), state["position"] + 1
                return go & (position < length), {"position": position, "go": go}

            first = {"position": ir.constant(0), "go": ir.constant(True)}
            return run.repeat(ops.gt(length, 0), first, trip)["go"]

        super().__init__(each, width, [*inputs, ir.as_value(length)], self.length == ENDLESS)

    def indexed(self, run: Interpreter) -> Indexed:
        return self


def cells_with(run: Interpreter, values: Sequence[Any]) -> list[Cell]:
    cells = [Cell("the state of a dataset") for _ in values]
    for cell, value in zip(cells, values, strict=True):
        run.memory[cell] = value
    return cells


def when(run: Interpreter, condition: Value, then: Callable[[], Value], otherwise: bool) -> Value:
    return run.choose(condition, [lambda: {"go": ir.constant(otherwise)}, lambda: {"go": then()}])["go"]
