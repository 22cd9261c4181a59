"""Native code and gradients for unchanged Python and NumPy loops."""

import importlib
from typing import TYPE_CHECKING, Any

from loopgrad import cfg, ir
from loopgrad.errors import GraphFileError, LoopgradError, UnsupportedError
from loopgrad.notebook import drawn_in_notebooks
from loopgrad.version import __version__ as __version__

if TYPE_CHECKING:
    from loopgrad import cluster, dataflow, onnx, tf, viz
    from loopgrad.api.public import (
        check_grad,
        cond,
        custom_jvp,
        custom_vjp,
        device,
        external,
        fixed_point,
        grad,
        hessian,
        jacobian,
        jit,
        jvp,
        loop_options,
        stop_gradient,
        substitute,
        to_jax,
        to_torch,
        trace,
        value_and_grad,
        vjp,
        vmap,
        while_loop,
        xla_scope,
    )

drawn_in_notebooks(cfg.Graph)
drawn_in_notebooks(ir.Graph)

_PACKAGES = ("cluster", "dataflow", "onnx", "tf", "viz")
__all__ = [
    "GraphFileError",
    "LoopgradError",
    "UnsupportedError",
    "cfg",
    "check_grad",
    "cluster",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "dataflow",
    "device",
    "external",
    "fixed_point",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "loop_options",
    "onnx",
    "stop_gradient",
    "substitute",
    "tf",
    "to_jax",
    "to_torch",
    "trace",
    "value_and_grad",
    "viz",
    "vjp",
    "vmap",
    "while_loop",
    "xla_scope",
]


def __getattr__(name: str) -> Any:
    """The compiler, and the packages that need protobuf or an extra, are loaded when they are first used."""
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.api.public"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
