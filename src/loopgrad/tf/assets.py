"""The one way in which a model reads a file: a vocabulary, from its own `assets` folder."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath

from loopgrad import protos
from loopgrad.errors import UnsupportedError
from loopgrad.tf.sources import blaming, read_bytes

FOLDER = "assets"


def listed_assets(meta: protos.Message) -> list[protos.Message]:
    if meta.asset_file_def or "saved_model_assets" not in meta.collection_def:
        return list(meta.asset_file_def)
    packed = meta.collection_def["saved_model_assets"].any_list.value
    return [protos.message_class("AssetFileDef").FromString(each.value) for each in packed]


class Assets:
    """`paths` gives what to feed to the tensors that stand for the model's assets, by their names."""

    def __init__(self, meta: protos.Message, folder: Path | None) -> None:
        self._folder = folder and folder.absolute()
        self.paths = {each.tensor_info.name: f"{FOLDER}/{each.filename}" for each in listed_assets(meta)}

    def read(self, path: str) -> bytes:
        """A graph that lists no assets names a file where it once was, so only the last part of that counts."""
        name = path if self.paths else f"{FOLDER}/{PureWindowsPath(path).name}"
        with blaming(self._folder / name if self._folder else name):
            file = self._folder and (self._folder / name).resolve()
            if not self._folder or not file or self._folder.resolve() / FOLDER not in file.parents:
                raise UnsupportedError(
                    f"its vocabulary {path!r} lies outside the model's own {FOLDER} folder, or is a link that leads "
                    "out of it, and loopgrad reads nothing else. Put the file itself in that folder"
                )
            return read_bytes(file)
