"""Writes a loaded model again: whole, in part, or as ONNX."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopgrad import ir, ops, protos
from loopgrad.dataflow import DataflowError, Tensor
from loopgrad.dataflow.lifting import NotLiftable
from loopgrad.dataflow.lifting.frames import Frames
from loopgrad.errors import UnsupportedError
from loopgrad.files import write_file
from loopgrad.tf.checkpoints import Checkpoint
from loopgrad.tf.feeds import declared_type
from loopgrad.tf.interpreter.passing import RANDOM_STATE
from loopgrad.tf.interpreter.variables import variable_name
from loopgrad.tf.tracing import Request, Source
from loopgrad.tf.weights import has_variables, is_variable
from loopgrad.tf.writing import MODEL_FILES, files_under, is_folder_name, write_model

_VARIABLES = "variables/variables"
_SERVING_TAG = "serve"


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


def write_whole(path: Path, saved: protos.Message, source: Source, origin: Path) -> None:
    """A SavedModel's assets and Keras metadata go along into a folder."""
    in_folder = files_under(origin.parent) if origin.name in MODEL_FILES and is_folder_name(path) else {}
    kept = ("assets/", "assets.extra/", "keras_metadata.pb")
    files = {
        name: file.read_bytes() for name, file in in_folder.items() if name.startswith(kept) and not file.is_symlink()
    }
    _write(path, saved, source.weights.checkpoint(), files)


def write_part(path: Path, saved: protos.Message, source: Source, request: Request) -> None:
    """Only the nodes that the fetches need, with the fed tensors as placeholders and one signature."""
    nodes = Frames(source.graph, request.fetches, request.fed).nodes
    names = {node.name for node in nodes}
    part = protos.SavedModel(saved_model_schema_version=saved.saved_model_schema_version)
    old, meta = saved.meta_graphs[0].graph_def, part.meta_graphs.add()
    meta.graph_def.versions.CopyFrom(old.versions)
    meta.graph_def.library.CopyFrom(old.library)
    meta.graph_def.node.extend(_placeholder(tensor, names) for tensor in request.fed)
    meta.graph_def.node.extend(node for node in old.node if node.name in names)
    for node in meta.graph_def.node:
        node.attr.pop("_class", None)  # It may name a node that is gone.
    inputs = [*request.fed, *(node.output() for node in nodes if node.op == "Placeholder")]
    signature = meta.signature_def["serving_default"]
    for infos, tensors in ((signature.inputs, inputs), (signature.outputs, request.fetches)):
        for tensor in tensors:
            infos[tensor.name.removesuffix(":0")].name = tensor.name
    checkpoint, values = Checkpoint(), source.weights.values
    for name in {variable_name(node) for node in nodes if is_variable(node)} & values.keys():
        checkpoint.write(name, (), values[name])
    _write(path, part, checkpoint, {})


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
        for suffix, data in variables.items():
            write_file(f"{checkpoint_prefix(path)}{suffix}", data)
        write_model(path, saved)
        return
    if not saved.meta_graphs[0].meta_info_def.tags:  # TensorFlow picks a SavedModel's graph by its tags.
        saved = protos.SavedModel.FromString(saved.SerializeToString())
        saved.meta_graphs[0].meta_info_def.tags.append(_SERVING_TAG)
    write_model(path, saved, {**files, **{_VARIABLES + suffix: data for suffix, data in variables.items()}})
