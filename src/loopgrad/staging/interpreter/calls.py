"""Resolves every call, in one order: a model, a pure call on known arguments, Python source, a call out to CPython."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from loopgrad.staging.interpreter import calls_out, folding, inlining
from loopgrad.staging.objects import sequences
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import Call, kind_of
from loopgrad.staging.protocol.models import Intrinsic, find_model, find_starred
from loopgrad.staging.values.frames import Closure

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager


def resolve(stager: Stager, call: Call) -> Any:
    function = stager.usable(call.function)
    if isinstance(function, Intrinsic):
        return function.stage(stager, *call.args, **call.kwargs)
    kind, call = kind_of(function), Call(function, call.args, call.kwargs)
    if (real := kind.real_function(function)) is not None:
        if (model := find_model(real)) is not None:
            return resolve(stager, Call(model, call.args, call.kwargs))
        if (result := folding.fold(stager, real, call)) is not folding.NOT_FOLDED:
            return result
    if type(function) is Closure:
        return inlining.call(stager, *call)
    # A method, a class, a callable instance or a wrapper comes down to another call.
    if (simpler := kind.forward(stager, call)) is not None:
        return resolve(stager, simpler)
    return calls_out.call_out(stager, *call)


def resolve_starred(stager: Stager, call: Call, rest: Any) -> Any:
    """A call whose positional arguments go on in `rest`, a tuple whose length depends on the data."""
    function = stager.usable(call.function)
    kind, call = kind_of(function), call._replace(function=function)
    real = kind.real_function(function)
    if starred := find_starred(real):
        return stager.call(starred, operations.binary(stager, operator.add, call.args, rest), **call.kwargs)
    if not (isinstance(function, Intrinsic) or (real is not None and find_model(real))):
        if type(function) is not Closure:
            if simpler := kind.forward(stager, call):
                return resolve_starred(stager, simpler, rest)
        elif inlining.gathers(function, len(call.args)):
            return inlining.call(stager, *call, rest)
    return resolve(stager, call._replace(args=(*call.args, *sequences.items_of(stager, rest))))
