"""Liveness and reaching definitions of a function's local names, solved on its control-flow graph.

The answers err on the safe side: a name that is not live is never read again, and a name that is not `maybe_unbound`
has a value. Any step inside a `try` may fail, half done. Once a closure or a generator may exist, every later step may
read or rebind what it captured, and so may the caller. Sets are bit masks, and a sweep in source order settles all but
the back edges, so the time is the function's length times its depth of loops.
"""

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from loopgrad.cfg.graph import Node
from loopgrad.cfg.names import Names, names_in, parameters
from loopgrad.cfg.source import FunctionNode
from loopgrad.cfg.walker import Loop, Mark, Moment, Walker, function_node, loop_head

Masks = dict[Node, int]
_NOTHING = Names()


def analyze(function_or_ast: Callable[..., Any] | ast.AST) -> "Analysis":
    """The analysis of a function or of its AST."""
    return _analyze(function_node(function_or_ast))


@lru_cache(maxsize=1024)
def _analyze(function: FunctionNode) -> "Analysis":
    return Analysis(function)


class Analysis:
    """Facts about one function, asked for by statement. An `except` clause counts as a statement."""

    def __init__(self, function: FunctionNode) -> None:
        self._graph = Walker(function, marks=True).walk()
        self._names = _names_by_node(function, self._graph.index)
        self._acting = {node: names for node, names in self._names.items() if names is not _NOTHING}
        self.nonlocals = frozenset(name for names in self._acting.values() for name in names.nonlocals)
        self.globals = frozenset(name for names in self._acting.values() for name in names.globals)
        changed = {name for n in self._acting.values() for name in n.binds | n.unbinds}
        self.locals = frozenset(changed - self.nonlocals - self.globals)
        self._bit = {name: 1 << position for position, name in enumerate(sorted(self.locals))}
        self._name_of_bit = list(self._bit)

    def live_in(self, statement: ast.AST) -> frozenset[str]:
        """The names whose values may be read from the start of this statement on."""
        return self._decode(self._live[self._start(statement)])

    def live_out(self, statement: ast.AST) -> frozenset[str]:
        """The names live where this statement runs to its end. There are none if it always jumps."""
        end = self._graph.index.get(Mark(Moment.END, statement))
        return self._decode(self._live[end] if end else 0)

    def live_at_head(self, loop: Loop) -> frozenset[str]:
        """The names live each time that a `while` is about to test, or a `for` to take an item."""
        return self._decode(self._live[self._graph.index[loop_head(loop)]])

    def live_on_error(self, statement: ast.AST) -> frozenset[str]:
        """The names that handlers, `finally` bodies and what follows them may read if this statement raises."""
        return self._decode(_union(self._live, self._start(statement).on_error))

    def assigned(self, statement: ast.AST) -> frozenset[str]:
        """The names that may be bound or deleted while this statement runs, `nonlocal` and `global` ones too."""
        nodes, position = self._in_order
        names: set[str] = set()
        for node in nodes[position[self._start(statement)] : position[self._last_node(statement)] + 1]:
            if node in self._acting:
                names.update(self._acting[node].binds, self._acting[node].unbinds)
                names.update(self._decode(self._bound_by_closures[node] | self._unbound_by_closures[node]))
        return frozenset(names)

    def maybe_unbound(self, statement: ast.AST) -> frozenset[str]:
        """The local names that may have no value when this statement starts."""
        return self._decode(self._definitions.reaching[self._start(statement)] & self._mask(self.locals))

    def definitions(self, statement: ast.AST, name: str) -> list[ast.AST]:
        """The syntax that may have given `name` the value it has when this statement starts, in source order."""
        return self._reaching(self._start(statement), name)

    def lines_assigning(self, read: ast.Name) -> list[int]:
        """The lines that may have given a local name the value which this use of it reads."""
        node = self._readers.get(read) if read.id in self.locals else None
        sites = self._reaching(node, read.id) if node else ()
        return sorted({next(each.lineno for each in ast.walk(site) if hasattr(each, "lineno")) for site in sites})

    @cached_property
    def _readers(self) -> dict[ast.AST, Node]:
        return {
            each: node for key, node in self._graph.index.items() if isinstance(key, ast.AST) for each in ast.walk(key)
        }

    def _reaching(self, node: Node, name: str) -> list[ast.AST]:
        solved = self._definitions
        reaching = solved.reaching[node] & solved.of_name[name]
        sites = (solved.sites[bit] for bit in _set_bits(reaching))
        return [site.of if isinstance(site, Mark) else site for site in sites if isinstance(site, Mark | ast.AST)]

    def _start(self, statement: ast.AST) -> Node:
        index = self._graph.index
        return index.get(Mark(Moment.START, statement)) or index[statement]

    def _last_node(self, statement: ast.AST) -> Node:
        index = self._graph.index
        while not (last := index.get(Mark(Moment.END, statement)) or index.get(statement)):
            blocks = (ast.stmt, ast.ExceptHandler, ast.match_case)
            *_, statement = (child for child in ast.iter_child_nodes(statement) if isinstance(child, blocks))
        return last

    def _mask(self, names: Iterable[str]) -> int:
        return sum(self._bit.get(name, 0) for name in names)

    def _decode(self, mask: int) -> frozenset[str]:
        return frozenset(self._name_of_bit[bit] for bit in _set_bits(mask))

    @cached_property
    def _in_order(self) -> tuple[list[Node], dict[Node, int]]:
        return list(self._names), {node: position for position, node in enumerate(self._names)}

    def _since_made(self, captured: Callable[[Names], set[str]]) -> Masks:
        """At each node, what is captured by the closures that may exist by the time it ends."""
        made = {node: self._mask(names) for node, each in self._acting.items() if (names := captured(each))}
        if not made:
            return dict.fromkeys(self._names, 0)
        before = _flow_forwards(self._names, made, {}, 0)
        return {node: mask | made.get(node, 0) for node, mask in before.items()}

    @cached_property
    def _bound_by_closures(self) -> Masks:
        return self._since_made(lambda names: names.binds_later)

    @cached_property
    def _unbound_by_closures(self) -> Masks:
        return self._since_made(lambda names: names.unbinds_later)

    @cached_property
    def _live(self) -> Masks:
        """The names live on entry to each node."""
        reads = self._since_made(lambda names: names.reads_later)
        kept = dict.fromkeys(self._names, -1)
        for node, names in self._acting.items():
            reads[node] |= self._mask(names.reads)
            kept[node] = ~self._mask(names.kills)
        live = dict.fromkeys(self._names, 0)
        changed = True
        while changed:
            changed = False
            for node in reversed(live):
                mask = reads[node] | _union(live, node.next) & kept[node]
                if node.on_error:
                    mask |= _union(live, node.on_error)
                if mask != live[node]:
                    live[node], changed = mask, True
        return live

    @cached_property
    def _definitions(self) -> "_Definitions":
        solved = _Definitions(self._bit)
        made, killed = {}, {}
        for node, names in self._acting.items():
            bound = (names.binds & self.locals) | self._decode(self._bound_by_closures[node])
            unbound = self._mask(names.unbinds) | self._unbound_by_closures[node]
            made[node] = unbound | sum(solved.add(name, node.ast_node) for name in bound)
        for node, names in self._acting.items():
            killed[node] = sum(solved.of_name[name] for name in names.kills & self.locals)
        solved.reaching = _flow_forwards(self._names, made, killed, self._mask(self.locals))
        return solved


class _Definitions:
    """One bit for each place that binds a name. A name's own bit stands for its being unbound."""

    def __init__(self, bit_of_name: dict[str, int]) -> None:
        self.of_name = dict(bit_of_name)
        self.sites: list[Hashable] = [None] * len(bit_of_name)
        self.reaching: Masks = {}

    def add(self, name: str, site: Hashable) -> int:
        bit = 1 << len(self.sites)
        self.sites.append(site)
        self.of_name[name] |= bit
        return bit


def _flow_forwards(nodes: Iterable[Node], made: Masks, killed: Masks, at_entry: int) -> Masks:
    """The facts that may hold on entry to each node."""
    before = dict.fromkeys(nodes, 0)
    before[next(iter(before))] = at_entry
    changed = True
    while changed:
        changed = False
        for node, mask in before.items():
            half_done = mask | made.get(node, 0)
            done = mask & ~killed.get(node, 0) | made.get(node, 0)
            for targets, after in ((node.next, done), (node.on_error, half_done)):
                for target in targets:
                    if after & ~before[target]:
                        before[target] |= after
                        changed = True
    return before


def _names_by_node(function: FunctionNode, index: Mapping[Hashable, Node]) -> dict[Node, Names]:
    """What each node does to names, in source order."""
    # A `for` evaluates its iterable once, at its start. Its head only takes an item, which may run a generator.
    heads = {key.of.iter for key in index if isinstance(key, Mark) and isinstance(key.of, ast.For | ast.AsyncFor)}
    found = {node: Names() if key in heads else _names_of(key) for key, node in index.items()}
    declared = parameters(function.args)
    found[index[function.args]] = Names(binds=set(declared), kills=set(declared))
    for names in found.values():
        if "super" in names.reads:
            names.reads.update(declared[:1])
    return found


def _names_of(key: Any) -> Names:
    match key:
        case Mark(Moment.START, ast.For(iter=iterable) | ast.AsyncFor(iter=iterable)):
            return names_in(iterable)
        case Mark(Moment.BIND, ast.For(target=target) | ast.AsyncFor(target=target) | ast.match_case(pattern=target)):
            return names_in(target)
        case Mark(Moment.START, ast.ExceptHandler(type=caught, name=name)):
            # The name is deleted however the handler is left, which is why it may be unbound from here on.
            names = names_in(caught)
            own = {name} if name else set()
            return replace(names, binds=names.binds | own, unbinds=own, kills=names.kills | own)
        case Mark(Moment.END, ast.ExceptHandler(name=str(name))):
            return Names(unbinds={name}, kills={name})
        case Mark():
            return _NOTHING
        case ast.pattern():
            return Names(reads=names_in(key).reads)
    return names_in(key)


def _union(masks: Masks, nodes: Iterable[Node]) -> int:
    total = 0
    for node in nodes:
        total |= masks[node]
    return total


def _set_bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
