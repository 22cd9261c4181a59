"""What Python asks of the operating system in a way that differs between systems. All of it works on any of them.

Native code has its own counterpart, `codegen.llvm.systems`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import struct
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

NAME = {"win32": "windows"}.get(sys.platform, sys.platform.rstrip("0123456789"))
# What `memory_bytes` lies between.
LEAST_MEMORY, ADDRESS_SPACE = 1 << 30, 1 << 47


def platform() -> str:
    """Such as "linux-x86_64" or "win-amd64"."""
    return sysconfig.get_platform()


def runs_native_code() -> bool:
    return platform() == "win-amd64" if NAME == "windows" else os.name == "posix" and sys.maxsize > 2**32


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where processes can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def thread_count() -> int:
    """As many as the user has asked for, or else one for each processor that this process may run on."""
    setting = os.environ.get("LOOPGRAD_NUM_THREADS", "").strip()
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"LOOPGRAD_NUM_THREADS must be a whole number of at least 1, not {setting!r}")
    return int(setting)


def data_cache_bytes() -> dict[int, int]:
    """The first processor's caches by level, as far as the system tells."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))):
                sizes[int(level)] = kibibytes << 10
    return sizes


@functools.cache
def memory_bytes() -> int:
    """Memory and swap, past which Linux and Windows refuse a request. Others may grant all that can be addressed.

    It is rounded up to a power of two, so that similar machines share their compiled code.
    """
    total = (_windows_memory() if NAME == "windows" else _linux_memory()) or ADDRESS_SPACE
    return min(max(1 << total.bit_length(), LEAST_MEMORY), ADDRESS_SPACE)


def _linux_memory() -> int:
    try:
        totals = re.findall(r"^(?:Mem|Swap)Total:\s*(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE)
    except OSError:
        totals = []
    return 1024 * sum(map(int, totals))


def _windows_memory() -> int:
    """The paging file may be set to grow, to three times the memory."""
    layout = struct.Struct("<I4xQ8xQ32x")  # Of a `MEMORYSTATUSEX`: its size, the memory, and that with the paging file.
    status = ctypes.create_string_buffer(layout.pack(layout.size, 0, 0), layout.size)
    ctypes.CDLL("kernel32").GlobalMemoryStatusEx(status)
    _, memory, with_paging = layout.unpack(status.raw)
    return max(4 * memory, with_paging)


def cache_folder() -> Path:
    """Where a user's programs keep what they can make again. With no home folder, it raises `RuntimeError`."""
    if NAME == "darwin":
        return Path("~/Library/Caches").expanduser()
    variable, usual = ("LOCALAPPDATA", "~/AppData/Local") if NAME == "windows" else ("XDG_CACHE_HOME", "~/.cache")
    return Path(os.environ.get(variable) or usual).expanduser()
