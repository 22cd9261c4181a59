"""The mutable state of a staged program, on the current path: what is stored, what may alias, what has been asked."""

from __future__ import annotations

import ast
from typing import Any, NoReturn

from loopgrad import ir
from loopgrad.ir.builder import cursor
from loopgrad.staging.control.paths import Path, Paths
from loopgrad.staging.control.refusals import SKIPPED, Refusal, Reported, describe_place
from loopgrad.staging.policy import Policy
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.values.arrays import Buffer
from loopgrad.staging.values.heap import OUTSIDE, Box, Clobber, Clobbered, Heap, tick
from loopgrad.staging.values.objects import Conflict, TaggedUnion
from loopgrad.staging.values.requests import Decision, ExactJoin, KeptIdentities, Need, NeedsConstant, Unpooled

FEW_EXACT_JOINS = 3


class State(Context):
    def __init__(self, name: str, policy: Policy, bake: bool) -> None:
        self.graph, self.policy, self.bake = ir.new_graph(name), policy, bake
        self.warnings: dict[str, ir.Source | None] = {}
        self.heap, self.paths = Heap(), Paths(self.graph.body)
        self.watched: frozenset[str] = frozenset()
        # The user's syntax that was last reached, for messages.
        self.node: ast.AST | None = None
        # The facts of the loops that wait for the running generators to yield, and what each loop last carried.
        self.consumers: list[Any] = []
        self.answers: dict[Any, Any] = {}
        # The refusals that stop the compilation, and those that wait until their paths are taken.
        self.obstacles: dict[Any, Refusal] = {}
        self.postponed: dict[Any, Refusal] = {}

    def locate(self, source: ir.Source | None) -> None:
        cursor.source = source

    def where(self) -> str:
        return describe_place(cursor.source, self.node)

    def warn(self, source: ir.Source | None, text: str) -> None:
        self.warnings[text] = source

    def granted(self, decision: Decision) -> bool:
        return decision in self.policy.granted

    def decisions(self, sort: Any) -> list[Any]:
        return [each for each in self.policy.granted if type(each) is sort]

    def joins_exactly(self, source: ir.Source | None) -> bool:
        """One exact join tends to call for the next, and each costs an attempt, so a few stand for their whole call."""
        exact = [each.source for each in self.policy.granted if type(each) is ExactJoin]
        beside = sum(1 for each in exact if each and source and each._replace(line=source.line) == source)
        return source in exact or beside >= FEW_EXACT_JOINS

    def need(self, *requests: Need) -> None:
        self.policy.grant(each for each in requests if isinstance(each, Decision))
        wanted = (each for each in requests if isinstance(each, NeedsConstant))
        self.policy.make_constant((self._leaves(each.value), each.has_fallback) for each in wanted)

    def _leaves(self, value: Any) -> list[ir.Value]:
        snapshot = Snapshot(self, for_copy=True)
        snapshot.of(value)
        return snapshot.leaves

    def refuse(self, why: str, way_out: str) -> NoReturn:
        """Where it cannot be postponed, the tests that lead here are asked for first: the branch may be never taken."""
        if self.bake:
            self.need(*(NeedsConstant(guard) for guard in self.paths.current.guards() if guard.dtype == ir.BOOL))
        notes = (each.why for each in self.decisions(Unpooled) if each.why)
        raise Refusal(self.where(), cursor.source, why, "\n".join((way_out, *notes)))

    def can_postpone(self, path: Path) -> bool:
        """Whether a refusal can wait until the path is taken. An export has no means to raise it."""
        return not self.bake and any(guard.dtype == ir.BOOL for guard in path.guards())

    def options(self, union: TaggedUnion) -> list[tuple[int, Any]]:
        return self.paths.options(union)

    def usable(self, value: Any) -> Any:
        kind = type(value)
        if kind is TaggedUnion:
            options = self.paths.options(value)
            return self.usable(options[0][1]) if len(options) == 1 else value
        if value is SKIPPED:
            raise Reported
        if kind is Conflict:
            self.need(*value.remedies, *map(NeedsConstant, value.causes))
            self.refuse(value.why, value.way_out)
        if kind is Clobbered:
            self._refuse_clobbered(value.clobber)
        return value

    def contents(self, box: Box) -> Any:
        return self.usable(box.value)

    def store(self, box: Box, value: Any) -> None:
        if box.born == OUTSIDE:
            self.heap.written_outside.setdefault(box, cursor.source)
        self._clobber_aliases(box)
        self.heap.last_written[box] = cursor.source
        self.paths.write(box, value)

    def set_field(self, owner: Any, name: str, value: Any) -> None:
        if not kind_of(owner).set_field(self, owner, name, value):
            self._clobber_aliases(owner, name)
            self.store(kind_of(owner).field(owner, name), value)

    def created(self, buffer: Buffer) -> None:
        self.heap.register(buffer)

    def reading(self, buffer: Buffer) -> None:
        if type(buffer.value) is Clobbered:
            self._refuse_clobbered(buffer.value.clobber)
        self.heap.last_read[buffer] = tick()
        if self.heap.born(buffer) == OUTSIDE:
            self.heap.read_outside.add(buffer)

    def writing(self, buffer: Buffer) -> None:
        self.reading(buffer)
        if self.heap.born(buffer) == OUTSIDE:
            self.heap.written_outside.setdefault(buffer, cursor.source)
        elif buffer in self.heap.pool_of:
            self.heap.pool_of[buffer].is_written = True
        self._clobber_aliases(buffer)
        self.heap.last_written[buffer] = cursor.source
        self.paths.will_write(buffer)

    def grow(self, buffer: Buffer, value: ir.Value) -> None:
        self.paths.write(buffer, value)

    def may_share(self, first: Buffer, second: Buffer) -> None:
        self.heap.inherit(first, second)

    def tell_apart(self, first: Any, second: Any) -> None:
        self.heap.compared_identities = True
        originals = self.heap.originals
        if first is not second and originals.get(first, first) is originals.get(second, second):
            self.refuse(
                "A transformed function is given copies, so `is` cannot tell that this argument is that object.",
                "Pass a flag, or None, to say so.",
            )
        if second in self.heap.aliases(first):
            self._refuse_clobbered(Clobber(cursor.source, (first, second), self._trips()))

    def _trips(self) -> tuple[ir.Value, ...]:
        return tuple(guard for guard in self.paths.current.guards() if guard.dtype != ir.BOOL)

    def _clobber_aliases(self, written: Any, field: str | None = None) -> None:
        aliases = self.heap.aliases(written)
        trips = self._trips() if aliases else ()
        for alias in aliases:
            clobber, kind = Clobber(cursor.source, (written, alias), trips), kind_of(alias)
            if alias is written:
                self._refuse_clobbered(clobber)
            for location in [kind.field(alias, field)] if field else list(kind.fields(alias).values()):
                if type(old := location.value) is not Clobbered:
                    kept = (old.dtype, old.shape) if type(old) is ir.Value else ()
                    self.paths.write(location, Clobbered(clobber, *kept))
                    self.heap.last_written[location] = cursor.source

    def _refuse_clobbered(self, clobber: Clobber) -> NoReturn:
        """The two objects may yet be told apart: in a pool, by their joins, or once it is known who is who."""
        heap = self.heap
        self.need(*heap.pooling(each for each in clobber.objects if type(each) is Buffer))
        for pool in (each for each in clobber.objects if each in heap.pool_of):
            self.need(*heap.pooling(heap.aliases(pool), arrays=True))
        sites = [heap.join_sites[each] for each in clobber.objects if each in heap.join_sites]
        self.need(*(ExactJoin(source) for source, _ in sites if not self.joins_exactly(source)))
        self.need(*heap.pooling(clobber.objects))
        self.need(KeptIdentities())
        causes = (*(cause for _, each in sites for cause in each), *clobber.trips, *self._trips())
        self.need(*map(NeedsConstant, causes))
        reader, cursor.source, self.node = cursor.source, clobber.source, None
        used = f"is used at line {reader.line}" if reader else "is seen by the caller"
        self.refuse(
            f"This changes an object that may also be held by another name or a list, which {used}, and whether the "
            "two are the same is known only at run time.",
            "Use a `.copy()` where the two part, if a change to one should not be seen in the other.",
        )
