"""Writes a file or a folder whole or not at all: it is built beside its place, and then renamed into it."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_file(path: PathLike, data: bytes, durable: bool = True) -> None:
    """A file that is not `durable` is written sooner, but a power cut may leave it damaged."""
    with _draft_of(path) as (draft, target):
        (_write_durably if durable else Path.write_bytes)(draft, data)
        draft.replace(target)


def write_folder(path: PathLike, files: Mapping[str, bytes]) -> None:
    """Replace the folder with one that holds just `files`, which are named relative to it."""
    with _draft_of(path) as (draft, target):
        draft.mkdir()
        for name, data in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            _write_durably(draft / name, data)
        if not target.is_dir():
            draft.rename(target)
            return
        old = target.rename(draft.with_suffix(".old"))
        try:
            draft.rename(target)
        except BaseException:
            old.rename(target)
            raise
        shutil.rmtree(old)


@contextmanager
def _draft_of(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """An unused name beside the target, and the target. An error names the target and leaves no draft behind."""
    target = Path(path).resolve()
    draft = target.with_name(f".loopgrad-{secrets.token_hex(8)}.draft")
    try:
        yield draft, target
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def _write_durably(path: Path, data: bytes) -> None:
    with path.open("xb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
