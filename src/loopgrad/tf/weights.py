"""A model's variables: what they hold now, and where a checkpoint keeps each."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from loopgrad import protos
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.frames import all_sources
from loopgrad.dataflow.graph import reachable
from loopgrad.tf.checkpoints import Checkpoint, Region
from loopgrad.tf.errors import ModelError, naming
from loopgrad.tf.feeds import Declared, declared_type, fitted
from loopgrad.tf.graphs import Library
from loopgrad.tf.interpreter.variables import REFERENCE_OPS, RESOURCE_OPS, variable_name


class _Place(NamedTuple):
    key: str
    region: Region = ()


def is_variable(node: Node | protos.Message) -> bool:
    return node.op in REFERENCE_OPS or node.op in RESOURCE_OPS


def has_variables(saved: protos.Message) -> bool:
    return any(map(is_variable, saved.meta_graphs[0].graph_def.node))


class Weights:
    """`nodes` has a node for every variable, by name, and `values` the contents of those that have any."""

    def __init__(self, graph: Graph, library: Library, meta: protos.Message, checkpoint: Checkpoint) -> None:
        self.nodes = {variable_name(node): node for node in graph.nodes.values() if is_variable(node)}
        self.values: dict[str, np.ndarray] = {}
        self._checkpoint = checkpoint
        self._places = _places(graph, library, meta, checkpoint) if self.nodes else {}
        for name, node in self.nodes.items():
            place = self._places.setdefault(name, _Place(name))
            if checkpoint.has(place.key):
                self.values[name] = self._read(node, place)
        # The variable that holds an asset's path is in no checkpoint.
        expected = any(declared_type(node.output()).dtype not in (None, object) for node in self.nodes.values())
        if checkpoint and expected and not self.values:
            raise DataflowError(f"the checkpoint {checkpoint.prefix} holds none of its variables")
        self._stored = dict(self.values)

    def add_variables(self, graph: Graph) -> None:
        """Take in those that an edit has added."""
        for node in filter(is_variable, graph.nodes.values()):
            self.nodes.setdefault(name := variable_name(node), node)
            self._places.setdefault(name, _Place(name))

    def update(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            self.values[name] = np.array(value, order="C")
            self.values[name].flags.writeable = False

    def checkpoint(self) -> Checkpoint:
        """The one that was loaded, with all that it holds, brought up to date."""
        for name in sorted(name for name, value in self.values.items() if value is not self._stored.get(name)):
            key, region = self._places[name]
            is_part = region and self._checkpoint.has(key)
            self._checkpoint.write(key if is_part or not region else name, region if is_part else (), self.values[name])
        self._stored = dict(self.values)
        return self._checkpoint

    def _read(self, node: Node, place: _Place) -> np.ndarray:
        value, declared = self._checkpoint.read(place.key), declared_type(node.output())
        if len(place.region) > value.ndim:
            raise DataflowError(f"the variable {node.name!r} is a part of {place.key!r} with too many axes")
        value = np.asarray(value[place.region], value.dtype, order="C")
        # Before version 22 of the format, a variable of unknown shape was declared a scalar.
        if declared.dtype != value.dtype or (declared.shape and not declared.fits(value.shape)):
            raise DataflowError(
                f"the variable {node.name!r} is {declared}, but the checkpoint {self._checkpoint.prefix} "
                f"has {value.dtype} of shape {value.shape} for it"
            )
        value.flags.writeable = False
        return value


class UnknownName(ModelError, KeyError):
    __str__ = Exception.__str__


class Variables(MutableMapping[str, np.ndarray]):
    """A model's variables, as a dict of read-only arrays. `store` is told of each assignment."""

    def __init__(self, weights: Weights, store: Callable[[Mapping[str, np.ndarray]], None], file: object) -> None:
        self._weights, self._store, self._file = weights, store, file

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._weights.values:
            self._node(name)
            raise UnknownName(f"{self._file}: the variable {name!r} has no value")
        value = self._weights.values[name].view()
        value.flags.writeable = False
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        """An array must have the variable's dtype. Python's numbers are converted, as feeds are."""
        declared, now = declared_type(self._node(name).output()), self._weights.values.get(name)
        if now is not None and not (declared.shape and declared.fits(now.shape)):
            declared = Declared(now.dtype, now.shape)
        has_other_dtype = isinstance(value, np.ndarray | np.generic) and value.dtype != declared.dtype
        with naming(self._file):
            array = value if has_other_dtype else fitted(value, name, Declared(declared.dtype, None))
            if has_other_dtype or not declared.fits(array.shape):
                given = Declared(array.dtype, array.shape)
                raise DataflowError(f"the variable {name!r} is {declared}, and cannot be assigned {given}")
        self._store({name: array})

    def __delitem__(self, name: str) -> None:
        raise TypeError("a model's variables cannot be removed")

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights.values)

    def __len__(self) -> int:
        return len(self._weights.values)

    def __repr__(self) -> str:
        return repr(self._weights.values)

    def _node(self, name: str) -> Node:
        if name not in self._weights.nodes:
            near = difflib.get_close_matches(str(name), list(self._weights.nodes), 3)
            hint = f". Did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise UnknownName(f"{self._file}: it has no variable {name!r}{hint}")
        return self._weights.nodes[name]


def _places(graph: Graph, library: Library, meta: protos.Message, checkpoint: Checkpoint) -> dict[str, _Place]:
    """The model's own restore op says best which key fills which variable. It is read, and never run."""
    places = {name: _Place(key) for name, key in checkpoint.keys_by_variable_name().items()}
    for variable, place in reversed(list(_restored(_restoring(graph, meta), library, {}))):
        if is_variable(variable) and (checkpoint.has(place.key) or not checkpoint):
            places[variable_name(variable)] = place
    return places


def restored_tables(graph: Graph, library: Library, meta: protos.Message) -> dict[Node, tuple[str, ...]]:
    """Where a checkpoint keeps the keys and the values of each mutable table."""
    found: dict[Node, tuple[str, ...]] = {}
    for node, place in _restored(_restoring(graph, meta), library, {}):
        if "Table" in node.op and len(found.get(node, ())) < 2:
            found[node] = (*found.get(node, ()), place.key)
    return found


def _restoring(graph: Graph, meta: protos.Message) -> list[Node]:
    restore = graph.nodes.get(meta.saver_def.restore_op_name.partition(":")[0])
    return reachable([restore], all_sources) if restore else list(graph.nodes.values())


def _restored(nodes: list[Node], library: Library, bound: Mapping[Tensor, Tensor]) -> Iterator[tuple[Node, _Place]]:
    def origin(tensor: Tensor) -> Tensor:
        while tensor.node.op in ("Identity", "Cast") and tensor.node.inputs:
            tensor = tensor.node.inputs[0]
        return bound.get(tensor, tensor)

    for node in nodes:
        if node.op in ("Assign", "AssignVariableOp", "LookupTableImport", "LookupTableImportV2") and node.inputs:
            variable, *values = map(origin, node.inputs)
            for value in values:
                if value.node.op == "RestoreV2" and (place := _place(value)):
                    yield variable.node, place
        elif node.op == "StatefulPartitionedCall" and "restore" in getattr(node.attrs.get("f"), "name", ""):
            function = library.called_by(node)["f"]
            arguments = dict(zip(function.inputs, map(origin, node.inputs), strict=False))
            yield from _restored(list(function.nodes.values()), library, arguments)


def _place(restored: Tensor) -> _Place | None:
    """A part of a tensor is given as its whole shape and then, for each axis, "start,length" or "-"."""
    try:
        key, part = (tensor.node.attrs["value"][restored.index].decode() for tensor in restored.node.inputs[1:])
        extents = [extent.split(",") for extent in part.rpartition(" ")[2].split(":")] if part else []
        spans = [None if extent == ["-"] else (int(extent[0]), int(extent[1])) for extent in extents]
    except (LookupError, ValueError, TypeError, AttributeError):
        return None
    return _Place(key, tuple(slice(span[0], sum(span)) if span else slice(None) for span in spans))
