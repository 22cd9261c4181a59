"""SciPy's iterative solvers, whose own Python is staged and given an implicit derivative, and `expm_multiply`."""

from typing import Any

import numpy as np

from loopgrad import autodiff, ir, ops
from loopgrad.autodiff.closures import quiet
from loopgrad.autodiff.custom import iterations
from loopgrad.library.numpy import operands
from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source, is_differentiated, refuse
from loopgrad.staging import markers
from loopgrad.staging.interpreter.probing import probed
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.scalars import number

# For a derivative's solve, where the caller has asked only for an absolute tolerance.
TIGHT = 1e-10
# The most that the norm of a matrix may be in one step of a Taylor series, and the most terms that this needs.
TAYLOR_NORM, TAYLOR_TERMS = 4.0, 40


def _traced(stager: Stager, function: Any, like: ir.Value, *flags: Any) -> ir.Region:
    """A function from a vector, and from so many flags, to a vector like it."""
    with autodiff.pending(), ir.inside(ir.new_region()) as region:
        x, given = ir.parameter(*like.type), [number(ir.parameter(ir.BOOL)) for _ in flags]

        def call() -> Any:
            result = stager.call(function, Array.new(x), *given)
            return stager.split(result, lambda each: ops.reshape(operands.value_of(each, x.dtype), x.shape))

        region.results = (probed(stager, call),)
    return quiet(region)


def _stage_product(stager: Stager, function: Any, x: Any, is_transposed: Any) -> Array:
    """A linear function of a vector, or its transpose."""
    point = operands.value_of(x)
    region, nothing = _traced(stager, function, point), ops.zeros(point.shape, point.dtype)
    (result,) = ir.cond(
        stager.truth(is_transposed),
        lambda: autodiff.vjp(region, [nothing])[1]([point]),
        lambda: ir.Copier().inline(region, [point]),
    )
    return Array.new(ops.reshape(result, point.shape))


def _stage_solution(stager: Stager, product: Any, solve: Any, x: Any, b: Any) -> Array:
    def mark(x: Any) -> Array:
        found = operands.value_of(x)
        first, second = (_traced(stager, function, found, "is_transposed") for function in (product, solve))
        side = ops.reshape(operands.value_of(b, found.dtype), found.shape)
        return Array.new(iterations.solution(first, second, found, side))

    return stager.split(x, mark)


_product: Any = Model(_stage_product)
_solution: Any = Model(_stage_solution)


def _iterate(name: str, A: Any, b: Any, *args: Any, **options: Any) -> Any:
    from scipy.sparse import linalg

    method = getattr(linalg, name)
    x, info = from_source(method, A, b, *args, **options)
    if not is_differentiated():
        return x, info
    matrix, rtol, shift = linalg.aslinearoperator(A), options.get("rtol", 1e-5), options.get("shift")
    kept = {key: options[key] for key in ("restart",) if key in options}

    def product(v: Any, is_transposed: bool) -> Any:
        result = _product(matrix.matvec, v, is_transposed)
        return result if shift is None else result - shift * v

    def solve(side: Any, is_transposed: bool) -> Any:
        def operator(function: Any) -> Any:
            return linalg.LinearOperator(matrix.shape, lambda v: function(v, is_transposed), dtype=side.dtype)

        def preconditioned(v: Any, is_transposed: bool) -> Any:
            return _product(linalg.aslinearoperator(options["M"]).matvec, v, is_transposed)

        # The tests for a breakdown are not relative.
        size = np.abs(side).max()
        M = None if options.get("M") is None else operator(preconditioned)
        given = side / np.where(size > 0, size, 1)
        found, failure = from_source(method, operator(product), given, rtol=rtol if rtol > 0 else TIGHT, M=M, **kept)
        return found * np.where((failure == 0) & (info == 0) | (size == 0), size, np.nan)

    return _solution(product, solve, x, b), info


def _register(name: str) -> None:
    @recipe(f"scipy.sparse.linalg.{name}")
    def iterate(A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
        return _iterate(name, A, b, x0, **options)


for _name in ("cg", "cgs", "bicgstab", "gmres", "minres"):
    _register(_name)


@recipe("scipy.linalg.lapack.dlartg", "scipy.linalg.lapack.zlartg")
def _rotation(f: Any, g: Any) -> tuple[Any, Any, Any]:
    """The cosine, the sine and the length of the Givens rotation that `gmres` asks for."""
    if g == 0:
        return 1.0, g, f
    length, phase = np.hypot(abs(f), abs(g)), f / abs(f) if f != 0 else f + 1
    return float(abs(f) / length), phase * np.conj(g) / length, phase * length


def _advanced(A: Any, x: Any, time: Any) -> Any:
    """`expm(time * A) @ x`, by Taylor series about the mean of the diagonal."""
    shift = markers.stop_gradient(A.diagonal().mean())
    columns = np.asarray(abs(A).sum(axis=0)).ravel() - abs(A.diagonal()) + abs(A.diagonal() - shift)
    count = max(int(np.ceil(abs(time) * columns.max() / TAYLOR_NORM)), 1)
    step = time / count
    for _ in range(count):
        term, small_terms = x, 0
        for order in range(1, TAYLOR_TERMS):
            term = (A @ term - shift * term) * (step / order)
            x = x + term
            # A derivative's terms fall later than the value's, and where the matrix is zero only they are left.
            small_terms += np.abs(term).max() <= 1e-17 * np.abs(x).max()
            if small_terms == (4 if is_differentiated() else 2):
                break
        x = x * np.exp(step * shift)
    return x


@recipe("scipy.sparse.linalg.expm_multiply")
def expm_multiply(A: Any, B: Any, start: Any = None, stop: Any = None, num: Any = None, endpoint: Any = None) -> Any:
    if A.ndim != 2 or A.shape[0] != A.shape[1] or A.shape[1] != B.shape[0]:
        raise ValueError("expected A to be like a square matrix, and B to have as many rows")
    if not isinstance(B, np.ndarray):
        refuse("`expm_multiply` is supported only with a dense `B`.", "Use `B.toarray()`.")
    x = B.astype(np.result_type(A.dtype, B.dtype, float))
    if start is None and stop is None:
        return _advanced(A, x, 1.0)
    times = np.linspace(start, stop, 50 if num is None else num, endpoint=endpoint is None or endpoint)
    states = np.empty((len(times), *x.shape), x.dtype)
    for k, step in enumerate(np.diff(times, prepend=0.0)):
        states[k] = x = _advanced(A, x, step)
    return states
