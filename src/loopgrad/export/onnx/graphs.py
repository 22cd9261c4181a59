"""Builds ONNX graphs: names, constants, nodes, and the regions of `Loop` and `If`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.errors import UnsupportedError
from loopgrad.export import legalization
from loopgrad.ir import Op, Value

# No message is larger than 2 GiB, and the nodes need room too.
MOST_CONSTANT_BYTES = 2**31 - 2**26


class Builder:
    """A tensor is known by its name. A subclass gives the nodes for the ops that hold no region."""

    def __init__(self, onnx: ModuleType, reserved: Sequence[str]) -> None:
        self.onnx = onnx
        self.names: dict[Value, str] = {}
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self._known: dict[tuple[Any, ...], str] = {}
        # A tensor that is true, and exists once the region's checks so far have passed.
        self._passed: str | None = None
        self._constant_bytes = 0
        taken = set(reserved)
        self._fresh = (name for number in itertools.count() if (name := f"t{number}") not in taken)

    def emit(self, op: Op) -> Sequence[str]:
        raise NotImplementedError

    def name_of(self, x: Any) -> str:
        """The tensor for a value or a constant."""
        if isinstance(x, str):
            return x
        value = ir.as_value(x)
        if _is_scalar_conversion(value.op):
            return self.cast(*value.op.args)  # type: ignore[union-attr]
        if value not in self.names:
            self._constant_bytes += value.const.nbytes
            if self._constant_bytes > MOST_CONSTANT_BYTES:
                raise UnsupportedError("an ONNX file cannot hold 2 GiB of constants. Make the largest ones inputs.")
            self.names[value] = next(self._fresh)
            array = np.asarray(value.const)
            array = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
            self.initializers.append(self.onnx.numpy_helper.from_array(array, self.names[value]))
        return self.names[value]

    def node(self, kind: str, *inputs: Any, outputs: int = 1, label: str = "", **attrs: Any) -> list[str]:
        names = [next(self._fresh) for _ in range(outputs)]
        title = f"{label} ({names[0]})" if label else names[0]
        self.nodes.append(self.onnx.helper.make_node(kind, list(map(self.name_of, inputs)), names, title, **attrs))
        return names

    def one(self, kind: str, *inputs: Any, **attrs: Any) -> str:
        """A node of one output, unless the graph being built has the same one already."""
        key = (kind, *map(self.name_of, inputs), *attrs.items())
        if key not in self._known:
            [self._known[key]] = self.node(kind, *inputs, **attrs)
        return self._known[key]

    def cast(self, x: Value | str, dtype: np.dtype) -> str:
        return self.one("Cast", x, to=self.element_type(dtype))

    def element_type(self, dtype: np.dtype) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(dtype)

    def main(self, graph: ir.Graph, input_names: Sequence[str], output_names: Sequence[str]) -> Any:
        self.names.update(zip(graph.inputs, input_names, strict=True))
        self._fill(graph.body)
        outputs = dict(zip(output_names, graph.outputs, strict=True))
        for name, value in outputs.items():
            if name not in input_names:
                self.nodes.append(self.onnx.helper.make_node("Identity", [self.name_of(value)], [name]))
        inputs = [self._describe(name, x, named=True) for name, x in zip(input_names, graph.inputs, strict=True)]
        described = [self._describe(name, value) for name, value in outputs.items()]
        return self.onnx.helper.make_graph(self.nodes, graph.name or "main", inputs, described, self.initializers)

    def _describe(self, name: str, value: Value, named: bool = False) -> Any:
        free = (f"{name}_{axis}" if named else None for axis in range(value.ndim))
        shape = [n if isinstance(n, int) else label for n, label in zip(value.shape, free, strict=True)]
        return self.onnx.helper.make_tensor_value_info(name, self.element_type(value.dtype), shape)

    def _fill(self, region: ir.Region) -> None:
        for op in region.ops:
            if op.primitive is ops.check:
                self._check(op.args[0], legalization.describe_check(op))
            elif not op.results and not op.has_effect:
                continue
            elif op.regions:
                results = self._branch(op) if op.primitive is ir.cond_op else self._loop(ir.Loop.of(op))
                self._passed = results.pop() if op.has_effect else self._passed
                self.names.update(zip(op.results, results, strict=True))
            elif op.results and all(_is_empty(x) for x in op.results):
                # ONNX Runtime's optimiser and some of its ops go wrong on these.
                self.names.update((x, self.name_of(np.zeros(x.shape, x.dtype))) for x in op.results)
            elif not _is_scalar_conversion(op):
                self.names.update(zip(op.results, self.emit(op), strict=True))

    def _check(self, ok: Value, message: str) -> None:
        """ONNX has no assertion, so this reads past the end of a vector, in a node that is named by the message."""
        vector = self.one("Unsqueeze", self._passed or True, np.array([0]))
        if ok.is_const:
            # A runtime would meet a constant failure while it loads the model, but it cannot fold what is random.
            vector = self.one("And", vector, self.one("IsNaN", self.one("RandomUniform", shape=(1,))))
        [self._passed] = self.node("Gather", vector, self.one("Where", ok, 0, 1), label=message)

    def _after_checks(self, condition: Value) -> Value | str:
        """A loop might never end where a check before it fails."""
        return self.one("And", condition, self._passed) if self._passed else condition

    @contextmanager
    def _nested(self) -> Iterator[None]:
        outer = self.nodes, self._known, self._passed
        self.nodes, self._known, self._passed = [], {}, None
        try:
            yield
        finally:
            self.nodes, self._known, self._passed = outer

    def _subgraph(self, inputs: Sequence[tuple[str, Value]], outputs: Sequence[tuple[Any, Value]]) -> Any:
        """The nodes since `_nested`. Each tensor comes with a value of its type, and each output must be a new one."""
        given = [self._describe(self.node("Identity", tensor)[0], like) for tensor, like in outputs]
        return self.onnx.helper.make_graph(self.nodes, next(self._fresh), [self._describe(*x) for x in inputs], given)

    def _branch(self, op: Op) -> list[str]:
        """If it has checks, its last output says that they have passed."""
        pred, branches = op.args[0], []
        for region in op.regions:
            with self._nested():
                self._fill(region)
                passed = [(self._passed or True, pred)] * op.has_effect
                branches.append(self._subgraph([], [*zip(region.results, op.results, strict=True), *passed]))
        regions = {"then_branch": branches[0], "else_branch": branches[1]}
        return self.node("If", self._after_checks(pred), outputs=len(op.results) + op.has_effect, **regions)

    def _loop(self, loop: ir.Loop) -> list[str]:
        """The first carried tensor counts the trips. If there are checks, the last says that they have passed."""
        flags = [loop.go] * loop.body.has_effect
        likes = [loop.go, loop.trips, *loop.carry, *flags]
        with self._nested():
            inputs = [(next(self._fresh), like) for like in (loop.index, *likes)]
            self.names.update((like, name) for name, like in inputs if like.region is loop.body)
            self._fill(loop.body)
            following = [loop.next_go, self.one("Add", loop.index, 1), *loop.next, *(self._passed for _ in flags)]
            body = self._subgraph(inputs, list(zip(following, likes, strict=True)))
        start = [self._after_checks(loop.go), 0, *loop.init, *(True for _ in flags)]
        return self.node("Loop", "" if loop.count is None else loop.count, *start, outputs=len(likes) - 1, body=body)


def _is_empty(x: Value) -> bool:
    return not ir.values_in(x.shape) and 0 in x.shape and x.dtype.kind != "c"


def _is_scalar_conversion(op: Op | None) -> bool:
    """It is made where it is used: ONNX Runtime warns of a subgraph that captures both sides of a `Cast`."""
    return (
        op is not None
        and op.primitive is ops.convert
        and not op.result.shape
        and "c" not in (op.result.dtype.kind, op.args[0].dtype.kind)
    )
