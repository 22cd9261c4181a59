"""The machine that code is made for. Passes and planning are given a `Target`, and nothing else asks the machine."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopgrad import system
from loopgrad.system import ADDRESS_SPACE


@dataclass(frozen=True)
class Target:
    """All that generated code may depend on besides its graph, so its `repr` is part of the cache's key.

    The number of threads is left out on purpose: no result may depend on it.
    """

    # As LLVM names them. A feature is "+name" or "-name", since a processor may lack one that its model implies.
    triple: str = ""
    cpu: str = ""
    features: tuple[str, ...] = ()
    # "linux", "darwin", "windows", "cuda" and so on.
    system: str = ""
    vector_bytes: int = 16
    vector_registers: int = 16
    has_fma: bool = False
    # One core's data caches.
    level_1_bytes: int = 32 << 10
    level_2_bytes: int = 512 << 10
    # No array can be larger.
    memory_bytes: int = ADDRESS_SPACE


# For the backends and exports that have no machine of their own.
GENERIC = Target()


def processor(triple: str, cpu: str, features: Sequence[str], system: str) -> Target:
    """A CPU, with the vectors that its features give it."""
    is_arm, has_avx512 = triple.startswith(("aarch64", "arm64")), "+avx512f" in features
    return Target(
        triple,
        cpu,
        tuple(features),
        system,
        vector_bytes=64 if has_avx512 else 32 if "+avx" in features else 16,
        vector_registers=32 if has_avx512 or is_arm else 16,
        has_fma=is_arm or "+fma" in features,
    )


def nvidia(capability: int) -> Target:
    """A GPU of this compute capability, such as 90. A thread works on one double at a time."""
    return Target("nvptx64-nvidia-cuda", f"sm_{capability}", system="cuda", vector_bytes=8, has_fma=True)


@functools.cache
def host() -> Target:
    import llvmlite.binding as llvm  # It is slow to load, and the other backends do without it.

    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:
        features = []
    found = processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, system.NAME)
    caches = system.data_cache_bytes()
    level_1, level_2 = caches.get(1, found.level_1_bytes), caches.get(2, found.level_2_bytes)
    return replace(found, level_1_bytes=level_1, level_2_bytes=level_2, memory_bytes=system.memory_bytes())
