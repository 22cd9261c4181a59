"""Writes a fused kernel as a function that every thread of a launch runs.

A thread takes the position of its own number, and then every position that is a whole launch further on, so a launch of
any size does all the work. For a target that is not a GPU, the launch has one thread: tests run the same code that way.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from loopgrad.codegen.llvm import toolchain
from loopgrad.codegen.llvm.frames import Frame, type_of
from loopgrad.codegen.llvm.nests import write_nest
from loopgrad.codegen.llvm.symbols import I32, I64, PURE, VOID, external
from loopgrad.codegen.llvm.terms import Code
from loopgrad.codegen.llvm.writer import Module
from loopgrad.codegen.plan.indices import Int, symbols_in
from loopgrad.codegen.plan.kernels import Kernel
from loopgrad.codegen.plan.scheduling.grids import Grid, grid_of
from loopgrad.codegen.plan.scheduling.statements import Nest
from loopgrad.codegen.plan.statements import Name
from loopgrad.errors import UnsupportedError


class Entry(NamedTuple):
    """What a launch has to know: it passes a value for each symbol, and an address for each buffer."""

    name: str
    parameters: tuple[Name, ...]
    threads: Int


def write_kernel(module: Module, name: str, kernel: Kernel) -> Entry:
    grid, is_gpu = grid_of(kernel), module.target.system == "cuda"
    buffers = dict.fromkeys(view.buffer for view in grid.kernel.views)
    parameters: tuple[Name, ...] = (*buffers, *symbols_in(grid.kernel.scalars))
    types = list(map(type_of, parameters))
    code = Code(module.function(name, f"ptx_kernel {VOID}" if is_gpu else VOID, types, exported=True))
    frame = Frame(code)
    for parameter, term in zip(parameters, map(code.term, types, code.fn.params), strict=True):
        frame.bind(parameter, term)
    first, step = _place_in_launch(code) if is_gpu else (0, 1)
    for number in code.range(first, frame.value(grid.threads), step, plain=True):
        write_nest(frame, Nest(grid.kernel.at(_position(grid, frame.named(number)))))
    code.fn.do(f"ret {VOID}")
    return Entry(name, parameters, grid.threads)


def _place_in_launch(code: Code) -> tuple[Any, Any]:
    """This thread's number, and how many threads there are."""
    thread, block, block_size, blocks = (
        code.call(external(f"llvm.nvvm.read.ptx.sreg.{register}.x", I32, attributes=PURE)).cast("zext", I64)
        for register in ("tid", "ctaid", "ntid", "nctaid")
    )
    return block * block_size + thread, blocks * block_size


def _position(grid: Grid, number: Int) -> dict[int, Int]:
    """Neighbouring threads are neighbours along the last parallel axis, so that their loads coalesce."""
    position = {}
    for axis in reversed(range(grid.parallel)):
        length = grid.kernel.shape[axis]
        outer = number // length if axis else 0
        position[axis], number = number - outer * length, outer
    return position


def ptx(module: Module) -> str:
    """The text that NVIDIA's driver loads."""
    if missing := [symbol.name for symbol in module.imports if not symbol.name.startswith("llvm.")]:
        raise UnsupportedError(f"a GPU has no C library and none of the host's tables: {', '.join(missing)}")
    return toolchain.assembly(module)
