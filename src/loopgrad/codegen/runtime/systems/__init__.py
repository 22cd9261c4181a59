"""All that the runtime asks of an operating system: threads, locks, clocks, pages and files.

Each family of systems has one module with the names that `posix` has, and `current` is this process's. Where there is
none, importing the runtime is refused, which happens only once native code is asked for.
"""

from loopgrad import system
from loopgrad.codegen.runtime.systems import posix
from loopgrad.errors import UnsupportedError

_BY_FAMILY = {"posix": posix}

if system.FAMILY not in _BY_FAMILY:
    raise UnsupportedError(
        f"loopgrad cannot run native code on {system.NAME}: it needs a POSIX system, such as Linux. "
        'Pass backend="reference" or backend="xla" instead.'
    )
current = _BY_FAMILY[system.FAMILY]
