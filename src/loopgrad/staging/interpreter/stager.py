"""The interpreter's state, and the operations that all its parts share. It is also `library.numpy`'s host."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.ir.builder import cursor
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array, Buffer, Scalar
from loopgrad.staging import adoption, calls, exceptions, operators
from loopgrad.staging.boundary.outside import Outside
from loopgrad.staging.boundary.structure import Rebuilding, Snapshot, Structure
from loopgrad.staging.control import branches
from loopgrad.staging.control.loops import Answer, LoopFacts
from loopgrad.staging.control.paths import Exit, Live, PathEnded, Paths
from loopgrad.staging.control.slots import Sample
from loopgrad.staging.frames import Frame, is_dead
from loopgrad.staging.heap import OUTSIDE, Box, Doubt, Heap, Location, Stale, tick
from loopgrad.staging.hints import Hints
from loopgrad.staging.interpreter import expressions, statements
from loopgrad.staging.raised import Raised
from loopgrad.staging.refusals import describe_place
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.objects import Choice, Conflict, Dict, Instance, List, Partial, tuple_like


class Stager:
    """Stages one call. What is known is evaluated, and the rest is recorded in `graph`."""

    def __init__(self, name: str, hints: Hints, bake: bool = False, constant_integers: bool = False) -> None:
        self.graph, self.hints = ir.new_graph(name), hints
        self.heap, self.paths = Heap(), Paths(self.graph.body)
        self.outside = Outside(self, bake, constant_integers)
        self.frame: Frame = None  # type: ignore[assignment]
        # The user's syntax that was last reached, for messages.
        self.node: ast.AST | None = None
        # What the open `try` statements catch, and the exceptions whose handlers are being staged.
        self.catching: list[tuple[type[BaseException], ...]] = []
        self.handling: list[Any] = []
        # The loops that wait for the running generators to yield.
        self.consumers: list[LoopFacts] = []
        self.answers: dict[Any, Answer] = {}
        self.read_outside: set[Buffer] = set()
        self.written_outside: dict[Location, ir.Source | None] = {}
        self.stated_options: set[ast.Call] = set()
        self.compared_identities = False
        self.call_depth = self.calls = self.unrolled_trips = 0
        self._outer_handlers = 0

    def eval(self, node: ast.expr) -> Any:
        return expressions.evaluate(self, node)

    def test(self, node: ast.expr) -> dims.Flag:
        return expressions.test(self, node)

    def block(self, body: Sequence[ast.stmt]) -> None:
        statements.block(self, body)

    def assign(self, target: ast.expr, value: Any) -> None:
        statements.assign(self, target, value)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return calls.call(self, function, args, kwargs)

    def truth(self, value: Any) -> dims.Flag:
        return operators.truth(self, value)

    def branch(self, pred: Any, then: Callable[[], Any], otherwise: Callable[[], Any], live: Live | None = None) -> Any:
        return branches.branch(self, pred, then, otherwise, live)

    def split(self, value: Any, use: Callable[[Any], Any]) -> Any:
        return branches.split(self, value, use)

    def for_each_option(self, use: Callable[..., Any], *values: Any) -> Any:
        """`use(*values)`, on a path for each outcome of the choices among them."""
        settled = [self.usable(value) for value in values]
        choice = next((value for value in settled if type(value) is Choice), None)
        return use(*settled) if choice is None else self.split(choice, lambda _: self.for_each_option(use, *values))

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
        self.unrolled_trips += 1
        try:
            yield
        finally:
            frame.context = context

    def mark(self, node: ast.stmt | ast.expr | ast.pattern) -> None:
        """What is recorded next comes from this syntax."""
        cursor.source = self.frame.source(node.lineno)
        if not self.frame.closure.namespace.hidden:
            self.node = node

    @property
    def source(self) -> ir.Source | None:
        return cursor.source

    def locate(self, source: ir.Source | None) -> None:
        cursor.source = source

    def where(self) -> str:
        return describe_place(cursor.source, self.node)

    def refuse(self, why: str, way_out: str) -> NoReturn:
        raise UnsupportedError(f"{self.where()}{why}\n{way_out}")

    def check(self, ok: ir.Value, error: type[Exception], message: tuple[Any, ...]) -> None:
        exceptions.check(self, ok, lambda: exceptions.with_message(self, error, message), error)

    def throw(self, error: type[Exception], message: tuple[Any, ...]) -> NoReturn:
        exceptions.throw(self, exceptions.with_message(self, error, message))

    def rethrow(self, error: Exception) -> NoReturn:
        exceptions.throw(self, Raised(type(error), error.args, source=cursor.source))

    def evaluated(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a pure function on known arguments. What it raises, the program raises."""
        return host.evaluated(function, *args, **kwargs)

    def usable(self, value: Any) -> Any:
        """The value, as far as this path settles a choice. One that was lost where paths met is refused."""
        kind = type(value)
        if kind is Choice:
            options = self.paths.options(value)
            return self.usable(options[0][1]) if len(options) == 1 else value
        if kind is Conflict:
            self.refuse(value.why, value.way_out)
        if kind is Stale:
            self._refuse_stale(value.doubt)
        return value

    def contents(self, box: Box) -> Any:
        return self.usable(box.value)

    def doubt(self, first: Any, second: Any) -> NoReturn:
        """The program depends, here, on whether two partners are the same."""
        self._refuse_stale(Doubt(cursor.source, (first, second)))

    def _refuse_stale(self, doubt: Doubt) -> NoReturn:
        sites = [self.heap.join_sites[each] for each in doubt.objects if each in self.heap.join_sites]
        self.hints.add(self.hints.exact_joins, *sites)
        self.hints.turn_on("unroll_lists")
        reader, cursor.source, self.node = cursor.source, doubt.source, None
        used = f"is used at line {reader.line}" if reader else "is seen by the caller"
        self.refuse(
            f"This changes an object that may also be held by another name or a list, which {used}, and whether the "
            "two are the same is known only at run time.",
            "Use a `.copy()` where the two part, if a change to one should not be seen in the other.",
        )

    def bind(self, name: str, value: Any) -> None:
        is_whole = type(value) is Array and not value.view
        held = value.buffer.value if is_whole else value.value if type(value) is Scalar else None
        if type(held) is ir.Value and held.name is None and held.const is None:
            held.name = name
        self.store(self.frame.variable(name), value)

    def store(self, box: Box, value: Any) -> None:
        if box.born == OUTSIDE:
            self.written_outside.setdefault(box, cursor.source)
        self._doubt_partners(box)
        self.paths.write(box, value)

    def set_field(self, instance: Instance, name: str, value: Any) -> None:
        self._doubt_partners(instance, name)
        self.store(instance.field(name), value)

    def _doubt_partners(self, written: Any, field: str | None = None) -> None:
        for partner in self.heap.partners(written):
            doubt = Doubt(cursor.source, (written, partner))
            if partner is written:
                self._refuse_stale(doubt)
            if isinstance(partner, Instance):
                locations = [partner.field(field)] if field else list(partner.all_fields().values())
            else:
                locations = [partner]
            for location in locations:
                if type(old := location.value) is not Stale:
                    kept = (old.dtype, old.shape) if type(old) is ir.Value else ()
                    self.paths.write(location, Stale(doubt, *kept))

    def created(self, buffer: Buffer) -> None:
        self.heap.register(buffer)

    def reading(self, buffer: Buffer) -> None:
        if type(buffer.value) is Stale:
            self._refuse_stale(buffer.value.doubt)
        if self.heap.born(buffer) == OUTSIDE:
            self.read_outside.add(buffer)

    def writing(self, buffer: Buffer) -> None:
        self.reading(buffer)
        if self.heap.born(buffer) == OUTSIDE:
            self.written_outside.setdefault(buffer, cursor.source)
        self._doubt_partners(buffer)
        self.paths.will_write(buffer)

    def may_share(self, first: Buffer, second: Buffer) -> None:
        self.heap.inherit(first, second)

    def adopt(self, foreign: object) -> Any:
        return adoption.adopt(self, foreign)

    def concatenated(self, items: object) -> Array | None:
        return adoption.concatenated(self, items)

    def listed(self, array: Array) -> object:
        return adoption.listed(self, array)

    def own(self, result: Any) -> Any:
        """What `library.numpy`, or a call on known arguments, gave, as staged values."""
        kind = type(result)
        if kind is list:
            return List(tuple(map(self.own, result)))
        if kind is dict:
            return Dict({key: self.own(value) for key, value in result.items()})
        if kind is functools.partial:
            return Partial(result.func, result.args)
        if kind is np.ndarray:
            return Array.new(ir.constant(result.copy()))
        if isinstance(result, tuple) and (kind is tuple or hasattr(kind, "_fields")):
            return tuple_like(result, [self.own(item) for item in result])
        return result

    def flatten(self, value: Any) -> tuple[list[ir.Value], Structure]:
        """A snapshot, from which `unflatten` makes a copy. Flags and lengths are leaves, but not floats."""
        snapshot = Snapshot(self, for_copy=True, lift_numbers=True)
        structure = snapshot.of(value)
        return snapshot.leaves, structure

    def unflatten(self, structure: Structure, values: Sequence[ir.Value]) -> Any:
        return structure.staged(Rebuilding(values))

    def copy(self, value: Any) -> Any:
        """A deep copy. Known numbers stay known."""
        snapshot = Snapshot(self, for_copy=True)
        return self.unflatten(snapshot.of(value), snapshot.leaves)

    def isolated(self, code: Callable[[], Any]) -> Any:
        """Stage code in a region that the caller has opened, and give a copy of its result.

        The code may read what exists already, but not change it. If it always raises, so does this: `PathEnded`.
        """
        paths, outer, since = self.paths, self.paths.current, tick()
        region, saved = ir.current_region(), (self._outer_handlers, self.consumers)
        assert region is not None
        self._outer_handlers, self.consumers = len(self.catching), []
        try:
            root = paths.descend(region)
            paths.run(code)
            result = self.copy(branches.conclude(self, root))
            paths.goto(outer)
            for location in Sample(paths, root).writes:
                if (
                    self.heap.born(location) < since
                    and not is_dead(location, {})
                    and type(root.after[location]) is not Stale
                ):
                    self.refuse(
                        "A function that is transformed here changes an object that it was not given as an argument.",
                        "Pass the object as an argument, or change a copy of it.",
                    )
            return result
        finally:
            paths.goto(outer)
            cursor.region, (self._outer_handlers, self.consumers) = region, saved

    def is_isolated_from_handlers(self, kind: type[BaseException]) -> bool:
        return not any(issubclass(kind, caught) for caught in self.catching[self._outer_handlers :])

    @staticmethod
    def negated(flag: dims.Flag) -> dims.Flag:
        return dims.negated(flag)

    @staticmethod
    def boolean(flag: dims.Flag) -> Any:
        return flag if isinstance(flag, bool) else npa.number(flag)
