"""Programs written straight in the runtime's notation, so that it is tested without the code generator."""

import numpy as np

from loopgrad.codegen import runtime
from loopgrad.codegen.llvm import scalars
from loopgrad.codegen.llvm.complex_terms import make_complex
from loopgrad.codegen.llvm.terms import Code, llvm_type

F8, I8 = np.dtype(np.float64), np.dtype(np.int64)


def program(write, inputs=(), outputs=(), effort=None, module=None, **options):
    """Link `write(code, ctx, input slots, output slots)`, which may give a status."""
    module = module or runtime.Module()
    code = Code(module.function("main", "i32", ["ptr"] * 3))
    status = write(code, *map(code.term, ("Context*", "i64*", "i64*"), code.fn.params))
    code.fn.do(f"ret {code.constant(0 if status is None else status, 'i32')}")
    return runtime.link(runtime.object_code(module, effort), inputs, outputs, **options)


def apply_natively(cases, width, effort=None):
    """Evaluate `(primitive's name, operand arrays, result dtype)` cases in one program. Lengths divide by `width`."""
    results = [np.empty(len(arrays[0]), dtype) for _, arrays, dtype in cases]
    arrays = [array for (_, operands, _), result in zip(cases, results, strict=True) for array in (*operands, result)]

    def write(c, ctx, slots, _):
        addresses = (slots[position].to("ptr") for position in range(len(arrays)))
        for name, operands, dtype in cases:
            *sources, target = (next(addresses) for _ in range(len(operands) + 1))
            for i in c.range(0, len(operands[0]), width, plain=True):
                args = [_load(c, at + i * x.itemsize, x.dtype, width) for at, x in zip(sources, operands, strict=True)]
                result = scalars.apply(name, operands[0].dtype, dtype, args)
                if dtype.kind == "c" and width > 1:
                    result = result.real.shuffle([n // 2 + n % 2 * width for n in range(2 * width)], result.imag)
                c.fn.do(
                    f"store {result.to('i8') if dtype.kind == 'b' else result}, {target + i * dtype.itemsize}, align 1"
                )

    program(write, bound=arrays, effort=effort)()
    return results


def _load(c, address, dtype, width):
    if dtype.kind == "c" and width > 1:
        parts = _load(c, address, np.finfo(dtype).dtype, 2 * width)
        return make_complex(*(parts.shuffle(range(first, 2 * width, 2)) for first in (0, 1)))
    type_ = llvm_type(np.dtype(np.int8) if dtype.kind == "b" else dtype, width)
    loaded = c.emit(type_, f"load {type_}, {address}, align 1")
    return loaded != 0 if dtype.kind == "b" else loaded
