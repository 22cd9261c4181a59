"""Writes a SavedModel message in the form that the path's suffix asks for."""

import warnings
from collections.abc import Mapping
from pathlib import Path

from loopgrad import protos
from loopgrad.errors import GraphFileError
from loopgrad.files import PathLike, write_file, write_folder

SUFFIXES = (".pb", ".pbtxt", ".meta")
MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
# What a SavedModel folder holds on the model's behalf. Anything else in it is the user's.
_MODEL_ENTRIES = {*MODEL_FILES, "variables", "assets", "debug", "fingerprint.pb", "keras_metadata.pb"}


def write_model(path: PathLike, saved: protos.Message, extra_files: Mapping[str, bytes] | None = None) -> None:
    """`.pb` and `.pbtxt` take the first graph, and `.meta` its MetaGraphDef. A folder takes all, and `extra_files`."""
    path, meta = Path(path), saved.meta_graphs[0]
    if is_folder_name(path):
        write_folder(path, {**_users_files(path), **(extra_files or {}), MODEL_FILES[0]: _binary(saved)})
    elif path.suffix == ".pbtxt":
        write_file(path, _text(meta.graph_def, path))
    else:
        write_file(path, _binary(meta if path.suffix == ".meta" else meta.graph_def))


def is_folder_name(path: Path) -> bool:
    """Whether the path asks for a SavedModel folder. A suffix of digits, as in `model-1.2`, is part of a name."""
    if path.suffix in SUFFIXES:
        return False
    if path.suffix[1:2].isalpha() and not path.is_dir():
        raise GraphFileError(
            f"{path}: cannot write a {path.suffix} file. Use {', '.join(SUFFIXES)}, or no suffix for a SavedModel"
        )
    return True


def has_collections(path: PathLike) -> bool:
    """Whether the path asks for a form that can hold contexts."""
    return Path(path).suffix not in (".pb", ".pbtxt")


def files_under(folder: Path) -> dict[str, Path]:
    return {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}


def _users_files(folder: Path) -> dict[str, bytes]:
    """What must survive when the model in `folder` is replaced."""
    if not folder.exists():
        return {}
    if not folder.is_dir() or (any(folder.iterdir()) and not any((folder / name).exists() for name in MODEL_FILES)):
        raise GraphFileError(f"{folder}: it exists and is not a SavedModel folder, so it is left as it is")
    files = files_under(folder).items()
    return {name: file.read_bytes() for name, file in files if name.partition("/")[0] not in _MODEL_ENTRIES}


def _binary(message: protos.Message) -> bytes:
    return message.SerializeToString(deterministic=True)


def _text(graph: protos.Message, path: Path) -> bytes:
    known = protos.GraphDef()
    known.CopyFrom(graph)
    known.DiscardUnknownFields()
    if known.ByteSize() != graph.ByteSize():
        warnings.warn(f"{path}: text cannot hold the fields that loopgrad does not know; .pb keeps them", stacklevel=4)
    return protos.to_text(known).encode()
