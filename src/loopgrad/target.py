"""The machine that code is made for. Passes and planning are given a `Target`, and nothing else asks the machine."""

from __future__ import annotations

import functools
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """All that generated code may depend on besides its graph, so its `repr` is part of the cache's key."""

    # As LLVM names them.
    triple: str
    cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    has_fma: bool


@functools.cache
def host() -> Target:
    import llvmlite.binding as llvm  # It is slow to load, and the other backends do without it.

    triple = llvm.get_process_triple()
    features = tuple(sorted(name for name, present in llvm.get_host_cpu_features().items() if present))
    has_fma = "fma" in features or triple.startswith(("aarch64", "arm64"))
    return Target(triple, llvm.get_host_cpu_name(), features, 32, has_fma)
