"""The ops that group a dataset's elements into windows and batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.dataflow import Node
from loopgrad.ir import Dim, Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.columns import ready_for, rewritten
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.datasets.streams import Dataset, Indexed, cells_with
from loopgrad.tf.interpreter.datasets.transformations import (
    counted,
    positive,
    spaced,
    unbatch,
)
from loopgrad.tf.interpreter.items import Blank
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.interpreter.variants import Variants
from loopgrad.tf.kernels import UnsupportedKernel, require
from loopgrad.tf.kernels.arrays import choose, larger


def _windows(
    run: Interpreter, source: Dataset, size: Dim, shift: Dim, stride: Dim, only_full: Any
) -> tuple[Dim, Callable[[Dim], Indexed]]:
    whole, reach = source.indexed(run), choose(only_full, (size - 1) * stride + 1, 1)
    count = counted(whole, lambda n: larger(n - reach + shift, 0) // shift)

    def window(k: Dim) -> Indexed:
        part = spaced(run, whole, ir.as_dim(k * shift), stride, size)
        return Indexed(run, choose(only_full, size, part.length), part.at, part.width, [part])

    return count, window


@meaning("WindowDataset")
def window(run: Interpreter, node: Node, source: Dataset, *inputs: Value) -> list[Any]:
    size, shift, stride = map(positive, inputs[:3])
    count, window_at = _windows(run, source, size, shift, stride, inputs[3])

    def at(k: Dim) -> list[Any]:
        part = window_at(k)
        return [Indexed(run, part.length, lambda j, c=c: [part.at(j)[c]], 1, [part]) for c in range(part.width)]  # type: ignore[misc]

    return [Indexed(run, count, at, source.width, [source, *inputs])]


def _batches(run: Interpreter, source: Dataset, size: Value, only_full: Any, stack: Any, inputs: Any) -> list[Any]:
    count, window_at = _windows(run, source, positive(size), positive(size), 1, only_full)

    def at(k: Dim) -> list[Any]:
        part = window_at(k)
        cells = cells_with(run, [Blank(None, part.length)] * part.width)
        numbered = Indexed(run, part.length, lambda j: [j, *part.at(j)], part.width + 1, [part])

        def keep(element: Sequence[Any]) -> Value:
            for cell, item in zip(cells, element[1:], strict=True):
                run.memory[cell] = ready_for(run.memory[cell], item).written(element[0], item)
            return ir.constant(True)

        numbered.each(keep)
        return [stack(number, run.memory[cell]) for number, cell in enumerate(cells)]

    return [Indexed(run, count, at, source.width, [source, size, only_full, *inputs])]


@meaning("BatchDataset", "BatchDatasetV2")
def batch(run: Interpreter, node: Node, source: Dataset, size: Value, only_full: Any = False) -> list[Any]:
    def stack(number: int, items: Any) -> Any:
        return items.stacked().rows if node.attrs["output_types"][number].has_numpy else Variants(items)

    return _batches(run, source, size, only_full, stack, [])


@meaning("ParallelBatchDataset")
def parallel_batch(run: Interpreter, node: Node, source: Dataset, size: Value, calls: Value, only_full: Value) -> Any:
    return batch(run, node, source, size, only_full)


@meaning("PaddedBatchDataset", "PaddedBatchDatasetV2")
def padded_batch(run: Interpreter, node: Node, source: Dataset, size: Value, *inputs: Value) -> list[Any]:
    def stack(number: int, items: Any) -> Value:
        stated, fill = kernels.dims(inputs[number]), inputs[source.width + number]
        shapes = rewritten(
            items.length, lambda k: kernels.from_dims(items.read(k).shape, ir.INDEX), Blank(None, items.length)
        )
        longest = kernels.dims(ops.reduce(shapes.stacked().rows, "max", [0]))
        shape = [choose(n < 0, larger(most, 0), n) for n, most in zip(stated, longest, strict=True)]
        require(
            kernels.arrays.every([ops.le(*pair) for pair in zip(longest, shape, strict=True)]),
            "an element is larger than the shape to pad it to",
        )

        def padded(k: Dim) -> Value:
            item = items.read(k)
            return ops.update(ops.full(shape, fill), [ops.Span(0, 1, n) for n in item.shape], item)

        return rewritten(items.length, padded, Blank(None, items.length)).stacked().rows

    return _batches(run, source, size, inputs[-1] if node.op.endswith("V2") else False, stack, inputs)


@meaning("RebatchDatasetV2")
def rebatch(run: Interpreter, node: Node, source: Dataset, sizes: Value, only_full: Value) -> list[Any]:
    if ir.static_size(sizes.shape) != 1:
        raise UnsupportedKernel("loopgrad makes batches of one size")
    [elements] = unbatch(run, node, source)
    return batch(run, node, elements, sizes, only_full)
