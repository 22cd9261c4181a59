"""The ops that go through a dataset: reductions and iterators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import UNDEFINED, Cell, NotLiftable
from loopgrad.ir import Value
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.datasets.streams import ENDLESS, Dataset, Indexed, cells_with
from loopgrad.tf.interpreter.datasets.transformations import (
    function_of,
    stepped,
)
from loopgrad.tf.interpreter.optionals import optional
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.kernels import UnsupportedKernel, require


@meaning("ReduceDataset")
def reduce(run: Interpreter, node: Node, source: Dataset, *inputs: Any) -> list[Any]:
    count = len(node.attrs["Tstate"])
    cells, function = cells_with(run, inputs[:count]), function_of(run, node, inputs[count:])
    source.each(lambda element: ir.constant(not stepped(run, cells, function, element)))
    return [run.memory[cell] for cell in cells]


@meaning("DatasetToSingleElement")
def single_element(run: Interpreter, node: Node, source: Dataset) -> list[Any]:
    whole = source.indexed(run)
    require(ops.eq(whole.length, 1), "the dataset has {} elements, and not one", whole.length)
    return list(whole.at(0))


@meaning("DatasetCardinality", "ExperimentalDatasetCardinality")
def cardinality(run: Interpreter, node: Node, source: Indexed) -> list[Any]:
    """-1 stands for an endless dataset."""
    if not _is_indexed_throughout(source):
        raise UnsupportedKernel("loopgrad tells the length only of a dataset that need not be gone through for it")
    return [ops.select(ops.ge(source.length, ENDLESS), ir.constant(-1), source.length)]


def _is_indexed_throughout(value: Any) -> bool:
    if not isinstance(value, Dataset):
        return True
    return isinstance(value, Indexed) and all(map(_is_indexed_throughout, value.inputs))


@meaning("InitializeTableFromDataset", outputs=None, lenient=True)
def fill_table(run: Interpreter, node: Node, table: Any, source: Any) -> list[Any]:
    run.known(table).fill(run, *run.known(source).arrays_of(run))
    return []


@dataclass(eq=False)
class _Iterator(Cell):
    """It holds the next position in its dataset."""

    source: Indexed | None = None


@meaning(
    "Iterator",
    "IteratorV2",
    "AnonymousIterator",
    "AnonymousIteratorV2",
    "AnonymousIteratorV3",
    outputs=("handle", "deleter"),
)
def iterator(run: Interpreter, node: Node) -> list[Any]:
    return [_Iterator(node.name, ir.constant(0)), UNDEFINED]


@meaning("MakeIterator", outputs=None, lenient=True)
def start(run: Interpreter, node: Node, source: Any, iterator: Any) -> list[Any]:
    if run.known(iterator).region is not ir.current_region():
        raise NotLiftable("a loop or a branch starts an iterator again")
    iterator.source, run.memory[iterator] = run.known(source).indexed(run), ir.constant(0)
    return []


@meaning("DeleteIterator", outputs=None, lenient=True)
def delete(run: Interpreter, node: Node, *handles: Any) -> list[Any]:
    return []


def _advanced(run: Interpreter, iterator: _Iterator) -> tuple[Indexed, Value]:
    if iterator.source is None:
        raise UnsupportedKernel(
            "an iterator lasts for one run in loopgrad, and this run does not start it. Feed its outputs"
        )
    position = run.memory[iterator]
    run.memory[iterator] = position + 1
    return iterator.source, position


@meaning("IteratorGetNext", "IteratorGetNextSync")
def next_element(run: Interpreter, node: Node, iterator: _Iterator) -> list[Any]:
    source, position = _advanced(run, iterator)
    require(position < source.length, "the iterator is at the end of its dataset")
    return list(source.at(ir.as_dim(position)))


@meaning("IteratorGetNextAsOptional")
def next_if_any(run: Interpreter, node: Node, iterator: _Iterator) -> list[Any]:
    source, position = _advanced(run, iterator)
    arms = [lambda: {"next": optional(False)}, lambda: {"next": optional(True, source.at(ir.as_dim(position)))}]
    return [run.choose(position < source.length, arms)["next"]]
