"""From a Python function to its plan."""

import re

import loopgrad as lg
from loopgrad import passes, target
from loopgrad.codegen import plan

X86 = "x86_64-unknown-linux-gnu"
SSE = target.processor(X86, "x86-64", ["-avx"], "linux")
AVX = target.processor(X86, "haswell", ["+avx", "+fma", "-avx512f"], "linux")
AVX_512 = target.processor(X86, "skylake-avx512", ["+avx", "+fma", "+avx512f"], "linux")


def optimized(function, *args, machine=AVX):
    return passes.scalarize(passes.finalize(lg.trace(function, *args)), machine)


def planned(function, *args, machine=AVX):
    return plan.plan_of(optimized(function, *args, machine=machine), machine)


def printed(function, *args, machine=AVX, scheduled=False):
    """Without the lines of the source."""
    made = planned(function, *args, machine=machine)
    return re.sub(r" +#.*", "", plan.text_of(plan.schedule(made, machine) if scheduled else made))
