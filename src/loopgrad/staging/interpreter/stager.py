"""The interpreter: frames and syntax, on top of the state. It is the `Context` that kinds and models are given."""

from __future__ import annotations

import ast
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.ir.builder import cursor
from loopgrad.staging.boundary.border import Boundary
from loopgrad.staging.boundary.recorder import Recorder
from loopgrad.staging.calls_out import handles
from loopgrad.staging.control import branches, obstacles
from loopgrad.staging.control.escapes import Escapes
from loopgrad.staging.control.loops import LoopFacts
from loopgrad.staging.control.paths import Exit, Path, PathEnded
from loopgrad.staging.control.phis import Edge
from loopgrad.staging.control.recursion import Recursion
from loopgrad.staging.control.refusals import explain_fault
from loopgrad.staging.control.state import State
from loopgrad.staging.hints import Hints
from loopgrad.staging.interpreter import calls, exceptions
from loopgrad.staging.objects import conversions, placing, results
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.policy import Policy, TooLarge
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import Call, kind_of
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Rebuilding, Structure
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.frames import Code, Frame, Live
from loopgrad.staging.values.heap import Box, Pools, tick
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.requests import ReadAtRunTime, Site

# What stages each class of syntax.
SYNTAX: dict[type, Callable[[Stager, Any], Any]] = {}


def stages(*nodes: type) -> Callable[[Any], Any]:
    def register(stage: Any) -> Any:
        SYNTAX.update(dict.fromkeys(nodes, stage))
        return stage

    return register


def _unsupported(stager: Stager, node: ast.stmt | ast.expr) -> NoReturn:
    stager.mark(node)
    what = "This kind of expression" if isinstance(node, ast.expr) else "This kind of statement"
    what = "A `class` statement" if isinstance(node, ast.ClassDef) else what
    stager.refuse(f"{what} is not supported in compiled code.", "Move it out of the function.")


class Stager(State):
    """Stages one call. What is known is evaluated, and the rest is recorded in `graph`."""

    def __init__(self, name: str, hints: Hints, policy: Policy, bake: bool, budget: int) -> None:
        super().__init__(name, policy, bake)
        # How many more expressions may be staged.
        self.budget = budget
        self.boundary = Boundary(self, self.graph, hints, policy)
        self.recorder = Recorder(self.boundary)
        self.frame: Frame = None  # type: ignore[assignment]
        # The code of each call that has not returned, with the path that made it.
        self.open_calls: list[tuple[Code, Path]] = []
        # How often each function has been inlined within itself, and the recursion whose functions are being staged.
        self.reentries: Counter[Code] = Counter()
        self.recursion: Recursion | None = None
        # The tables of the caches whose recursions are being staged.
        self.memos: dict[Any, Any] = {}
        # For each function, by context, the callers and the size of its large calls.
        self.large_calls: dict[Code, dict[Any, Any]] = {}
        # What the open `try` statements catch, and the exceptions whose handlers are being staged.
        self.catching: list[tuple[type[BaseException], ...]] = []
        self.handling: list[Any] = []
        self.stated_options: set[ast.Call] = set()
        # The consumers that are the bodies of `with` statements, and the filters of the innermost `catch_warnings`.
        self.managed_bodies: set[Any] = set()
        self.warning_filters: Box | None = None
        # What `np.seterr` has last been given.
        self.error_settings = Box(None)
        self._outer_handlers = 0

    @property
    def is_returning(self) -> bool:
        return self.frame.is_returning

    def eval(self, node: ast.expr) -> Any:
        self.budget -= 1
        if self.budget < 0:
            raise TooLarge(self.where(), cursor.source)
        since = tick()
        value = SYNTAX.get(type(node), _unsupported)(self, node)
        if type(value) in placing.MOVABLE and type(node) is not ast.Name:
            return placing.result_of(self, node, self.frame.source(node.lineno), value, since)
        return value

    def placed(self, made: Any, site: Site) -> Any:
        return placing.placed(self, made, site)

    def block(self, body: Sequence[ast.stmt]) -> None:
        root = self.paths.current
        for node in body:
            self.mark(node)
            start, region = self.paths.current, cursor.region
            try:
                try:
                    SYNTAX.get(type(node), _unsupported)(self, node)
                except (AttributeError, AssertionError, LookupError, TypeError) as fault:
                    explain_fault(self.where(), fault)
                    raise
            except UnsupportedError as refusal:
                if region is not start.region:
                    raise
                obstacles.get_past(self, self.frame, start, node, refusal)
            if self.paths.current is not root:
                branches.flatten(self, root)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return calls.resolve(self, Call(function, args, kwargs))

    def truth(self, value: Any) -> dims.Flag:
        return operations.truth(self, value)

    def branch(self, pred: Any, then: Callable[[], Any], otherwise: Callable[[], Any], live: Live | None = None) -> Any:
        if isinstance(pred, ir.Value):
            then, otherwise = obstacles.postponing(self, then), obstacles.postponing(self, otherwise)
        return branches.branch(self, pred, then, otherwise, live)

    def split(self, value: Any, use: Callable[[Any], Any]) -> Any:
        return branches.split(self, value, obstacles.postponing(self, use) if type(value) is TaggedUnion else use)

    def for_each_option(self, use: Callable[..., Any], *values: Any) -> Any:
        settled = [self.usable(value) for value in values]
        union = next((value for value in settled if type(value) is TaggedUnion), None)
        return use(*settled) if union is None else self.split(union, lambda _: self.for_each_option(use, *values))

    def jump(self, exit: Exit, payload: Any = None, live: Live | None = None) -> NoReturn:
        self.paths.park(exit, payload, live)
        raise PathEnded

    def live(self, names: Callable[[], frozenset[str]]) -> Live:
        """That of the current frame's variables, only these may be read again."""
        live = {frame: each for facts in self.consumers for frame, each in facts.live_at_head.items()}
        if self.frame.code.trusts_liveness:
            live[self.frame] = names()
        return live

    @contextmanager
    def entering(
        self, frame: Frame, consumers: list[LoopFacts] | None = None, finishes: bool = True
    ) -> Iterator[Frame]:
        """A context in which names are those of a frame."""
        saved = self.frame, self.consumers, self.node, cursor.source
        self.frame, self.consumers = frame, self.consumers if consumers is None else consumers
        try:
            yield frame
        finally:
            frame.finished = finishes
            self.frame, self.consumers, self.node, cursor.source = saved

    @contextmanager
    def unrolling(self, position: int) -> Iterator[None]:
        """A context for one trip of an unrolled loop, whose inner loops may carry other types than in the last."""
        frame, context = self.frame, self.frame.context
        frame.context = (context, position)
        try:
            yield
        finally:
            frame.context = context

    def mark(self, node: ast.stmt | ast.expr | ast.pattern) -> None:
        """What is recorded next comes from this syntax."""
        cursor.source = self.frame.source(node.lineno)
        if not self.frame.closure.namespace.hidden:
            self.node = node

    def check(self, ok: ir.Value, error: type[Exception], message: tuple[Any, ...]) -> None:
        exceptions.check(self, ok, lambda: exceptions.with_message(self, error, message), error)

    def throw(self, error: type[Exception], message: tuple[Any, ...]) -> NoReturn:
        exceptions.throw(self, exceptions.with_message(self, error, message))

    def raise_(self, error: Raised) -> NoReturn:
        exceptions.throw(self, error)

    def rethrow(self, error: Exception) -> NoReturn:
        exceptions.throw(self, Raised(type(error), error.args, source=cursor.source))

    def evaluated(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return host.evaluated(function, *args, **kwargs)

    def bind(self, name: str, value: Any) -> None:
        is_whole = type(value) is Array and not value.view
        held = value.buffer.value if is_whole else value.value if type(value) is Scalar else None
        if type(held) is ir.Value and held.name is None and held.const is None:
            held.name = name
        self.store(self.frame.variable(name), value)

    def held(self, thing: Any) -> Any:
        return self.boundary.held(thing)

    def read(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not any(map(self.is_exposed, args)):
            return self.recorder.read(function, args, kwargs)
        return handles.read(self, function, *args, **kwargs)

    def can_read(self, *values: Any) -> bool:
        return self.recorder.can_read(*values)

    def expose(self, thing: Any) -> None:
        self.heap.exposed[id(thing)] = thing
        if self.recorder.has_read(thing):
            self.need(ReadAtRunTime(id(thing)))

    def is_exposed(self, thing: Any) -> bool:
        return id(thing) in self.heap.exposed or self.granted(ReadAtRunTime(id(thing)))

    def session(self) -> ir.Value:
        return self.boundary.session[0]

    def catchable(self) -> Iterable[type[BaseException]]:
        return itertools.chain(*self.catching)

    def is_one_object(self, first: Any, second: Any) -> bool:
        if (answer := self.boundary.is_one_object(first, second)) is None:
            self.refuse("Whether these two are the same object is not known to compiled code.", "Compare with `==`.")
        return answer

    def variable(self, owner: Any, name: str) -> Box:
        return self.boundary.namespace(owner).variable(name)

    def adopt(self, foreign: object) -> Any:
        value = self.usable(foreign)
        return kind_of(value).adopted(self, value)

    def concatenated(self, items: object) -> Array | None:
        return conversions.concatenated(self, items)

    def listed(self, array: Array) -> object:
        return conversions.listed(self, array)

    def own(self, result: Any) -> Any:
        return results.own(result)

    def flatten(self, value: Any) -> tuple[list[ir.Value], Structure]:
        snapshot = Snapshot(self, for_copy=True, lift_numbers=True)
        structure = snapshot.of(value)
        return snapshot.leaves, structure

    def unflatten(self, structure: Structure, values: Sequence[ir.Value]) -> Any:
        return structure.staged(Rebuilding(values))

    def copy(self, value: Any) -> Any:
        snapshot = Snapshot(self, for_copy=True)
        return self.unflatten(snapshot.of(value), snapshot.leaves)

    def isolated(self, code: Callable[[], Any]) -> tuple[Any, Escapes]:
        paths, outer, since = self.paths, self.paths.current, tick()
        region, saved = ir.current_region(), (self._outer_handlers, self.consumers, self.recursion, self.memos)
        assert region is not None and region.parent is not None
        pools, self.heap.pools = self.heap.pools, Pools()
        self._outer_handlers, self.consumers, self.recursion, self.memos = len(self.catching), [], None, {}
        try:
            root = paths.descend(region)
            paths.run(code)
            result = self.copy(branches.conclude(self, root))
            paths.goto(outer)
            return result, Escapes(self, Edge(paths, root), region.parent, since)
        finally:
            paths.goto(outer)
            self.heap.pools = pools
            cursor.region, (self._outer_handlers, self.consumers, self.recursion, self.memos) = region, saved

    def is_isolated_from_handlers(self, kind: type[BaseException]) -> bool:
        return not any(issubclass(kind, caught) for caught in self.catching[self._outer_handlers :])
