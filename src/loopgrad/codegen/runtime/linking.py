"""Turns object code with a `main` into a Python builtin. `entry` says how arguments and results travel."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import stopping
from loopgrad.codegen.llvm import toolchain
from loopgrad.codegen.llvm.symbols import find
from loopgrad.codegen.llvm.terms import WORD
from loopgrad.codegen.runtime import entry, spill
from loopgrad.codegen.runtime.layout import CORE, HOT
from loopgrad.ops.host import conformed

# A dtype and a rank.
Kind = tuple[np.dtype, int]

METH_FASTCALL = 0x80
_PYTHON_TYPES = {np.dtype(kind): kind for kind in (bool, int, float, complex)}


class Site(NamedTuple):
    """A place where native code calls `function(values)`, with a tuple of values of these kinds.

    Its `results` go into the slots after those of the values. Their memory lasts until the thread's next such call.
    """

    function: Callable[[tuple[Any, ...]], Any]
    types: Sequence[Kind]
    results: Sequence[Kind] = ()
    # The first slot of each value, if they do not lie one after another.
    places: Sequence[int] = ()


def slot_count(dtype: np.dtype, ndim: int) -> int:
    return 1 + ndim if ndim else -(-dtype.itemsize // WORD)


def _first_slots(kinds: Sequence[Kind]) -> list[int]:
    """Where each value starts, and then where the last one ends."""
    return [0, *itertools.accumulate(slot_count(*kind) for kind in kinds)]


def _copy_from(address: int, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, address, math.prod(shape) * dtype.itemsize)
    return array


def _read_value(words: memoryview, slot: int, dtype: np.dtype, ndim: int) -> Any:
    if not ndim:
        return np.frombuffer(words, dtype, 1, WORD * slot)[0]
    return _copy_from(words[slot], dtype, words[slot + 1 : slot + 1 + ndim].tolist())


def _as_slots(array: np.ndarray) -> bytes:
    words = np.array([array.ctypes.data, *array.shape], np.uint64) if array.ndim else array
    return words.tobytes().ljust(WORD, b"\0")


class Host:
    """What a program asks of Python. It also keeps alive all that the program's plan points to."""

    def __init__(self, inputs: Sequence[Kind], sites: Sequence[Site], kept: object, advice: str | None) -> None:
        self.inputs, self.sites, self.kept, self.advice = inputs, sites, kept, advice
        self._slots = [_first_slots(site.types) for site in sites]
        self._answers: dict[int, list[np.ndarray]] = {}

    def conform(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(args) != len(self.inputs):
            raise TypeError(f"the compiled function takes {len(self.inputs)} arguments, not {len(args)}")
        exact = []
        for position, (arg, (dtype, ndim)) in enumerate(zip(args, self.inputs, strict=True)):
            array = np.require(arg, dtype, ["C", "ALIGNED", "ENSUREARRAY"])
            if array.ndim != ndim:
                raise TypeError(f"argument {position} should have {ndim} dimensions, and has the shape {array.shape}")
            exact.append(array if ndim else array.view(dtype)[()])
        return tuple(exact)

    def visit(self, site: int, record: int, *unused: int) -> int:
        function, types, results, slots = self.sites[site]
        slots = self._slots[site]
        words = memoryview(ctypes.string_at(record, WORD * slots[-1])).cast("Q")
        given = function(tuple([_read_value(words, slot, *kind) for slot, kind in zip(slots, types, strict=False)]))
        if results:
            answers = self._answers[threading.get_ident()] = conformed(given, results)
            filled = b"".join(map(_as_slots, answers))
            ctypes.memmove(record + WORD * slots[-1], filled, len(filled))
        return 1

    def attend(self, *unused: int) -> int:
        """Python runs the handlers of pending signals on its way into this."""
        stopping.poll()
        return 1

    def run_out_of_memory(self) -> None:
        raise MemoryError(self.advice or "out of memory in compiled code")

    def describe(self, kind: int, error: int, *unused: int) -> int:
        """The address of the text of an exception, as `PyErr_Fetch` gave it, for a caller that is not Python."""
        name = ctypes.cast(kind, ctypes.py_object).value.__name__ if kind else "MemoryError"
        text = f"{name}: {ctypes.cast(error, ctypes.py_object).value if error else self.advice or ''}\0"
        (answer,) = self._answers[threading.get_ident()] = [np.frombuffer(text.encode(errors="replace"), np.uint8)]
        return answer.ctypes.data

    def locate(self, name: int, *unused: int) -> int:
        return toolchain.address_of(ctypes.string_at(name).decode())

    def spill(self, context: int, data: int, needed: int, *unused: int) -> int:
        return spill.spill(context, data, needed)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition() -> _MethodDefinition:
    definition = _MethodDefinition(b"compiled", toolchain.address_of(entry.lg_enter), METH_FASTCALL, None)
    # Builtins point to it for as long as they live, which may be longer than this module does.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return definition


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def _ports(kinds: Sequence[Kind]) -> list[int]:
    """The words of `entry.Port`s."""
    words = []
    for slot, (dtype, ndim) in zip(_first_slots(kinds), kinds, strict=False):
        numpy_type = np.ndarray if ndim else dtype.type
        python_type = numpy_type if ndim else _PYTHON_TYPES.get(dtype, numpy_type)
        words += [id(dtype), ndim, dtype.itemsize, slot, id(numpy_type), id(python_type)]
    return words


def _canonical(kinds: Sequence[Kind]) -> list[Kind]:
    """With NumPy's own dtype objects, which live for ever and compare by address."""
    return [(np.dtype(np.dtype(dtype).name), ndim) for dtype, ndim in kinds]


def link(
    code: toolchain.ObjectCode,
    inputs: Sequence[Kind],
    outputs: Sequence[Kind],
    sites: Sequence[Site] = (),
    bound: Sequence[np.ndarray] = (),
    brief: bool = False,
    advice: str | None = None,
    host: Callable[..., Host] = Host,
) -> Callable[..., tuple[Any, ...]]:
    """A function around `i32 @main(ptr ctx, ptr in, ptr out)`. A `brief` one may keep the GIL.

    `advice` is what its `MemoryError` says.
    """
    loaded = toolchain.load(code, ["main"])
    inputs, outputs = _canonical(inputs), _canonical(outputs)
    bound = [np.require(array, requirements=["C", "ALIGNED"]) for array in bound]
    # A pool thread that needed the GIL would wait for ever on a caller that kept it.
    keeps_gil = brief and all(find(name).library in (None, CORE, HOT, "growth") for name in code.imports)
    slots = _first_slots(inputs)[-1], _first_slots(outputs)[-1]
    header = [loaded["main"], len(inputs), len(outputs), len(bound), *slots, keeps_gil]
    words = [*header, *_ports(inputs), *_ports(outputs), *(array.ctypes.data for array in bound)]
    program = np.array(words, np.uint64).tobytes(), host(inputs, tuple(sites), (loaded, bound), advice)
    return _new_builtin(ctypes.addressof(_definition()), program, None)
