"""What the public functions of `markers` mean in compiled code."""

from __future__ import annotations

from typing import Any

from loopgrad import ir, ops
from loopgrad.library.python import prelude
from loopgrad.staging import markers
from loopgrad.staging.control.loops import LoopFacts, stage_loop
from loopgrad.staging.interpreter import repetition
from loopgrad.staging.interpreter.contexts import Scope
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.prelude import next_loop_vars
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import type_name
from loopgrad.staging.protocol.models import model, register_model
from loopgrad.staging.values.heap import Box


@model(markers.device)
def _device(stager: Stager, name: Any) -> Scope:
    unknown = "A device's name has to be known at compile time."
    operations.known(stager, name, unknown, "Use a constant, or `static_argnums`.")
    stager.evaluated(markers.device, name)
    return Scope(ir.Placement(device=name))


@model(markers.xla_scope)
def _xla_scope(stager: Stager) -> Scope:
    source = ir.current_source()
    return Scope(ir.Placement(xla_scope=f"xla_{source.line if source else 0}"))


@model(markers.stop_gradient, settles=False)
def _stop_gradient(stager: Stager, x: Any) -> Any:
    leaves, structure = stager.flatten(x)
    return stager.unflatten(structure, [ops.stop_gradient(leaf) for leaf in leaves])


@model(markers.loop_options, settles=False)
def _loop_options(stager: Stager, *args: Any, **kwargs: Any) -> None:
    if stager.node not in stager.stated_options:
        stager.refuse("`loop_options` has to be the first statement of a loop's body.", "Move it there.")


@model(markers.while_loop, settles=False)
def _while_loop(stager: Stager, cond: Any, body: Any, loop_vars: Any, **options: Any) -> Any:
    if not isinstance(loop_vars, (tuple, List)):
        stager.throw(TypeError, (f"loop_vars must be a tuple or a list, not {type_name(loop_vars)}",))
    state = Box(tuple(sequences.items_of(stager, loop_vars)))
    facts = LoopFacts(object())
    if options:
        repetition.set_options(stager, facts, **options)

    def goes_on() -> Any:
        return stager.truth(stager.call(cond, *sequences.items_of(stager, state.value)))

    def trip(index: ir.Value) -> Any:
        stager.paths.write(state, stager.call(next_loop_vars, body, state.value))
        return goes_on()

    if (go := goes_on()) is not False:
        stage_loop(stager, facts, trip, None, go)
    return List(state.value) if type(loop_vars) is List else state.value


register_model(markers.cond, prelude.cond)
