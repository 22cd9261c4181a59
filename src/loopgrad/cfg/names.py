"""What a piece of syntax does to the names of the scope that it runs in, by Python's scoping rules."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

# A generator expression given straight to one of these is used up before the statement ends.
_CONSUMERS = frozenset(("all", "any", "dict", "frozenset", "list", "max", "min", "set", "sorted", "sum", "tuple"))
_CONSUMER_ATTRIBUTES = frozenset(("fromiter", "fsum", "prod"))


@dataclass(slots=True)
class Names:
    reads: set[str] = field(default_factory=set)
    """Names whose value from before may be used."""
    binds: set[str] = field(default_factory=set)
    """Names that may be given a value."""
    unbinds: set[str] = field(default_factory=set)
    """Names that may lose theirs."""
    kills: set[str] = field(default_factory=set)
    """Names that are bound or unbound for certain, unless an exception comes first."""
    reads_later: set[str] = field(default_factory=set)
    """Names that a closure or a generator made here may read at any later time."""
    binds_later: set[str] = field(default_factory=set)
    unbinds_later: set[str] = field(default_factory=set)
    nonlocals: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)


def names_in(*syntax: ast.AST | None) -> Names:
    """The effect of evaluating these in order."""
    collector = _Collector()
    collector.visit_all(syntax)
    return collector.names


def parameters(arguments: ast.arguments) -> list[str]:
    declared = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return [parameter.arg for parameter in declared if parameter]


class _Collector(ast.NodeVisitor):
    """Visits in evaluation order, so that a name read after it was bound does not count as read."""

    def __init__(self) -> None:
        self.names = Names()
        self.certain = True

    def visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if node is not None:
                self.visit(node)

    def visit_perhaps(self, nodes: Iterable[ast.AST | None]) -> None:
        certain, self.certain = self.certain, False
        self.visit_all(nodes)
        self.certain = certain

    def read(self, name: str) -> None:
        if name not in self.names.kills:
            self.names.reads.add(name)

    def bind(self, name: str | None) -> None:
        if name is not None:
            self.names.binds.add(name)
            if self.certain:
                self.names.kills.add(name)

    def visit_Constant(self, node: ast.Constant) -> None:
        pass

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            return self.bind(node.id)
        self.read(node.id)
        if isinstance(node.ctx, ast.Del):
            self.names.unbinds.add(node.id)
            self.names.kills.add(node.id)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit_all([node.value, *node.targets])

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.read(node.target.id)
            self.visit_all([node.value, node.target])
        else:
            self.visit_all([node.target, node.value])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.visit_all([node.value, node.target])
        else:
            self.visit_perhaps([node.target])

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit_all([node.value, node.target])

    def visit_Dict(self, node: ast.Dict) -> None:
        for entry in zip(node.keys, node.values, strict=True):
            self.visit_all(entry)

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        self.visit(node.values[0])
        self.visit_perhaps(node.values[1:])

    def visit_IfExp(self, node: ast.IfExp) -> None:
        self.visit(node.test)
        self.visit_perhaps([node.body, node.orelse])

    def visit_Compare(self, node: ast.Compare) -> None:
        self.visit_all([node.left, node.comparators[0]])
        self.visit_perhaps(node.comparators[1:])

    def visit_Assert(self, node: ast.Assert) -> None:
        self.visit(node.test)
        self.visit_perhaps([node.msg])

    def visit_Global(self, node: ast.Global) -> None:
        self.names.globals.update(node.names)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> None:
        self.names.nonlocals.update(node.names)

    def visit_alias(self, node: ast.alias) -> None:
        self.bind(node.asname or node.name.partition(".")[0])

    def visit_ExceptHandler(self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar) -> None:
        self.generic_visit(node)
        self.bind(node.name)

    visit_MatchAs = visit_MatchStar = visit_ExceptHandler

    def visit_MatchMapping(self, node: ast.MatchMapping) -> None:
        self.generic_visit(node)
        self.bind(node.rest)

    def visit_Call(self, node: ast.Call) -> None:
        match node:
            case ast.Call(func=ast.Name(id=name), args=[ast.GeneratorExp() as first, *rest]) if name in _CONSUMERS:
                pass
            case ast.Call(func=ast.Attribute(attr=name), args=[ast.GeneratorExp() as first, *rest]) if (
                name in _CONSUMER_ATTRIBUTES
            ):
                pass
            case _:
                return self.generic_visit(node)
        self.visit(node.func)
        self.comprehension(first, lazy=False)
        self.visit_all([*rest, *node.keywords])

    def visit_GeneratorExp(self, node: Comprehension) -> None:
        self.comprehension(node, lazy=isinstance(node, ast.GeneratorExp))

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp

    def comprehension(self, node: Comprehension, lazy: bool) -> None:
        """Its first iterable is evaluated here and its targets are its own, but `:=` binds here."""
        first, *others = node.generators
        self.visit(first.iter)
        own = names_in(*(generator.target for generator in node.generators)).binds
        inner = _Collector()
        inner.visit_perhaps([first.target, *first.ifs, *others])
        inner.visit_perhaps([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        for name in inner.names.reads - own:
            self.read(name)
        self.names.binds |= inner.names.binds - own
        self.names.reads_later |= inner.names.reads_later - own
        if lazy:
            self.names.reads_later |= inner.names.reads - own
            self.names.binds_later |= inner.names.binds - own

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self.visit_all([*node.args.defaults, *node.args.kw_defaults])
        self.closure([node.body], parameters(node.args))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.visit_all([*node.decorator_list, node.args, node.returns])
        self.closure(node.body, parameters(node.args))
        self.bind(node.name)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.visit_all([*node.decorator_list, *node.bases, *node.keywords])
        self.closure(node.body, None)
        self.bind(node.name)

    def closure(self, body: Iterable[ast.AST], own_parameters: list[str] | None) -> None:
        """A nested scope. That of a class has no parameters, and hides nothing from its methods."""
        collector = _Collector()
        collector.visit_perhaps(body)
        inner = collector.names
        changed = inner.binds | inner.unbinds
        hidden = set() if own_parameters is None else {*own_parameters, *changed, *inner.globals} - inner.nonlocals
        self.names.reads_later |= (inner.reads | inner.reads_later) - hidden
        self.names.binds_later |= (inner.binds & inner.nonlocals) | (inner.binds_later - hidden)
        self.names.unbinds_later |= (inner.unbinds & inner.nonlocals) | (inner.unbinds_later - hidden)
