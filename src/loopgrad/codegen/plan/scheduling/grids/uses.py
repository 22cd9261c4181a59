"""Which names some statements need from outside, and which families of buffers they read and write."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Node, Stored
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Symbol, Symbolic, symbols_in
from loopgrad.codegen.plan.kernels import Kernel, RowWise, Scan, Store
from loopgrad.codegen.plan.scheduling.grids.statements import Alias, Launch, Product
from loopgrad.codegen.plan.scheduling.statements import Nest
from loopgrad.codegen.plan.statements import (
    Allocate,
    Block,
    Branch,
    Call,
    Compute,
    Copy,
    For,
    Free,
    Grow,
    HostCall,
    Let,
    Loop,
    Name,
    Put,
    Statement,
)


class Uses:
    def __init__(self, statements: Iterable[Statement]) -> None:
        self.mentioned: dict[Name, None] = {}
        self.defined: set[Name] = set()
        self.read: set[Buffer] = set()
        self.written: set[Buffer] = set()
        for statement in Block(list(statements)).walk():
            # To free a buffer takes none of its contents.
            self.mentioned.update(dict.fromkeys(() if isinstance(statement, Free) else _names(statement)))
            self.defined.update(_defined(statement))
            for families, operands in zip((self.read, self.written), _accessed(statement), strict=True):
                families.update(name.family for name in _names(operands) if isinstance(name, Buffer))

    @property
    def free(self) -> list[Name]:
        return [name for name in self.mentioned if name not in self.defined]

    @property
    def buffers(self) -> list[Buffer]:
        """Those from outside whose contents matter."""
        touched = self.read | self.written
        return [name for name in self.free if isinstance(name, Buffer) and name.family in touched]


def _names(thing: Any) -> Iterator[Name]:
    """Of a statement, but not of its blocks."""
    match thing:
        case Buffer():
            yield thing
        case Symbolic():
            yield from symbols_in([thing])
        case Node():
            yield from (leaf.buffer for leaf in thing.leaves)
            yield from symbols_in(arrays.scalars_in([thing]))
        case tuple() | list():
            for each in thing:
                yield from _names(each)
        case Statement():
            for field in fields(thing):  # type: ignore[arg-type]
                yield from _names(getattr(thing, field.name))


def _defined(statement: Statement) -> Iterable[Name]:
    match statement:
        case Compute(result) | Let(result) | Alias(result):
            return [result]
        case Allocate(buffer) | Grow(buffer):
            return [buffer]
        case Call(succeeded=Symbol() as symbol) | Scan(count=Symbol() as symbol) | For(symbol) | Launch(symbol):
            return [symbol]
        case HostCall(results=results):
            return list(_names(results))
        case Branch(phis=phis):
            return [phi.result for phi in phis]
        case Loop(index, carries=carries, end=end):
            variables = [variable for carry in carries for variable in carry.variables]
            finals = (each.final for each in variables if each.final is not each.first)
            return [index, end, *(each.current for each in variables), *finals]
    return []


def base_of(store: Store) -> Stored:
    return store.target if isinstance(store.target, Stored) else store.target.base


def _accessed(statement: Statement) -> tuple[Any, Any]:
    """What holds the buffers that it reads, and those that it writes."""
    match statement:
        case Let(_, source):
            return source, ()
        case Put(target):
            return (), target
        case Copy(target, source):
            return source, target
        case Grow(buffer):
            return (), buffer
        case Call(operands=operands):
            return operands, operands
        case HostCall(_, arguments):
            return arguments, ()
        case Product(out, left, right):
            return (left, right), out
        case Nest(kernel) | Scan(_, kernel):
            return _accessed(kernel)
        case RowWise(kernels):
            read, written = zip(*map(_accessed, kernels), strict=True)
            return read, written
        case Kernel(_, stores):
            kept = [each.target if each.kind and not each.fresh else each.target.children[1:] for each in stores]
            return [*kept, *(each.source for each in stores)], list(map(base_of, stores))
    return (), ()


def rewritten(block: Block, change: Callable[[Statement], Statement | None]) -> Block:
    """A copy in which `change` has replaced or dropped each statement, at any depth."""
    result = Block()
    for old in block.statements:
        if (new := change(old)) is not None:
            inner = {name: rewritten(each, change) for name, each in vars(new).items() if isinstance(each, Block)}
            result.add(replace(new, **inner) if inner else new, old.op)  # type: ignore[type-var]
    return result
