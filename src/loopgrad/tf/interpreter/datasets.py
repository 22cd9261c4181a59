"""The ops that make datasets from tensors and from one another, and those that go through them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import UNDEFINED, Cell, NotLiftable
from loopgrad.ir import Dim, Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.columns import ready_for, rewritten
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.items import Blank
from loopgrad.tf.interpreter.optionals import optional
from loopgrad.tf.interpreter.passing import RANDOM_STATE
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.interpreter.streams import ENDLESS, Dataset, Indexed, Visit, cells_with, when
from loopgrad.tf.interpreter.variants import Variants
from loopgrad.tf.kernels import UnsupportedKernel, dim, require
from loopgrad.tf.kernels.arrays import choose, larger, smaller

_UNCHANGING = "Prefetch Options Model Optimize Finalize MaxIntraOpParallelism PrivateThreadPool AssertCardinality"


def _function(run: Interpreter, node: Node, captured: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
    [function] = run.library.called_by(node).values()
    return lambda arguments: run.call(function, [*arguments, *captured[: len(node.attrs["Targuments"])]])


def _width(node: Node) -> int:
    return len(node.attrs["output_shapes"])


def _derived(source: Dataset, node: Node, inputs: Sequence[Any], each: Callable[[Visit], Value]) -> list[Any]:
    return [Dataset(each, _width(node), [source, *inputs], source.is_endless)]


def _slices(run: Interpreter, components: Sequence[Any]) -> Indexed:
    lists = [x.as_list() if isinstance(x, Variants) else x for x in components]
    length, *others = (x.shape[0] if isinstance(x, Value) else x.length for x in lists)
    require(kernels.arrays.every([ops.eq(length, n) for n in others]), "the tensors to slice differ in length")

    def at(position: Dim) -> list[Any]:
        return [ops.read(x, [position]) if isinstance(x, Value) else x.read(position) for x in lists]

    return Indexed(run, length, at, len(lists), lists)


@meaning("TensorSliceDataset")
def from_slices(run: Interpreter, node: Node, *components: Any) -> list[Any]:
    return [_slices(run, components)]


@meaning("TensorDataset")
def from_tensors(run: Interpreter, node: Node, *components: Any) -> list[Any]:
    return [Indexed(run, 1, lambda position: components, len(components), components)]


@meaning("RangeDataset")
def from_range(run: Interpreter, node: Node, start: Value, stop: Value, step: Value) -> list[Any]:
    require(ops.ne(step, 0), "the step must not be zero")
    length = smaller(larger(-((start - stop) // step), 0), ENDLESS)
    dtype = kernels.held_as(node.attrs["output_types"][0])
    return [Indexed(run, length, lambda k: [ops.convert(start + step * k, dtype)], 1, [start, step])]


@meaning(*(f"{name}Dataset" for name in _UNCHANGING.split()), "OptimizeDatasetV2")
def unchanged(run: Interpreter, node: Node, source: Dataset, *settings: Any) -> list[Any]:
    return [source]


@meaning("CacheDataset", "CacheDatasetV2")
def cache(run: Interpreter, node: Node, source: Dataset, file: Value, *handle: Any) -> list[Any]:
    if file.const != 0:
        raise UnsupportedKernel("it caches in a file, and loopgrad never lets a model touch files")
    return [source.indexed(run)]


@meaning("DummySeedGenerator", "DummyMemoryCache", "DummyIterationCounter")
def no_handle(run: Interpreter, node: Node) -> list[Any]:
    return [UNDEFINED]


@meaning("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2")
def map_(run: Interpreter, node: Node, source: Dataset, *captured: Any) -> list[Any]:
    function = _function(run, node, captured)
    if isinstance(source, Indexed):
        return [Indexed(run, source.length, lambda k: function(source.at(k)), _width(node), [source, *captured])]
    return _derived(source, node, captured, lambda visit: source.each(lambda element: visit(function(element))))


@meaning("FilterDataset")
def filter_(run: Interpreter, node: Node, source: Dataset, *captured: Any) -> list[Any]:
    test = _function(run, node, captured)

    def each(visit: Visit) -> Value:
        return source.each(lambda x: when(run, run.predicate(test(x)[0], node.name), lambda: visit(x), True))

    return _derived(source, node, captured, each)


def _cut_short(run: Interpreter, source: Dataset, visit: Visit, test: Visit, then: Callable[[], Any]) -> Value:
    """Visit elements up to one that fails `test`, or after which `then()` is false. Neither is the visitor's wish."""
    [wish] = cells_with(run, [ir.constant(True)])

    def passed(element: Sequence[Any]) -> Value:
        run.memory[wish] = visit(element)
        return run.memory[wish] & then()

    source.each(lambda element: when(run, test(element), lambda: passed(element), False))
    return run.memory[wish]


@meaning("TakeWhileDataset", "ExperimentalTakeWhileDataset")
def take_while(run: Interpreter, node: Node, source: Dataset, *captured: Any) -> list[Any]:
    test = _function(run, node, captured)

    def each(visit: Visit) -> Value:
        return _cut_short(run, source, visit, lambda x: run.predicate(test(x)[0], node.name), lambda: True)

    return [Dataset(each, source.width, [source, *captured], False)]


@meaning("TakeDataset")
def take(run: Interpreter, node: Node, source: Dataset, given: Value) -> list[Any]:
    count = choose(dim(given) < 0, ENDLESS, dim(given))
    if isinstance(source, Indexed):
        return [Indexed(run, smaller(source.length, count), source.at, source.width, [source])]

    def each(visit: Visit) -> Value:
        [left] = cells_with(run, [ir.as_value(count, ir.INDEX)])

        def has_more() -> Value:
            run.memory[left] -= 1
            return run.memory[left] > 0

        return when(
            run, ops.gt(count, 0), lambda: _cut_short(run, source, visit, lambda x: ir.constant(True), has_more), True
        )

    return [Dataset(each, source.width, [source, given], source.is_endless and count == ENDLESS)]


@meaning("ScanDataset", "ExperimentalScanDataset")
def scan(run: Interpreter, node: Node, source: Dataset, *inputs: Any) -> list[Any]:
    count = len(node.attrs["Tstate"])
    function = _function(run, node, inputs[count:])

    def each(visit: Visit) -> Value:
        cells = cells_with(run, inputs[:count])
        return source.each(lambda element: visit(_stepped(run, cells, function, element)))

    return _derived(source, node, inputs, each)


def _stepped(run: Interpreter, cells: Sequence[Cell], function: Any, element: Sequence[Any]) -> list[Any]:
    """Give the cells the first results of a function of their contents and an element, and give the other results."""
    results = function([*(run.memory[cell] for cell in cells), *element])
    for cell, value in zip(cells, results, strict=False):
        run.memory[cell] = value
    return results[len(cells) :]


@meaning("FlatMapDataset")
def flat_map(run: Interpreter, node: Node, source: Dataset, *captured: Any) -> list[Any]:
    inner = _function(run, node, captured)
    return _derived(source, node, captured, lambda visit: source.each(lambda x: run.known(inner(x)[0]).each(visit)))


@meaning("UnbatchDataset", "ExperimentalUnbatchDataset")
def unbatch(run: Interpreter, node: Node, source: Dataset) -> list[Any]:
    return _derived(source, node, [], lambda visit: source.each(lambda batch: _slices(run, batch).each(visit)))


@meaning("ConcatenateDataset")
def concatenate(run: Interpreter, node: Node, first: Dataset, second: Dataset) -> list[Any]:
    def each(visit: Visit) -> Value:
        return when(run, first.each(visit), lambda: second.each(visit), False)

    return [Dataset(each, first.width, [first, second], first.is_endless or second.is_endless)]


def _spaced(run: Interpreter, source: Indexed, start: Dim, step: Dim, most: Dim = ENDLESS) -> Indexed:
    length = smaller(_count(source, lambda n: (larger(n - start, 0) + step - 1) // step), most)
    return Indexed(run, length, lambda k: source.at(ir.as_dim(start + step * k)), source.width, [source, start, step])


def _count(source: Indexed, of_length: Callable[[Dim], Any]) -> Dim:
    return ENDLESS if source.is_endless else ir.as_dim(of_length(source.length))


def _positive(x: Value) -> Dim:
    require(dim(x) > 0, "a size or a step must be positive, and is {}", x)
    return larger(dim(x), 1)


@meaning("SkipDataset")
def skip(run: Interpreter, node: Node, source: Dataset, count: Value) -> list[Any]:
    return [_spaced(run, source.indexed(run), choose(dim(count) < 0, ENDLESS, dim(count)), 1)]


@meaning("ShardDataset")
def shard(run: Interpreter, node: Node, source: Dataset, count: Value, index: Value) -> list[Any]:
    require((index >= 0) & (index < count), "there is no shard {} among {}", index, count)
    return [_spaced(run, source.indexed(run), dim(index), _positive(count))]


@meaning("RepeatDataset")
def repeat(run: Interpreter, node: Node, source: Dataset, given: Value) -> list[Any]:
    if _is_shuffled(source):  # Each round has an order of its own.
        rounds = Indexed(run, choose(dim(given) < 0, ENDLESS, dim(given)), lambda k: [], 0, [])
        return [
            _Shuffled(
                lambda visit: rounds.each(lambda _: source.each(visit)),
                source.width,
                [source, given],
                rounds.is_endless,
            )
        ]
    once = source.indexed(run)
    length = _count(once, lambda n: choose(dim(given) < 0, choose(n > 0, ENDLESS, 0), n * dim(given)))
    return [Indexed(run, length, lambda k: once.at(ir.as_dim(k % larger(once.length, 1))), once.width, [once])]


class _Shuffled(Dataset):
    """One whose order is drawn anew for each loop over it."""


def _is_shuffled(value: Any) -> bool:
    return isinstance(value, _Shuffled) or (isinstance(value, Dataset) and any(map(_is_shuffled, value.inputs)))


@meaning("ShuffleDataset", "ShuffleDatasetV2", "ShuffleDatasetV3")
def shuffle(run: Interpreter, node: Node, source: Dataset, size: Value, *seeds: Any) -> list[Any]:
    """Each element is drawn from a buffer, which is filled in order. Like other stateful ops, it ignores its seeds."""
    if source.is_endless:
        raise UnsupportedKernel("loopgrad does not shuffle an endless dataset. Shuffle before `repeat`")
    whole = source.indexed(run)

    def shuffled() -> Indexed:
        n, state = whole.length, run.variable(RANDOM_STATE)
        limits = [kernels.from_dims([n], ir.INDEX), ir.constant(0), ir.constant(ENDLESS)]
        draws, run.memory[state] = kernels.draw("RandomUniformInt", limits, {}, node.name, run.memory[state])

        def swap(state: dict[str, Any]) -> tuple[Value, dict[str, Any]]:
            k, order = state["position"], state["order"]
            other = k + ops.read(draws, [k]) % ops.minimum(n - k, choose(dim(size) < 0, n, larger(dim(size), 1)))
            order = ops.update(ops.update(order, [k], ops.read(order, [other])), [other], ops.read(order, [k]))
            return k + 1 < n, {"position": k + 1, "order": order}

        order = run.repeat(ops.gt(n, 0), {"position": ir.constant(0), "order": ops.iota(n)}, swap)["order"]
        return Indexed(run, n, lambda k: whole.at(ir.as_dim(ops.read(order, [k]))), whole.width, [whole, order])

    if not node.attrs.get("reshuffle_each_iteration", True):
        return [shuffled()]
    return [_Shuffled(lambda visit: shuffled().each(visit), whole.width, [whole, size], False)]


@meaning("ZipDataset")
def zip_(run: Interpreter, node: Node, *given: Dataset) -> list[Any]:
    sources = [source.indexed(run) for source in given]
    length = functools.reduce(smaller, [source.length for source in sources])
    return [Indexed(run, length, lambda k: [x for source in sources for x in source.at(k)], _width(node), sources)]


def _windows(
    run: Interpreter, source: Dataset, size: Dim, shift: Dim, stride: Dim, only_full: Any
) -> tuple[Dim, Callable[[Dim], Indexed]]:
    whole, reach = source.indexed(run), choose(only_full, (size - 1) * stride + 1, 1)
    count = _count(whole, lambda n: larger(n - reach + shift, 0) // shift)

    def window(k: Dim) -> Indexed:
        part = _spaced(run, whole, ir.as_dim(k * shift), stride, size)
        return Indexed(run, choose(only_full, size, part.length), part.at, part.width, [part])

    return count, window


@meaning("WindowDataset")
def window(run: Interpreter, node: Node, source: Dataset, *inputs: Value) -> list[Any]:
    size, shift, stride = map(_positive, inputs[:3])
    count, window_at = _windows(run, source, size, shift, stride, inputs[3])

    def at(k: Dim) -> list[Any]:
        part = window_at(k)
        return [Indexed(run, part.length, lambda j, c=c: [part.at(j)[c]], 1, [part]) for c in range(part.width)]  # type: ignore[misc]

    return [Indexed(run, count, at, source.width, [source, *inputs])]


def _batches(run: Interpreter, source: Dataset, size: Value, only_full: Any, stack: Any, inputs: Any) -> list[Any]:
    count, window_at = _windows(run, source, _positive(size), _positive(size), 1, only_full)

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


@meaning("ReduceDataset")
def reduce(run: Interpreter, node: Node, source: Dataset, *inputs: Any) -> list[Any]:
    count = len(node.attrs["Tstate"])
    cells, function = cells_with(run, inputs[:count]), _function(run, node, inputs[count:])
    source.each(lambda element: ir.constant(not _stepped(run, cells, function, element)))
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
    pairs, table = run.known(source).indexed(run), run.known(table)
    columns = [rewritten(pairs.length, lambda k, c=c: pairs.at(k)[c], Blank(None, pairs.length)) for c in (0, 1)]  # type: ignore[misc]
    table.fill(run, *(column.stacked().rows for column in columns))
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
