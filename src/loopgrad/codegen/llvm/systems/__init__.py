"""All that native code asks of an operating system: linking, C's conventions, threads, locks, clocks, pages and files.

Each family of systems has one module with the names that `posix` has, and `current` is this process's. Where there is
none, importing this is refused, which happens only once native code is asked for.
"""

from types import ModuleType

from loopgrad import system
from loopgrad.codegen.llvm.systems import posix, windows
from loopgrad.errors import UnsupportedError

if not system.runs_native_code():
    raise UnsupportedError(
        f"loopgrad cannot run native code on {system.platform()}: it needs a 64-bit Python on a POSIX system, such as "
        'Linux or macOS, or on Windows for x86-64. Pass backend="reference" or backend="xla" instead.'
    )


def of(name: str) -> ModuleType:
    """The module for a target's `system`."""
    return windows if name == "windows" else posix


current = of(system.NAME)
