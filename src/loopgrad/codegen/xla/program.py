"""Compiles a graph for each set of argument shapes, and runs it until its rooms are large enough."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from loopgrad import ir, ops
from loopgrad.codegen.xla import arithmetic, arrays, callbacks, control, linalg
from loopgrad.codegen.xla.sizes import Sizes
from loopgrad.codegen.xla.tracing import Progress, Tracer, UnreachableError
from loopgrad.errors import LoopgradError

__all__ = ["Program", "arithmetic", "arrays", "control", "linalg"]

# A larger constant is passed as an argument, or XLA would spend its time folding it.
LARGEST_EMBEDDED = 4096
MOST_VARIANTS = 64
# A room grows by this much more than it needs, so that similar data fits too.
HEADROOM = 1.25


@contextmanager
def _our_settings() -> Iterator[None]:
    """JAX's settings are local to a thread, and come back as they were."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


class Variant:
    """The graph as one XLA computation, for these arguments' shapes and at least these rooms."""

    def __init__(self, program: Program, args: Sequence[Any], rooms: dict[int, int], reported: ir.Op | None) -> None:
        self.program, self.rooms = program, dict(rooms)
        self.sites: list[ir.Op] = []
        self._fixed = {position: args[position][()] for position in program.sizes.fixed}
        self._reported = reported
        families = range(program.sizes.family_count)
        lowered = jax.jit(self._trace).lower(args, program.constants, np.zeros(len(families), np.int64), np.int32(0))
        self.limits = np.array([self.rooms.get(family, 0) for family in families], np.int64)
        self._compiled = lowered.compile()

    def _trace(self, args: Sequence[Any], constants: Sequence[Any], limits: Any, call: Any) -> tuple[Any, Progress]:
        graph, t = self.program.graph, Tracer(self.program.sizes, self.rooms, call, self._reported)
        t.limits, self.sites = limits, t.sites
        t.values.update(zip(self.program.large, constants, strict=True))
        for position, (value, arg) in enumerate(zip(graph.inputs, args, strict=True)):
            t.values[value] = self._fixed.get(position, arg)
            t.free_lengths.update({(value, axis): length for axis, length in enumerate(arg.shape)})
        try:
            t.run(graph.body)
        except UnreachableError:
            return (), t.progress
        return [(t.get(value), t.lengths(value)) for value in graph.outputs], t.progress

    def run(self, args: Sequence[Any], call: callbacks.Call) -> tuple[Any, Progress]:
        call.start_run()
        outcome = jax.block_until_ready(self._compiled(args, self.program.constants, self.limits, call.number))
        if self.program.prints or self._reported:
            jax.effects_barrier()
        if call.error is not None:
            raise call.error
        return outcome

    def rooms_for(self, needs: np.ndarray) -> dict[int, int]:
        return self.rooms | {
            int(family): int(needs[family] * HEADROOM) for family in np.flatnonzero(needs > self.limits)
        }


class Program:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph, self.sizes = graph, Sizes(graph)
        listed = list(graph.body.walk())
        used = dict.fromkeys(value for op in listed for value in op.operands)
        self.large = [value for value in used if value.is_const and value.const.nbytes > LARGEST_EMBEDDED]
        self.prints = any(op.primitive is ops.callback for op in listed)
        with _our_settings():
            self.constants = [jax.device_put(value.const) for value in self.large]
        self._variants: dict[Any, Variant] = {}

    def __call__(self, *given: Any) -> tuple[Any, ...]:
        args = [np.asarray(arg, value.dtype) for arg, value in zip(given, self.graph.inputs, strict=True)]
        with _our_settings(), callbacks.new_call() as call:
            try:
                return self._run(args, call)
            except jax.errors.JaxRuntimeError as error:
                if "out of memory" in str(error).lower() or "RESOURCE_EXHAUSTED" in str(error):
                    raise MemoryError(str(error)) from error
                raise

    def _run(self, args: list[np.ndarray], call: callbacks.Call) -> tuple[Any, ...]:
        key = tuple(arg.shape for arg in args), tuple(int(args[position]) for position in self.sizes.fixed)
        variant = self._variants.get(key) or self._remember(key, Variant(self, args, {}, None))
        outputs, progress = variant.run(args, call)
        while np.any((needs := np.asarray(progress.needs)) > variant.limits):
            variant = self._remember(key, Variant(self, args, variant.rooms_for(needs), None))
            outputs, progress = variant.run(args, call)
        if failure := int(progress.failure):
            self._raise_details(variant, variant.sites[failure - 1], key, args, call)
        return tuple(callbacks.unpadded(array, lengths) for array, lengths in outputs)

    def _raise_details(self, variant: Variant, check: ir.Op, key: Any, args: list[Any], call: callbacks.Call) -> None:
        """Keeping every check's details would slow each run, so one more run fetches those that are wanted."""
        _, failure, details = check.args
        if all(value.is_const for value in details):
            raise failure.error(tuple(value.const for value in details))
        key = key, check, variant.limits.tobytes()
        (self._variants.get(key) or self._remember(key, Variant(self, args, variant.rooms, check))).run(args, call)
        raise LoopgradError(
            f"{check.source}: a check for {failure} failed, but XLA rounded differently on a second run"
        )

    def _remember(self, key: Any, variant: Variant) -> Variant:
        self._variants[key] = variant
        for oldest in list(self._variants)[:-MOST_VARIANTS]:
            self._variants.pop(oldest, None)
        return variant
