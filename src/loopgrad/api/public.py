"""The functions that `loopgrad` itself gives out."""

from loopgrad.api.bridges import to_jax, to_torch
from loopgrad.api.checking import check_grad
from loopgrad.api.compiled import jit
from loopgrad.api.programs import trace
from loopgrad.api.transforms import custom_vjp, fixed_point, grad, hessian, jacobian, jvp, value_and_grad, vjp, vmap
from loopgrad.staging.markers import cond, device, loop_options, stop_gradient, while_loop, xla_scope

__all__ = [
    "check_grad",
    "cond",
    "custom_vjp",
    "device",
    "fixed_point",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "loop_options",
    "stop_gradient",
    "to_jax",
    "to_torch",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
    "xla_scope",
]
