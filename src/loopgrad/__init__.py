"""Native code and gradients for unchanged Python and NumPy loops."""

import importlib
from typing import TYPE_CHECKING, Any

from loopgrad import cfg, ir
from loopgrad.api.bridges import to_jax, to_torch
from loopgrad.api.checking import check_grad
from loopgrad.api.compiled import jit
from loopgrad.api.programs import trace
from loopgrad.api.transforms import custom_vjp, fixed_point, grad, hessian, jacobian, jvp, value_and_grad, vjp, vmap
from loopgrad.errors import GraphFileError, LoopgradError, UnsupportedError
from loopgrad.notebook import drawn_in_notebooks
from loopgrad.staging.markers import cond, device, loop_options, stop_gradient, while_loop, xla_scope

if TYPE_CHECKING:
    from loopgrad import cluster, dataflow, onnx, tf, viz

drawn_in_notebooks(cfg.Graph)
drawn_in_notebooks(ir.Graph)

__all__ = [
    "GraphFileError",
    "LoopgradError",
    "UnsupportedError",
    "cfg",
    "check_grad",
    "cluster",
    "cond",
    "custom_vjp",
    "dataflow",
    "device",
    "fixed_point",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "loop_options",
    "onnx",
    "stop_gradient",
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
    """The packages that need protobuf or an extra are loaded when they are first used."""
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
