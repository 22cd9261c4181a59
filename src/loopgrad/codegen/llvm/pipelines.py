"""LLVM's optimiser and code generator: from a module's text to machine code, with as much effort as it is worth.

Several threads may be at work here at once. Each module has its own context and machine, so LLVM shares nothing.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import llvmlite.binding as llvm

from loopgrad.codegen.llvm import releases, systems
from loopgrad.target import Target

Emitted = TypeVar("Emitted")


class Effort(NamedTuple):
    """How hard LLVM works. With no `level` it only inlines and puts variables in registers.

    If it `only_simplifies`, it stops before the second half of its pipeline, which reshapes loops.
    """

    level: int = 2
    vectorize: bool = True
    unroll: bool = True
    interleave: bool = True
    codegen: int = 2
    only_simplifies: bool = False


HASTY, PLAIN = Effort(level=0, codegen=0), Effort(level=0, codegen=1)
VECTORIZED = Effort(unroll=False, interleave=False)
# For code whose vectors and tiles are written out already. It takes less than half the time.
SIMPLIFIED = Effort(level=1, vectorize=False, interleave=False, only_simplifies=True)

_idle_machines: defaultdict[tuple[Target, int], list[Any]] = defaultdict(list)


@functools.cache
def initialize() -> None:
    """Before any thread is started."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _new_machine(target: Target, codegen: int) -> Any:
    if not target.triple:
        raise ValueError("this target names no machine, so no code can be made for it")
    initialize()
    features = list(target.features)
    if "+avx512f" in features:
        # Vectors that are written out get their own width, but LLVM's vectoriser goes by the processor's model.
        features.append("-prefer-256-bit" if target.vector_bytes == 64 else "+prefer-256-bit")
    rules = systems.of(target.system)
    family = llvm.Target.from_triple(target.triple + rules.TRIPLE_SUFFIX)
    return family.create_target_machine(target.cpu, ",".join(features), codegen, rules.RELOCATION, rules.CODE_MODEL)


@contextmanager
def _machine(target: Target, codegen: int) -> Iterator[Any]:
    idle = _idle_machines[target, codegen]
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target, codegen)
    yield machine
    idle.append(machine)


def _builder(machine: Any, effort: Effort) -> Any:
    """It serves one run of passes."""
    tuning = llvm.create_pipeline_tuning_options(max(effort.level, releases.LEAST_LEVEL))
    tuning.loop_vectorization = tuning.slp_vectorization = effort.vectorize
    tuning.loop_unrolling, tuning.loop_interleaving = effort.unroll, effort.interleave
    return llvm.create_pass_builder(machine, tuning)


def _optimize(module: Any, machine: Any, effort: Effort) -> None:
    builder = _builder(machine, effort)
    if releases.LEAST_LEVEL or (effort.level and not effort.only_simplifies):
        return releases.run_passes(builder.getModulePassManager(), module, builder)
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    releases.run_passes(passes, module, builder)
    for function in module.functions if effort.level else ():
        if not function.is_declaration:
            builder = _builder(machine, effort)
            releases.run_passes(builder.getFunctionPassManager(), function, builder)


def _compiled(text: str, machine: Any, effort: Effort, emit: Callable[[Any], Emitted]) -> Emitted:
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    with releases.parsed(header + text) as module:
        module.verify()
        _optimize(module, machine, effort)
        try:
            module.verify()
        except RuntimeError:
            if not effort.level:
                raise
        else:
            return emit(module)
    # LLVM's vectorisers can put a use before its definition, and its code generator would then end the process.
    return _compiled(text, machine, effort._replace(vectorize=False) if effort.vectorize else PLAIN, emit)


def assembly(text: str, target: Target, effort: Effort) -> str:
    with _machine(target, effort.codegen) as machine:
        return _compiled(text, machine, effort, machine.emit_assembly)


def object_image(text: str, target: Target, effort: Effort) -> bytes:
    with _machine(target, effort.codegen) as machine:
        return _compiled(text, machine, effort, functools.partial(releases.emit_object, machine))
