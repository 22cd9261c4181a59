"""Writes an LLVM module as plain text. Operands are strings without their types; instructions spell the types out."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from loopgrad.codegen.llvm.symbols import VOID, Symbol, find, spelled
from loopgrad.target import Target, host


class Function:
    # Its loops have their vectors and tiles already, so LLVM has none to reshape.
    is_scheduled = False

    def __init__(
        self, module: Module, name: str, returns: str, params: Sequence[str], attributes: str, exported: bool
    ) -> None:
        self.module, self.name, self.returns, self.exported = module, name, returns, exported
        self.params = [self.fresh() for _ in params]
        listed = ", ".join(f"{type_} {param}" for type_, param in zip(params, self.params, strict=True))
        self.signature = f"{returns} @{name}({listed}) {attributes}"
        self._head = ["entry:"]
        self.lines: list[str] = []

    def fresh(self) -> str:
        return f"%v{next(self.module.serials)}"

    def label(self, hint: str) -> str:
        """The name of a new block, without the `%`."""
        return f"{hint}.{next(self.module.serials)}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def do(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def value(self, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"  {name} = {text}")
        return name

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is written inside comes before all the rest of the function."""
        lines, self.lines = self.lines, self._head
        yield
        self.lines = lines

    def alloca(self, type_: str, count: int = 1, align: int = 8) -> str:
        name = self.fresh()
        self._head.append(f"  {name} = alloca {type_ if count == 1 else f'[{count} x {type_}]'}, align {align}")
        return name

    def call(self, name: str, *operands: object) -> str:
        """Call a routine or an intrinsic. Extra operands of a variadic one carry their types. A void call gives ""."""
        symbol = self.module.require(name)
        assert symbol.returns is not None, f"{name} is data"
        count = len(symbol.params)
        fixed, extra = (operands[:count], operands[count:]) if symbol.variadic else (operands, ())
        typed = [f"{spelled(type_)} {operand}" for type_, operand in zip(symbol.params, fixed, strict=True)]
        signature = spelled(symbol.returns) + (f" ({symbol.parameter_list})" if symbol.variadic else "")
        text = f"call {signature} @{name}({', '.join([*typed, *map(str, extra)])})"
        if symbol.returns != VOID:
            return self.value(text)
        self.do(text)
        return ""

    def text(self) -> str:
        opening = f"define {'' if self.exported else 'internal '}{self.signature} {{"
        return "\n".join([opening, *self._head, *self.lines, "}"])


class Module:
    """`imports` are the symbols that it uses and does not define. A `library` defines its own, and exports them."""

    # For a machine with no C library: writes a call of our own function of this name.
    own_libm: Callable[..., Any] | None = None

    def __init__(self, library: str | None = None, target: Target | None = None) -> None:
        self.library, self.target = library, target or host()
        # No two registers or labels of a module have one name.
        self.serials = itertools.count()
        self.imports: list[Symbol] = []
        self._required: set[str] = set()
        self._functions: list[Function] = []
        self._declarations: dict[str, None] = {}
        self._constants: dict[bytes, str] = {}
        self._metadata: dict[str, str] = {}

    def function(
        self, name: str, returns: str, params: Sequence[str], attributes: str = "", exported: bool = False
    ) -> Function:
        function = Function(self, name, returns, params, attributes, exported or name == "main")
        self._functions.append(function)
        return function

    def require(self, name: str) -> Symbol:
        symbol = find(name)
        if name in self._required:
            return symbol
        self._required.add(name)
        if symbol.write is not None and symbol.returns is not None and symbol.library in (None, self.library):
            params = [spelled(each) for each in symbol.params]
            symbol.write(self.function(name, spelled(symbol.returns), params, symbol.attributes, bool(symbol.library)))
        else:
            self.imports.append(symbol)
            self.declare(symbol.declaration)
        return symbol

    def declare(self, text: str) -> None:
        self._declarations[text] = None

    def constant(self, array: np.ndarray) -> str:
        data = array.tobytes()
        if data not in self._constants:
            name = self._constants[data] = f"@data.{len(self._constants)}"
            escaped = "\\" + data.hex("\\") if data else ""
            self.declare(f'{name} = private unnamed_addr constant [{len(data)} x i8] c"{escaped}", align 32')
        return self._constants[data]

    def metadata(self, text: str) -> str:
        """The name of a node. In its text, `!self` is the node itself, and makes it differ from every other."""
        name = f"!{len(self._metadata)}"
        return self._metadata.setdefault(text.replace("!self", name), name)

    @property
    def exports(self) -> list[Function]:
        return [function for function in self._functions if function.exported]

    def text(self, part: Sequence[Function] | None = None) -> str:
        """Of the whole, or of some exported functions, each with its own copy of the routines that it calls."""
        functions = [function.text() for function in self._functions] if part is None else self._texts_of(part)
        nodes = [f"{name} = {text}" for text, name in self._metadata.items()]
        return "\n".join([*self._declarations, *functions, *nodes, ""])

    def _texts_of(self, part: Sequence[Function]) -> list[str]:
        others = {function.name: function for function in self._functions if function not in part}
        texts = [function.text() for function in part]
        for text in texts:
            named = (others.pop(name) for name in re.findall(r"@([\w.]+)", text) if name in others)
            texts += [f"declare {each.signature}" if each.exported else each.text() for each in named]
        return texts
