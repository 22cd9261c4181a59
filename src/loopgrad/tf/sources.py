"""Gets a file's bytes, and recognises the files that are often mistaken for a model.

Readers raise `ValueError` with the cause; `blaming` adds the file's name and makes it a `GraphFileError`.
"""

import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loopgrad.errors import GraphFileError, LoopgradError
from loopgrad.tf import limits

_EXPORT_KERAS = "Load it in Keras and call `model.export(folder)` to get a SavedModel"
_OTHER_FORMATS = {
    rb"\s*\Z": "it is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`",
    rb"\x89HDF\r\n": f"it is a Keras .h5 (HDF5) file, which holds no graph. {_EXPORT_KERAS}",
    rb"PK\x03\x04": f"it is a zip archive. Unpack it, unless it is a .keras file, which has no graph. {_EXPORT_KERAS}",
    rb"\x1f\x8b": "it is compressed with gzip. Unpack it first",
    rb"....TFL3": "it is a TensorFlow Lite model. Use the model that it was converted from",
    rb"\x80[\x02-\x05]": "it is a Python pickle, which loopgrad never opens",
    rb"(?i)\s*<(!doctype|html|\?xml)": "it is a web page, perhaps from a download that failed",
    rb"\s*\{\s*\"": "it is JSON, which is not one of TensorFlow's graph formats",
    rb"model_checkpoint_path:": "it only names a checkpoint. Load the .meta file beside it",
}


@contextmanager
def blaming(file: object) -> Iterator[None]:
    try:
        yield
    except LoopgradError:
        raise
    except FileNotFoundError as error:
        raise GraphFileError(f"{file}: the file is missing") from error
    except OSError as error:
        raise GraphFileError(f"{file}: {error.strerror or error}") from error
    except ValueError as error:
        raise GraphFileError(f"{file}: {error}") from error


def read_bytes(path: Path, limit: int | None = limits.FILE_BYTES) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if limit is not None and status.st_size > limit:
        raise ValueError(f"it has {status.st_size:,} bytes, and the limit is {limit:,}")
    return path.read_bytes()


def reject_other_formats(data: bytes) -> None:
    for start, cause in _OTHER_FORMATS.items():
        if re.match(start, data, re.DOTALL):
            raise ValueError(cause)
