"""The ops that make datasets from tensors and from one another."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import UNDEFINED, Cell
from loopgrad.ir import Dim, Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.datasets.streams import ENDLESS, Dataset, Indexed, Visit, cells_with, when
from loopgrad.tf.interpreter.passing import RANDOM_STATE
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.interpreter.variants import Variants
from loopgrad.tf.kernels import UnsupportedKernel, dim, require
from loopgrad.tf.kernels.arrays import choose, larger, smaller
from loopgrad.tf.kernels.python import in_python

_UNCHANGING = "Prefetch Options Model Optimize Finalize MaxIntraOpParallelism PrivateThreadPool Rewrite"


def function_of(run: Interpreter, node: Node, captured: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
    [function] = run.library.called_by(node).values()
    return lambda arguments: run.call(function, [*arguments, *captured[: len(node.attrs["Targuments"])]])


def _width(node: Node) -> int:
    return len(node.attrs["output_shapes"])


def _derived(source: Dataset, node: Node, inputs: Sequence[Any], each: Callable[[Visit], Value]) -> list[Any]:
    return [Dataset(each, _width(node), [source, *inputs], source.is_endless)]


def slices(run: Interpreter, components: Sequence[Any]) -> Indexed:
    lists = [x.as_list() if isinstance(x, Variants) else x for x in components]
    length, *others = (x.shape[0] if isinstance(x, Value) else x.length for x in lists)
    require(kernels.arrays.every([ops.eq(length, n) for n in others]), "the tensors to slice differ in length")

    def at(position: Dim) -> list[Any]:
        return [ops.read(x, [position]) if isinstance(x, Value) else x.read(position) for x in lists]

    return Indexed(run, length, at, len(lists), lists)


@meaning("TensorSliceDataset")
def from_slices(run: Interpreter, node: Node, *components: Any) -> list[Any]:
    return [slices(run, components)]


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


@meaning("AssertCardinalityDataset")
def with_length(run: Interpreter, node: Node, source: Dataset, length: Value) -> list[Any]:
    whole = source.indexed(run)
    require(
        ops.eq(length, choose(whole.is_endless, -1, whole.length)), "it has {} elements, not {}", whole.length, length
    )
    return [whole]


@meaning("CacheDataset", "CacheDatasetV2")
def cache(run: Interpreter, node: Node, source: Dataset, file: Value, *handle: Any) -> list[Any]:
    if file.const != 0:
        raise UnsupportedKernel("it caches in a file, and loopgrad never lets a model touch files")
    whole = source.indexed(run)
    return [Indexed(run, whole.length, whole.at, whole.width, whole.arrays)]  # It no longer changes.


@meaning("DummySeedGenerator", "DummyMemoryCache", "DummyIterationCounter")
def no_handle(run: Interpreter, node: Node) -> list[Any]:
    return [UNDEFINED]


@meaning("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2")
def map_(run: Interpreter, node: Node, source: Dataset, *captured: Any) -> list[Any]:
    function = function_of(run, node, captured)

    def each(visit: Visit) -> Value:
        return source.each(lambda element: visit(function(element)))

    if run.library.definitions[node.attrs["f"].name].signature.is_stateful:  # It must run once for each element.
        return [_Changing(each, _width(node), [source, *captured], source.is_endless)]
    if isinstance(source, Indexed):
        return [Indexed(run, source.length, lambda k: function(source.at(k)), _width(node), [source, *captured])]
    return _derived(source, node, captured, each)


@meaning("FilterDataset")
def filter_(run: Interpreter, node: Node, source: Dataset, *captured: Any) -> list[Any]:
    test = function_of(run, node, captured)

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
    test = function_of(run, node, captured)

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
    function = function_of(run, node, inputs[count:])

    def each(visit: Visit) -> Value:
        cells = cells_with(run, inputs[:count])
        return source.each(lambda element: visit(stepped(run, cells, function, element)))

    return _derived(source, node, inputs, each)


def stepped(run: Interpreter, cells: Sequence[Cell], function: Any, element: Sequence[Any]) -> list[Any]:
    """Give the cells the first results of a function of their contents and an element, and give the other results."""
    results = function([*(run.memory[cell] for cell in cells), *element])
    for cell, value in zip(cells, results, strict=False):
        run.memory[cell] = value
    return results[len(cells) :]


@meaning("FlatMapDataset")
def flat_map(run: Interpreter, node: Node, source: Dataset, *captured: Any) -> list[Any]:
    inner = function_of(run, node, captured)
    return _derived(source, node, captured, lambda visit: source.each(lambda x: run.known(inner(x)[0]).each(visit)))


def _interleaved(lengths: np.ndarray, cycle: np.ndarray, block: np.ndarray) -> list[Any]:
    """The order in which the elements of consecutive datasets are taken, a block at a time from each of a few."""
    waiting = (iter(range(end - n, end)) for end, n in zip(np.cumsum(lengths), lengths, strict=True))
    turns: deque[Iterator[int] | None] = deque([None] * min(int(cycle), len(lengths)))
    order: list[int] = []
    while len(order) < lengths.sum():
        source = turns.popleft() or next(waiting, iter(()))
        order += (taken := list(itertools.islice(source, int(block))))
        turns.append(source if len(taken) == block else None)
    return [order]


@meaning(
    "InterleaveDataset", "ParallelInterleaveDatasetV2", "ParallelInterleaveDatasetV3", "ParallelInterleaveDatasetV4"
)
def interleave(run: Interpreter, node: Node, source: Dataset, *inputs: Any) -> list[Any]:
    inner, (cycle, block, *_) = function_of(run, node, inputs), inputs[len(node.attrs["Targuments"]) :]
    if cycle.is_const and cycle.const < 0:
        raise UnsupportedKernel("its order depends on the number of cores. Give `interleave` a cycle_length")

    def lengths(visit: Visit) -> Value:
        return source.each(lambda x: visit([ir.as_value(run.known(inner(x)[0]).indexed(run).length, ir.INDEX)]))

    [counts] = Dataset(lengths, 1, [source], source.is_endless).arrays_of(run)
    whole = flat_map(run, node, source, *inputs)[0].indexed(run)
    sizes = [ir.as_value(positive(x), ir.INDEX) for x in (cycle, block)]
    [order] = in_python(_interleaved, [counts, *sizes], ir.Type(ir.INDEX, (whole.length,)))
    return [
        Indexed(run, whole.length, lambda k: whole.at(ir.as_dim(ops.read(order, [k]))), whole.width, [whole, order])
    ]


@meaning("UnbatchDataset", "ExperimentalUnbatchDataset")
def unbatch(run: Interpreter, node: Node, source: Dataset) -> list[Any]:
    return _derived(source, node, [], lambda visit: source.each(lambda batch: slices(run, batch).each(visit)))


@meaning("ConcatenateDataset")
def concatenate(run: Interpreter, node: Node, first: Dataset, second: Dataset) -> list[Any]:
    def each(visit: Visit) -> Value:
        return when(run, first.each(visit), lambda: second.each(visit), False)

    return [Dataset(each, first.width, [first, second], first.is_endless or second.is_endless)]


def spaced(run: Interpreter, source: Indexed, start: Dim, step: Dim, most: Dim = ENDLESS) -> Indexed:
    length = smaller(counted(source, lambda n: (larger(n - start, 0) + step - 1) // step), most)
    return Indexed(run, length, lambda k: source.at(ir.as_dim(start + step * k)), source.width, [source, start, step])


def counted(source: Indexed, of_length: Callable[[Dim], Any]) -> Dim:
    return ENDLESS if source.is_endless else ir.as_dim(of_length(source.length))


def positive(x: Value) -> Dim:
    require(dim(x) > 0, "a size or a step must be positive, and is {}", x)
    return larger(dim(x), 1)


@meaning("SkipDataset")
def skip(run: Interpreter, node: Node, source: Dataset, count: Value) -> list[Any]:
    return [spaced(run, source.indexed(run), choose(dim(count) < 0, ENDLESS, dim(count)), 1)]


@meaning("ShardDataset")
def shard(run: Interpreter, node: Node, source: Dataset, count: Value, index: Value) -> list[Any]:
    require((index >= 0) & (index < count), "there is no shard {} among {}", index, count)
    return [spaced(run, source.indexed(run), dim(index), positive(count))]


@meaning("RepeatDataset")
def repeat(run: Interpreter, node: Node, source: Dataset, given: Value) -> list[Any]:
    if _is_changing(source):
        rounds = Indexed(run, choose(dim(given) < 0, ENDLESS, dim(given)), lambda k: [], 0, [])
        return [
            _Changing(
                lambda visit: rounds.each(lambda _: source.each(visit)),
                source.width,
                [source, given],
                rounds.is_endless,
            )
        ]
    once = source.indexed(run)
    length = counted(once, lambda n: choose(dim(given) < 0, choose(n > 0, ENDLESS, 0), n * dim(given)))
    return [Indexed(run, length, lambda k: once.at(ir.as_dim(k % larger(once.length, 1))), once.width, [once])]


class _Changing(Dataset):
    """One that may be different in each loop over it, because it is shuffled or reads some state."""


def _is_changing(value: Any) -> bool:
    return isinstance(value, _Changing) or (isinstance(value, Dataset) and any(map(_is_changing, value.inputs)))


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
    return [_Changing(lambda visit: shuffled().each(visit), whole.width, [whole, size], False)]


@meaning("ZipDataset")
def zip_(run: Interpreter, node: Node, *given: Dataset) -> list[Any]:
    sources = [source.indexed(run) for source in given]
    length = functools.reduce(smaller, [source.length for source in sources])
    return [Indexed(run, length, lambda k: [x for source in sources for x in source.at(k)], _width(node), sources)]
