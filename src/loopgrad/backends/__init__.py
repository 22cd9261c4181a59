"""Each backend turns a graph into a function of NumPy arrays and scalars.

That function takes a C-contiguous array of the exact dtype, or a scalar, for each input, and gives a tuple of fresh
arrays and NumPy scalars. It may overwrite the `donated` inputs, and gives such an input back, as the same object, where
a result ends up in exactly its memory.
"""

import importlib
from collections.abc import Callable, Collection
from typing import Any

from loopgrad import ir, passes
from loopgrad.nesting import deep_stack

# Each is loaded when it is first used, since LLVM is slow to load and JAX may be missing.
_MODULES = {
    "native": "loopgrad.codegen.cpu",
    "cuda": "loopgrad.codegen.cuda",
    "reference": "loopgrad.backends.reference",
    "dataflow": "loopgrad.backends.dataflow",
    "xla": "loopgrad.codegen.xla",
}
NAMES = tuple(_MODULES)
Executable = Callable[..., tuple[Any, ...]]


def require_known(backend: str) -> None:
    if backend not in NAMES:
        raise ValueError(f"there is no backend {backend!r}; choose one of {', '.join(map(repr, NAMES))}")


@deep_stack()
def compile(graph: ir.Graph, backend: str = "native", donated: Collection[int] = ()) -> Executable:
    require_known(backend)
    return importlib.import_module(_MODULES[backend]).compile(passes.finalize(graph), donated)
