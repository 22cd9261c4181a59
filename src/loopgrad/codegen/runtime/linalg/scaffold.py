"""What the routines of this package share: one definition for each dtype, scratch memory, and calls of LAPACK."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from loopgrad.codegen.llvm.capsules import linalg_routine
from loopgrad.codegen.llvm.complex_terms import Complex
from loopgrad.codegen.llvm.symbols import F32, F64, I8, I32, I64, PTR, external
from loopgrad.codegen.llvm.terms import Code, Pointer, Term, is_null, llvm_type, routine
from loopgrad.codegen.runtime.layout import NO_MEMORY, NOT_FACTORISED, OK, RAISED, Context
from loopgrad.codegen.runtime.memory import lg_alloc, lg_free
from loopgrad.codegen.runtime.python import lg_ask

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
LARGEST_INT = 2**31 - 1
TILE = 32

# From a routine's sizes and flags: the number of elements in each input, and in each output.
Lengths = Callable[..., tuple[Sequence[Any], Sequence[Any]]]


class Workshop(Code):
    """The code of a routine for one dtype."""

    def __init__(self, code: Code, ctx: Context, dtype: np.dtype) -> None:
        super().__init__(code.fn)
        self.ctx, self.dtype = ctx, dtype
        self.is_complex = dtype.kind == "c"
        self.element, self.real_element = _element_types(dtype)

    def then(self, name: str, *args: Any) -> None:
        """Call another routine that gives a status, and give up if it does."""
        status = self.call(name, self.ctx, *args)
        self.return_if(status != OK, status)

    @contextmanager
    def scratch(self, count: Any, element: str | None = None) -> Iterator[Any]:
        """Memory for a while. A return from within leaves it to be reclaimed when the call ends."""
        nothing = self.constant(None, f"{element or self.element}*")
        block = self.call(lg_alloc, self.ctx, (nothing + count).to(I64))
        self.return_if(is_null(block), NO_MEMORY)
        yield block.to(nothing.type)
        self.call(lg_free, self.ctx, block)

    def copy(self, target: Pointer, source: Pointer, count: Term) -> None:
        self.call("llvm.memcpy.p0.p0.i64", target, source, count * self.dtype.itemsize, False)

    def transpose(self, target: Pointer, source: Pointer, rows: Term, columns: Term) -> None:
        self.call(_transposed(self.dtype), self.ctx, target, source, rows, columns)

    def late(self, name: str) -> Any:
        """The address of a symbol that is located only if the program gets here."""
        self.fn.module.declare(f"@found.{name} = internal global ptr null")
        slot = self.term("ptr*", f"@found.{name}")
        with self.when(is_null(slot.load(atomic=True))):
            found = self.call(lg_ask, self.ctx, self.string("locate"), self.string(name).to(I64), 0, 0, 0)
            self.return_if(found == 0, RAISED)
            slot.store(found.to(PTR), atomic=True)
        return slot.load(atomic=True)

    def fortran(self, library: str, name: str, *args: Any) -> None:
        """Call SciPy's BLAS or LAPACK, which take everything by address. A one-letter string is a character."""
        name = _PREFIXES[self.dtype.char] + name
        symbol = external(f"scipy_{name}", None, locate=functools.partial(linalg_routine, library, name))
        function, addresses = self.late(symbol), [self._address_of(arg) for arg in args]
        self.fn.do(f"call void {function.text}({', '.join(map(str, addresses))})")

    def lapack(self, name: str, *args: Any) -> Any:
        """It gives LAPACK's `info`."""
        info = self.array(I32)
        self.fortran("lapack", name, *args, info)
        return info[0]

    def _address_of(self, arg: Any) -> Pointer:
        if isinstance(arg, Pointer):
            return arg
        term = self.constant(ord(arg), I8) if isinstance(arg, str) else self.constant(arg)
        if term.type == I64:
            self.return_if(term > LARGEST_INT, NO_MEMORY)
            term = term.to(I32)
        return self.variable(term).place

    def letter(self, flag: Term, yes: str, no: str) -> Any:
        return flag.select(self.constant(ord(yes), I8), ord(no))

    def status_of(self, info: Term) -> Any:
        return (info == 0).select(self.constant(OK, I32), NOT_FACTORISED)


def _element_types(dtype: np.dtype) -> tuple[str, str]:
    """In memory: of the dtype, and of its real part."""
    return (I8, I8) if dtype.kind == "b" else (llvm_type(dtype), llvm_type(dtype.type(0).real.dtype))


def _in_double_precision(c: Workshop, double: Callable[[np.dtype], str], args: Sequence[Term], lengths: Lengths) -> Any:
    """Widen the inputs, call the routine for doubles, and narrow its outputs."""
    arrays = [arg for arg in args if isinstance(arg, Pointer)]
    inputs, outputs = lengths(*(arg for arg in args if not isinstance(arg, Pointer)))
    with ExitStack() as stack:
        pairs = zip(arrays, [*inputs, *outputs], strict=True)
        wide = [stack.enter_context(c.scratch(count, array.element.replace(F32, F64))) for array, count in pairs]
        for target, source, count in zip(wide, arrays, inputs, strict=False):
            _convert(c, target, source, count)
        unused = iter(wide)
        given = [next(unused) if isinstance(arg, Pointer) else arg for arg in args]
        status = c.call(double(np.result_type(c.dtype, float)), c.ctx, *given)
        for target, source, count in zip(arrays[len(inputs) :], wide[len(inputs) :], outputs, strict=True):
            _convert(c, target, source, count)
    return status


def _convert(c: Workshop, target: Pointer, source: Pointer, count: Any) -> None:
    part = F64 if F64 in target.element else F32
    for i in c.range(0, count, plain=True):
        x = source[i]
        target[i] = x.with_parts(part) if isinstance(x, Complex) else x.to(part)


def per_dtype(
    *params: str, shared: bool = True, lengths: Lengths | None = None
) -> Callable[[Callable[..., Any]], Callable[[np.dtype], str]]:
    """Turn `body(workshop, *parameters)` into a function from a dtype to the name of an `i32 (ctx, ...)` routine.

    In the types, T is the dtype and R its real part. A routine that is not `shared` is copied into each library.
    One with `lengths` works in double precision whatever its dtype, as NumPy's linear algebra does.
    """

    def define(body: Callable[..., Any]) -> Callable[[np.dtype], str]:
        @functools.cache
        def for_dtype(dtype: np.dtype) -> str:
            def write(c: Code, ctx: Context, *args: Term) -> Any:
                workshop = Workshop(c, ctx, dtype)
                if lengths and dtype.char in "fF":
                    return _in_double_precision(workshop, for_dtype, args, lengths)
                return body(workshop, *args)

            element, real = _element_types(dtype)
            types = [{"T*": f"{element}*", "R*": f"{real}*"}.get(each, each) for each in params]
            name = f"lg_{body.__name__.lstrip('_')}.{dtype.name}"
            library = name if shared else None
            return routine(I32, "Context*", *types, name=name, library=library, attributes="nounwind noinline")(write)

        return for_dtype

    return define


@per_dtype("T*", "T*", I64, I64, shared=False)
def _transposed(c: Workshop, target: Pointer, source: Pointer, rows: Term, columns: Term) -> None:
    for first in c.range(0, rows, TILE):
        for j in c.range(0, columns):
            for i in c.range(first, rows.min(first + TILE), plain=True):
                target[j * rows + i] = source[i * columns + j]


def size_of(x: Term) -> Any:
    """A cheap measure of size, the one by which LAPACK chooses pivots."""
    return abs(x.real) + abs(x.imag) if isinstance(x, Complex) else abs(x)
