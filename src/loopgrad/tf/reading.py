"""Reads a GraphDef, a MetaGraphDef or a SavedModel, binary or text, and gives it as a SavedModel message.

The kind is told from the content. Fields that our schema does not know stay in the message.
"""

import codecs
import re
from pathlib import Path

from google.protobuf.message import DecodeError

from loopgrad import protos
from loopgrad.errors import GraphFileError
from loopgrad.tf import limits
from loopgrad.tf.checkpoints.table import MAGIC
from loopgrad.tf.sources import blaming, read_bytes, reject_other_formats
from loopgrad.tf.writing import MODEL_FILES

# A binary message can also decode as a kind that comes later here, but never into a graph as one that comes earlier.
_KINDS = (protos.SavedModel, protos.MetaGraphDef, protos.GraphDef)
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_FIRST_FIELD = re.compile(r"(?:\s++|#[^\n]*+)*+(\w*)")
_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*#.*")
_SERVING_TAG = "serve"


def find_model_file(path: Path) -> Path:
    """The file that holds the graph, given that file, a SavedModel folder or a checkpoint's prefix."""
    if not path.is_dir():
        meta = Path(f"{path}.meta")
        return meta if not path.exists() and meta.exists() else path
    for name in MODEL_FILES:
        if (path / name).exists():
            return path / name
    inside = [*path.glob(f"*/{MODEL_FILES[0]}"), *path.glob("*.meta"), *path.glob("*.pb"), *path.glob("*.pbtxt")]
    hint = f". Did you mean {min(inside)}?" if inside else ""
    raise GraphFileError(f"{path}: the folder has no {MODEL_FILES[0]}, so it is not a SavedModel{hint}")


def read_model(file: Path) -> protos.Message:
    """The graph for serving comes first among the result's `meta_graphs`."""
    with blaming(file):
        data = read_bytes(file)
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell's `>` writes text
            data = data.decode("utf-16").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        reject_other_formats(data)
        saved = _from_binary(data) if _CONTROL_CHARACTER.search(data, 0, 4096) else _from_text(data)
    saved.meta_graphs.sort(key=lambda meta: list(meta.meta_info_def.tags) != [_SERVING_TAG])
    return saved


def _from_binary(data: bytes) -> protos.Message:
    decodes = False
    for kind in _KINDS:
        try:
            message = kind.FromString(data)
        except DecodeError:
            continue
        if _holds_graph(message):
            return _as_saved_model(message)
        decodes = True
    if data.endswith(MAGIC):
        raise ValueError("it is a checkpoint's index. Load the model, and give the checkpoint as `checkpoint`")
    if decodes:
        raise ValueError("it holds no TensorFlow graph: it is another kind of file, or is truncated or corrupt")
    raise ValueError("it is truncated or corrupt, or is not a GraphDef, a MetaGraphDef or a SavedModel")


def _from_text(data: bytes) -> protos.Message:
    if len(data) > limits.TEXT_BYTES:
        raise ValueError(f"it has {len(data):,} bytes, and the limit for text is {limits.TEXT_BYTES:,}")
    text = _decoded(data).replace("\r\n", "\n").replace("\r", "\n")
    first_field = _FIRST_FIELD.findall(text[: 1 << 20])[0]
    kind = next((kind for kind in _KINDS if first_field in kind.DESCRIPTOR.fields_by_name), None)
    if kind is None:
        raise ValueError(f"it is truncated, or is text but not a TensorFlow graph: it starts {text.lstrip()[:30]!r}")
    try:
        message = protos.from_text(kind, text)
    except ValueError as error:
        cause = "is truncated or malformed" if text.count("{") > text.count("}") else "is malformed"
        raise ValueError(f"the text {kind.DESCRIPTOR.name} {cause}: {str(error)[:300]}") from error
    if not _holds_graph(message):
        raise ValueError("its graph is empty, or has no node with both a name and an op")
    return _as_saved_model(message)


def _decoded(data: bytes) -> str:
    """Comments may be in any encoding."""
    data = data if data.isascii() else _COMMENT_LINE.sub(b"", data)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"it is truncated, or is not UTF-8 text at line {line}") from error


def _holds_graph(message: protos.Message) -> bool:
    if isinstance(message, protos.SavedModel):
        return any(map(_holds_graph, message.meta_graphs))
    graph = message.graph_def if isinstance(message, protos.MetaGraphDef) else message
    return any(node.name and node.op.isidentifier() for node in graph.node)


def _as_saved_model(message: protos.Message) -> protos.Message:
    if isinstance(message, protos.SavedModel):
        return message
    saved = protos.SavedModel(saved_model_schema_version=1)
    meta = saved.meta_graphs.add()
    (meta if isinstance(message, protos.MetaGraphDef) else meta.graph_def).CopyFrom(message)
    return saved
