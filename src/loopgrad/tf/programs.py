"""Compiles a request for the shapes that it is fed, and keeps the programs.

Fixed shapes give the leanest code, so the first few sets of them each get a program. After that, an axis that has been
seen to vary is left free. A length of 0 or 1 stays fixed, because it decides what broadcasts and which loops run.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from loopgrad import autodiff, backends, ir
from loopgrad.dataflow import DataflowError, Tensor
from loopgrad.dataflow.lifting import NotLiftable
from loopgrad.dataflow.lifting.liveness import SWITCHES
from loopgrad.errors import UnsupportedError
from loopgrad.tf import fallback
from loopgrad.tf.interpreter.variables import variable_name
from loopgrad.tf.kernels import UnsupportedKernel
from loopgrad.tf.tracing import Outcome, Request, Source, Traced
from loopgrad.tf.weights import is_variable

FIXED_PROGRAMS = 2
KEPT_PROGRAMS = 64

Types: TypeAlias = tuple[ir.Type, ...]


class NotLiftedWarning(RuntimeWarning):
    """A graph runs op by op on the dataflow executor, which is slow."""


@dataclass(frozen=True)
class _Program:
    traced: Traced
    run: backends.Executable


class Runner:
    """Runs one request on one backend."""

    def __init__(self, source: Source, request: Request, backend: str) -> None:
        self.source, self.request, self.backend = source, request, backend
        # None stands for the executor.
        self._programs: dict[Types, _Program | None] = {}
        self._general: dict[Types, _Program | None] = {}
        self._seen: list[Types] = []
        self._lock = threading.Lock()

    def __call__(self, feeds: Sequence[np.ndarray]) -> Outcome:
        return self.source.call(self._run, self.request, feeds)

    def _run(self, feeds: Sequence[np.ndarray]) -> Outcome:
        types = tuple([ir.Type(feed.dtype, feed.shape) for feed in feeds])
        with self._lock:
            program = self._programs[types] if types in self._programs else self._prepare(types)
        if program is None:
            return fallback.execute(self.source, self.request, feeds)
        results = program.run(*feeds, *map(self.source.initial, program.traced.read))
        count = len(results) - len(program.traced.written)
        return results[:count], dict(zip(program.traced.written, results[count:], strict=True))

    def _prepare(self, types: Types) -> _Program | None:
        self._seen = [*self._seen[-KEPT_PROGRAMS:], types]
        program = self._generalised(types) if len(self._seen) > FIXED_PROGRAMS else None
        if program is None:
            try:
                program = self._compile(types)
            except (NotLiftable, UnsupportedKernel) as reason:
                self._cannot_lift(reason)
        if len(self._programs) >= KEPT_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        self._programs[types] = program
        return program

    def _generalised(self, types: Types) -> _Program | None:
        """A program for all the shapes seen so far, unless some op needs to know them."""
        general = tuple(_freed(each, [seen[k] for seen in self._seen]) for k, each in enumerate(types))
        if general not in self._general:
            try:
                self._general[general] = self._compile(general)
            except UnsupportedError:
                self._general[general] = None
        return self._general[general]

    def _compile(self, types: Types) -> _Program:
        traced = self._trace(types)
        return _Program(traced, backends.compile(traced.graph, self.backend))

    def _trace(self, types: Types) -> Traced:
        return self.source.trace(self.request, types)

    def _cannot_lift(self, reason: UnsupportedError) -> None:
        message = f"{self.source.graph.name}: the graph runs op by op, which is slow, because {reason}"
        warnings.warn(message, NotLiftedWarning, stacklevel=6)


class Differentiator(Runner):
    """Gives gradients in place of the fetches, and changes no variable.

    It is given an array of zeros, after the feeds, for each tensor in `nudged`: those of `wrt` that the graph computes.
    """

    def __init__(self, source: Source, request: Request, backend: str, wrt: Sequence[Tensor]) -> None:
        super().__init__(source, request, backend)
        self.wrt = wrt
        self.nudged = [each for each in dict.fromkeys(wrt) if each not in request.fed and not is_variable(each.node)]
        for tensor in self.nudged:
            if tensor.node.kind in SWITCHES:
                raise DataflowError(f"{tensor.name!r} only passes a tensor into a branch, so name that tensor in `wrt`")

    def _trace(self, types: Types) -> Traced:
        fed, source = self.request.fed, self.source
        nudges = dict(zip(self.nudged, types[len(fed) :], strict=True))
        variables = [tensor for tensor in self.wrt if tensor not in fed and tensor not in nudges]
        # Fetching a variable makes it an input, even if nothing else reads it.
        request = self.request._replace(fetches=(*self.request.fetches, *variables))
        graph, read, _ = source.trace(request, types[: len(fed)], nudges)
        graph.body.results = graph.outputs[: len(self.request.fetches)]
        inputs: dict[Tensor | str, ir.Value] = dict(zip([*fed, *nudges, *read], graph.inputs, strict=True))
        sources = [inputs.get(variable_name(each.node) if each in variables else each) for each in self.wrt]
        pairs = zip([*self.request.fetches, *self.wrt], [*graph.outputs, *sources], strict=True)
        values = [_differentiable(tensor, value) for tensor, value in pairs]
        positions = [graph.inputs.index(value) for value in values[len(graph.outputs) :]]
        distinct = list(dict.fromkeys(positions))
        gradient = autodiff.gradient(graph, distinct)
        slopes = gradient.outputs[len(graph.outputs) :]
        gradient.body.results = tuple(slopes[distinct.index(position)] for position in positions)
        return Traced(gradient, read, [])

    def _cannot_lift(self, reason: UnsupportedError) -> None:
        raise UnsupportedError(f"the graph can be run but not differentiated, because {reason}")


def _differentiable(tensor: Tensor, value: ir.Value | None) -> ir.Value:
    if value is None or value.dtype.kind not in "fc":
        raise DataflowError(f"{tensor.name!r} does not hold floating-point numbers, so it has no gradient")
    return value


def _freed(type_: ir.Type, seen: Sequence[ir.Type]) -> ir.Type:
    shapes = [each.shape for each in seen if len(each.shape) == len(type_.shape)]
    varies = [len(set(lengths) - {0, 1}) > 1 for lengths in zip(*shapes, strict=True)]
    shape = tuple(None if free and n not in (0, 1) else n for n, free in zip(type_.shape, varies, strict=True))
    return ir.Type(type_.dtype, shape)
