"""Object code on disk, by a digest of all that went into it. A cache that is corrupt or unwritable costs only time."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loopgrad import files, system

MOST_BYTES = 512 << 20
SUFFIX = ".object"
# A file system's clock may tick as seldom as this, so a younger file could change again and keep its stamp.
SETTLED_NS = 2 * 10**9
_PACKAGE = os.path.dirname(files.__file__)
# The packages that turn a graph into code. The others only make graphs, and a graph has a digest of its own.
_COMPILING = ("ir", "ops", "analysis", "arrays", "passes", "codegen")
_SEAL_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("LOOPGRAD_CACHE_DIR"):
        return Path(chosen)
    return system.cache_folder() / "loopgrad"


def key_of(*ingredients: str) -> str:
    return hashlib.sha256("\0".join(ingredients).encode()).hexdigest()


class _Stamp(NamedTuple):
    """It changes when the file does."""

    path: str
    size: int
    inode: int
    modified_ns: int
    changed_ns: int


def compiler_digest(root: str = _PACKAGE) -> str:
    """Of the compiler's source, and of the versions that it runs on. With no source to read, it matches nothing."""
    try:
        stamps = tuple(sorted(_stamps(root)))
        newest = max(max(stamp.modified_ns, stamp.changed_ns) for stamp in stamps)
        source = _known_digest(stamps) if time.time_ns() - newest > SETTLED_NS else _read_digest(stamps)
    except (OSError, ValueError):
        source = secrets.token_hex()
    return key_of(source, sys.version, np.__version__)


def _stamps(folder: str) -> Iterator[_Stamp]:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(".py") and entry.is_file():
            status = os.stat(entry.path)  # On Windows the entry's own has no inode.
            yield _Stamp(entry.path, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
        elif entry.name != "__pycache__" and entry.is_dir() and (folder != _PACKAGE or entry.name in _COMPILING):
            yield from _stamps(entry.path)


def _read_digest(stamps: Sequence[_Stamp]) -> str:
    digest = hashlib.sha256()
    for stamp in stamps:
        with open(stamp.path, "rb", buffering=0) as source:
            digest.update(source.read() + b"\0")
    return digest.hexdigest()


@functools.lru_cache(1)
def _known_digest(stamps: Sequence[_Stamp]) -> str:
    """The files are read only by the first process that meets them with these stamps."""
    key = key_of(repr(list(map(tuple, stamps))))
    digest = fetch(key)
    if digest is None:
        store(key, digest := _read_digest(stamps).encode())
    return digest.decode()


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def fetch(key: str) -> bytes | None:
    try:
        entry = (folder() / (key + SUFFIX)).read_bytes()
    except (OSError, RuntimeError):
        return None
    seal, code = entry[:_SEAL_BYTES], entry[_SEAL_BYTES:]
    return code if seal == _seal(key, code) else None


def store(key: str, code: bytes) -> None:
    # `RuntimeError` is how pathlib says that there is no home folder.
    with contextlib.suppress(OSError, RuntimeError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        files.write_file(folder() / (key + SUFFIX), _seal(key, code) + code, durable=False)
        # Listing the folder is slow, so only one store in 256 does it.
        if key.startswith("00"):
            trim(MOST_BYTES)


def trim(most_bytes: int) -> None:
    """Delete the oldest entries, and no other file, until the rest fit."""
    entries = [(path.stat(), path) for path in folder().glob("[0-9a-f]" * 2 * _SEAL_BYTES + SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > most_bytes:
            path.unlink(missing_ok=True)
