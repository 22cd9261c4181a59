"""What generated code can name: the runtime's routines, C functions, LLVM's intrinsics and shared data."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

VOID, BIT, I8, I32, I64, F32, F64, PTR = "void", "i1", "i8", "i32", "i64", "float", "double", "ptr"
# A call that may be hoisted, shared or dropped.
PURE = "nounwind willreturn nosync nofree speculatable memory(none)"
# Such a routine is inlined, except in a module so long that compile time matters more than a call does.
PURE_INLINE, PURE_APART = f"{PURE} alwaysinline", f"{PURE} noinline"


@dataclass(frozen=True)
class Symbol:
    """A function, or data if it `returns` nothing at all. A type may be `T*`, which LLVM knows as `ptr`."""

    name: str
    returns: str | None
    params: tuple[str, ...] = ()
    attributes: str = "nounwind"
    variadic: bool = False
    read_only: bool = False
    # Fills in the `Function`, for a routine of our own.
    write: Callable[[Any], None] | None = None
    # The separately compiled object that holds it. With none, each module that calls it has its own copy.
    library: str | None = None
    # Finds it at load time, where the process's own symbols do not have it.
    locate: Callable[[], int] | None = None

    @property
    def declaration(self) -> str:
        if self.returns is None:
            return f"@{self.name} = external {'constant' if self.read_only else 'global'} [0 x i64]"
        return f"declare {spelled(self.returns)} @{self.name}({self.parameter_list}) {self.attributes}"

    @property
    def parameter_list(self) -> str:
        return ", ".join([*map(spelled, self.params), *["..."] * self.variadic])


SYMBOLS: dict[str, Symbol] = {}


@functools.cache
def spelled(type_: str) -> str:
    return PTR if type_.endswith("*") else type_


def register(symbol: Symbol) -> str:
    SYMBOLS.setdefault(symbol.name, symbol)
    return symbol.name


def external(name: str, returns: str | None, *params: str, **details: Any) -> str:
    return register(Symbol(name, returns, params, **details))


def find(name: str) -> Symbol:
    if name not in SYMBOLS and name.startswith("llvm."):
        returns, *params = _intrinsic_signature(name)
        external(name, returns, *params)
    return SYMBOLS[name]


@functools.cache
def lanes(type_: str) -> tuple[int, str]:
    """The width of a type, which is 1 for a scalar, and the type of one lane."""
    if not type_.endswith(">"):
        return 1, type_
    width, lane = type_[1:-1].split(" x ")
    return int(width), lane


def pair(part: str) -> str:
    """The type of a complex number."""
    return f"{{{part}, {part}}}"


def vector(lane: str, width: int) -> str:
    return lane if width == 1 else f"<{width} x {lane}>"


_MANGLED = {"half": "f16", F32: "f32", F64: "f64", PTR: "p0"}
_UNMANGLED = {short: type_ for type_, short in _MANGLED.items()}
_SUFFIX = re.compile(r"(?:v(\d+))?([ifp]\d+)")
_REDUCTIONS = "add mul and or xor smax smin umax umin fmax fmin fmaximum fminimum"

# The result and then the parameters. T and U are the first and last type in the name; E is a lane and M a mask of T.
_INTRINSICS = {
    "T T": "fabs sqrt floor ceil trunc rint roundeven ctpop bswap vector.reverse arithmetic.fence",
    "T T T": "copysign smax smin umax umin maximum minimum maxnum minnum sadd.sat ssub.sat uadd.sat expect",
    "T T T T": "fma fmuladd",
    "T T i1": "abs ctlz cttz",
    "T T T i32": "smul.fix.sat",
    "T U": "fptosi.sat fptoui.sat",
    "{T,M} T T": " ".join(f"{sign}{op}.with.overflow" for sign in "su" for op in ("add", "sub", "mul")),
    "E T": " ".join(f"vector.reduce.{op}" for op in _REDUCTIONS.split()),
    "E E T": "vector.reduce.fadd vector.reduce.fmul",
    "T U M T": "masked.load masked.gather",
    "void T U M": "masked.store masked.scatter",
    "void ptr ptr U i1": "memcpy memmove",
    "void ptr i8 U i1": "memset",
    "void ptr i32 i32 i32": "prefetch",
    "void i1": "assume",
    "void": "trap x86.sse2.pause",
}
_SIGNATURES = {family: signature.split() for signature, names in _INTRINSICS.items() for family in names.split()}


@functools.cache
def mangled(type_: str) -> str:
    """A type as it stands in an intrinsic's name."""
    width, lane = lanes(spelled(type_))
    return (f"v{width}" if width > 1 else "") + _MANGLED.get(lane, lane)


def _intrinsic_signature(name: str) -> list[str]:
    words = name.split(".")[1:]
    types: list[str] = []
    while match := _SUFFIX.fullmatch(words[-1]):
        types.insert(0, vector(_UNMANGLED.get(match[2], match[2]), int(match[1] or 1)))
        words.pop()
    first, last = (types[0], types[-1]) if types else (VOID, VOID)
    width, lane = lanes(first)
    meanings = {"T": first, "U": last, "E": lane, "M": vector(BIT, width)}
    return [re.sub("[TUEM]", lambda letter: meanings[letter[0]], part) for part in _SIGNATURES[".".join(words)]]
