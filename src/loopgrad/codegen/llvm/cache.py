"""Object code on disk, by a digest of all that went into it. A cache that is corrupt or unwritable costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from pathlib import Path

import numpy as np

from loopgrad import files, system

MOST_BYTES = 512 << 20
SUFFIX = ".object"
_SEAL_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("LOOPGRAD_CACHE_DIR"):
        return Path(chosen)
    return system.cache_folder() / "loopgrad"


def key_of(*ingredients: str) -> str:
    return hashlib.sha256("\0".join(ingredients).encode()).hexdigest()


def compiler_digest() -> str:
    """Of all of loopgrad's source, and of the versions that it runs on."""
    digest, root = hashlib.sha256(f"{sys.version} {np.__version__}".encode()), Path(files.__file__).parent
    for path in sorted(root.rglob("*.py")):
        with contextlib.suppress(OSError):
            digest.update(path.read_bytes())
    return digest.hexdigest()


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
