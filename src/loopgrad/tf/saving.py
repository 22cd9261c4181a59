"""Writes a graph that was built by hand, or a loaded model again: whole, in part, or as ONNX."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from loopgrad import ir, ops, protos
from loopgrad.dataflow import DataflowError, Graph, Node, Tensor, recovery
from loopgrad.dataflow.lifting import NotLiftable
from loopgrad.dataflow.lifting.frames import Frames
from loopgrad.errors import GraphFileError, UnsupportedError
from loopgrad.files import PathLike, write_file
from loopgrad.tf import assets, messages, tables
from loopgrad.tf.checkpoints import Checkpoint
from loopgrad.tf.feeds import declared_type
from loopgrad.tf.graphs import StoredGraph, from_meta_graph
from loopgrad.tf.interpreter.passing import RANDOM_STATE
from loopgrad.tf.interpreter.tables import DENSE, STATIC
from loopgrad.tf.interpreter.variables import variable_name
from loopgrad.tf.tracing import Request, Source
from loopgrad.tf.weights import has_variables, is_variable
from loopgrad.tf.writing import MODEL_FILES, files_under, has_collections, is_folder_name, write_model

_VARIABLES = "variables/variables"


def checkpoint_prefix(file: Path) -> Path:
    """Where the variables of the graph in this file are kept."""
    if file.name in MODEL_FILES:
        return file.parent / _VARIABLES
    return file.with_suffix("") if file.suffix == ".meta" else file


def frozen(source: Source, request: Request, types: Sequence[ir.Type]) -> ir.Graph:
    """The request as a function of its feeds alone."""
    try:
        graph, read, written = source.trace(request, types, frozen=True)
    except NotLiftable as reason:
        raise UnsupportedError(f"the graph can be run but not converted, because {reason}") from None
    if written:
        warnings.warn(f"{source.graph.name}: the changes to {', '.join(written)} last for one call", stacklevel=3)
    if RANDOM_STATE in read:
        warnings.warn(f"{source.graph.name}: its random ops draw the same numbers in every call", stacklevel=3)
    return graph


def write_onnx(path: Path, graph: ir.Graph, output_names: Sequence[str]) -> None:
    input_names = [value.name for value in graph.inputs]
    importlib.import_module("loopgrad.onnx").save(_Silenced().graph(graph), input_names, output_names, path)


class _Silenced(ir.Copier):
    """ONNX cannot print."""

    def keeps(self, op: ir.Op) -> bool:
        return op.primitive is not ops.callback


def save(graph: Graph, path: PathLike) -> None:
    """Write a dataflow graph as a `.pb`, `.pbtxt` or `.meta` file, or with no suffix as a SavedModel.

    Its tensors keep their names. Its `inputs` and `outputs`, if they are set, become the serving signature.
    """
    if not isinstance(graph, Graph):
        raise TypeError(
            f"save takes a loopgrad.dataflow.Graph, not a {type(graph).__name__}. For a function, use export"
        )
    if isinstance(graph, StoredGraph) and any(map(is_variable, graph.nodes.values())):
        raise DataflowError("the graph's variables belong to its model, so write it with `model.save`")
    if not graph.nodes or graph.context:
        raise DataflowError(
            f"the context {graph.context.name!r} is still open" if graph.context else "the graph is empty"
        )
    path = Path(path)
    plain = _plain(graph, lambda variable, default: None)
    meta = _described(plain, has_collections(path))
    if graph.outputs:
        fed = graph.inputs or [node.output() for node in graph.nodes.values() if node.op == "Placeholder"]
        ends = ({_key(each): plain.tensor(each.name) for each in tensors} for tensors in (fed, graph.outputs))
        messages.add_signature(meta, *ends)
    _write(path, messages.saved_model(meta), Checkpoint(), {})


def edited(saved: protos.Message, source: Source, is_edited: bool, with_contexts: bool = True) -> protos.Message:
    """The model as it is now. It is the message that was loaded, if there is nothing to add to that."""
    contexts = [each for each in source.graph.all_contexts() if not each.is_functional]
    if with_contexts:
        is_edited |= any(each.provenance == "recovered" and not each.gradient_loop_state for each in contexts)
    else:
        is_edited |= any(each.while_context() is each and (each.swap_memory or not each.back_prop) for each in contexts)
    if not is_edited:
        return saved
    changed = protos.SavedModel()
    changed.CopyFrom(saved)
    changed.meta_graphs[0].CopyFrom(_described(_plain(source.graph, source.initial), with_contexts))
    return changed


def _plain(graph: Graph, initial: Callable[[str, Any], Any]) -> Graph:
    if all(node.kernel is None for node in graph.nodes.values()):
        return graph
    from loopgrad.tf.exporting.kernels import without_kernels

    return without_kernels(graph, initial)


def _described(graph: Graph, with_contexts: bool) -> protos.Message:
    if not with_contexts:
        return messages.meta_graph(graph, None)
    recovery.complete(graph)
    return messages.meta_graph(
        graph, messages.listed_contexts(graph) if isinstance(graph, StoredGraph) else graph.contexts
    )


def _key(tensor: Tensor) -> str:
    return tensor.name.removesuffix(":0")


def write_whole(path: Path, saved: protos.Message, source: Source, origin: Path) -> None:
    """A SavedModel's extra assets and Keras metadata go along into a folder."""
    extras = ("assets.extra", "keras_metadata.pb") if origin.name in MODEL_FILES and is_folder_name(path) else ()
    needs_assets = (origin.name in MODEL_FILES and is_folder_name(path)) or _has_tables(source.graph.nodes.values())
    _write(path, saved, source.weights.checkpoint(), _files_beside(origin, [*extras, *[assets.FOLDER] * needs_assets]))


def _has_tables(nodes: Iterable[Node]) -> bool:
    return any(node.op in STATIC for node in nodes)


def _files_beside(origin: Path, entries: Iterable[str]) -> dict[str, bytes]:
    """Links are not followed."""
    folder = origin.parent.resolve()
    files = (file for entry in entries for file in [folder / entry, *files_under(folder / entry).values()])
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in files
        if file.is_file() and file.resolve() == file
    }


def write_part(path: Path, source: Source, request: Request, origin: Path) -> None:
    """Only the nodes that the fetches need, with the fed tensors as placeholders, one signature, and their contexts."""
    graph = _plain(source.graph, source.initial)
    fetches, fed = ([graph.tensor(tensor.name) for tensor in tensors] for tensors in (request.fetches, request.fed))
    nodes = Frames(graph, fetches, fed).nodes
    if mutable := next((node for node in nodes if "MutableHashTable" in node.op or node.op in DENSE), None):
        raise UnsupportedError(f"the table {mutable.name!r} is restored by the whole graph, so save all of that")
    targets = [graph.node(node.name) for node in tables.initializers(source.graph)] if _has_tables(nodes) else []
    inputs = [*fed, *(node.output() for node in nodes if node.op == "Placeholder")]
    nodes = Frames(graph, [*fetches, *targets], fed).nodes if targets else nodes
    names = {node.name for node in nodes}
    # With no contexts, the loops' settings go into their nodes, from which the part's own contexts are recovered.
    whole, meta = messages.meta_graph(graph, None).graph_def, protos.MetaGraphDef()
    meta.graph_def.versions.CopyFrom(whole.versions)
    meta.graph_def.library.CopyFrom(whole.library)
    meta.graph_def.node.extend(_placeholder(tensor, names) for tensor in request.fed)
    meta.graph_def.node.extend(node for node in whole.node if node.name in names)
    for node in meta.graph_def.node:
        node.attr.pop("_class", None)  # It may name a node that is gone.
    if targets:
        meta.graph_def.node.add(name=tables.MAIN_OP, op="NoOp", input=[f"^{node.name}" for node in targets])
        meta.collection_def[tables.MAIN_OP].node_list.value.append(tables.MAIN_OP)
        listed = assets.listed_assets(source.graph.meta)
        meta.asset_file_def.extend(each for each in listed if each.tensor_info.name.partition(":")[0] in names)
    messages.add_signature(meta, *({_key(tensor): tensor for tensor in tensors} for tensors in (inputs, fetches)))
    if has_collections(path):
        meta = _described(from_meta_graph(meta, graph.name), with_contexts=True)
    checkpoint, values = Checkpoint(), source.weights.values
    for name in {variable_name(node) for node in nodes if is_variable(node)} & values.keys():
        checkpoint.write(name, (), values[name])
    _write(path, messages.saved_model(meta), checkpoint, _files_beside(origin, [assets.FOLDER] if targets else []))


def _placeholder(tensor: Tensor, kept: set[str]) -> protos.Message:
    dtype, shape = declared_type(tensor)
    if dtype is None or tensor.index or tensor.node.name in kept:
        raise DataflowError(f"{tensor.name!r} cannot be made a placeholder: it must be the one output of a typed node")
    node = protos.NodeDef(name=tensor.node.name, op="Placeholder")
    protos.set_attr(node.attr["dtype"], dtype)
    protos.set_attr(node.attr["shape"], protos.Shape(shape))
    return node


def _write(path: Path, saved: protos.Message, checkpoint: Checkpoint, files: Mapping[str, bytes]) -> None:
    variables = checkpoint.files() if checkpoint or (is_folder_name(path) and has_variables(saved)) else {}
    if not is_folder_name(path):
        beside = {path.parent / name: data for name, data in files.items()}
        if other := next((file for file, data in beside.items() if file.exists() and file.read_bytes() != data), None):
            raise GraphFileError(f"{other}: the model has another file of this name, so save it in another folder")
        for file, data in beside.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            write_file(file, data)
        for suffix, data in variables.items():
            write_file(f"{checkpoint_prefix(path)}{suffix}", data)
        write_model(path, saved)
        return
    if not saved.meta_graphs[0].meta_info_def.tags:  # TensorFlow picks a SavedModel's graph by its tags.
        saved = protos.SavedModel.FromString(saved.SerializeToString())
        saved.meta_graphs[0].meta_info_def.tags.append(messages.SERVING_TAG)
    write_model(path, saved, {**files, **{_VARIABLES + suffix: data for suffix, data in variables.items()}})
