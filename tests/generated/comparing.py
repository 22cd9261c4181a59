"""Runs a generated module in CPython and compiled, each in a namespace of its own, and compares all that can be seen.

A module with `ARGNUMS` is compiled once, as `value_and_grad`, and its slopes are compared with finite differences too.
A difference counts only if CPython agrees with itself when its inputs are moved by a few roundings.
"""

import functools
import itertools
import linecache
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from generated.writing import Case
from staging.cpython_oracle import Outcome, assert_same_outcome, observe

import loopgrad as lg

FILE = "<generated program"
RESULT = "['result']"
STEP = 1e-6


class Precision(NamedTuple):
    noise: float
    of_values: float
    of_slopes: float


DOUBLE, SINGLE = Precision(1e-14, 1e-9, 1e-5), Precision(5e-7, 2e-4, 2e-3)


class Verdict(NamedTuple):
    """The status is "same", "refused", "unstable" or "failed". `slopes` counts the calls whose gradient was judged."""

    status: str
    reason: str = ""
    detail: str = ""
    slopes: int = 0


class Call(NamedTuple):
    """`before` has the leaves of the arguments, and `after` those of the result, the arguments and the globals."""

    outcome: Outcome
    before: dict[str, Any]
    after: dict[str, Any]
    gradient: dict[str, Any]


class Difference(AssertionError):
    """Its arguments are what differs, in words that stay the same as a program shrinks, and how."""


@functools.lru_cache(4)
def _code(source: str) -> Any:
    return compile(source, f"{FILE} {hash(source)}>", "exec")


def load(source: str, **names: Any) -> dict[str, Any]:
    """The module's namespace. Its text is put where the compiler looks for a notebook's."""
    code, namespace = _code(source), {"__name__": "generated_program", **names}
    linecache.cache[code.co_filename] = (len(source), None, source.splitlines(keepends=True), code.co_filename)
    exec(code, namespace)
    return namespace


def leaves(
    value: Any, path: str = "", seen: dict[int, str] | None = None, by_identity: tuple[type, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Copies of the contents, by path. With `seen`, an instance or one of those types is told in full only once."""
    is_instance = type(value).__module__ == "generated_program"
    has_identity = seen is not None and (is_instance or isinstance(value, by_identity))
    if has_identity and seen.setdefault(id(value), path) != path:
        yield path, f"the same object as {seen[id(value)]}"
    elif is_instance or isinstance(value, list | tuple | dict):
        parts = vars(value) if is_instance else value if isinstance(value, dict) else dict(enumerate(value))
        yield path, f"{type(value).__name__} with {list(parts)}"
        for key, part in parts.items():
            yield from leaves(part, f"{path}[{key!r}]", seen, by_identity)
    else:
        yield path, value.copy() if isinstance(value, set | np.ndarray) else value


class Numbers:
    """The inputs of a run. `step` moves those that are drawn along one direction, and `noise` moves all of them."""

    POOL = np.random.default_rng(0).standard_normal(2**17)

    def __init__(self, seed: int, noise: float) -> None:
        self.place, self.noise, self.step = seed * 7919, noise, 0.0

    def _next(self, shape: tuple[int, ...]) -> np.ndarray:
        size = int(np.prod(shape)) if shape else 1
        start = self.place % (len(self.POOL) - size)
        self.place += size
        return self.POOL[start : start + size].reshape(shape)

    def draw(self, *shape: int, moves: bool = True) -> Any:
        values, direction = self._next(shape), self._next(shape)
        values = values + (self.noise + self.step * moves) * direction
        return values if shape else float(values)


def run(
    case: Case, backend: str | None = None, noise: float = 0.0, moved: tuple[int, float] = (-1, 0.0)
) -> Iterator[Call]:
    """Each call in turn, by CPython if there is no backend. `moved` is a call and the step that its arguments take."""
    numbers = Numbers(case.seed, noise)
    module = load(case.source, draw=numbers.draw, fixed=functools.partial(numbers.draw, moves=False))
    program, argnums, calls = module["program"], module["ARGNUMS"], module["calls"]()
    # Two views of the very same elements may come back as one object.
    has_arrays = "identity_of_results" in case.features and "slices" not in case.features
    by_identity = (list, dict, set, np.ndarray) if has_arrays else (list, dict, set)
    if backend:
        program = lg.value_and_grad(program, argnums, backend=backend) if argnums else lg.jit(program, backend=backend)
    for position in itertools.count():
        numbers.step = moved[1] * (position == moved[0])
        if (args := next(calls, None)) is None:
            return
        before = dict(leaves([args[at] for at in argnums]))
        outcome = observe(program, args)
        result, gradient = outcome.result if backend and argnums and not outcome.error else (outcome.result, ())
        data = {name: each for name, each in module.items() if not (name[0] == "_" or callable(each))}
        visible = {"globals": {name: each for name, each in data.items() if not isinstance(each, type(np))}}
        if argnums:
            visible["result"] = None if result is None else float(result)
        else:
            visible |= {"arguments": args, "result": result}
        yield Call(
            outcome._replace(result=None), before, dict(leaves(visible, "", {}, by_identity)), dict(leaves(gradient))
        )


def _is_close(actual: Any, expected: Any, tolerance: float) -> bool:
    if not isinstance(expected, np.ndarray | np.generic | int | float):
        return type(actual) is type(expected) and actual == expected
    got, wanted = np.asarray(actual), np.asarray(expected)
    is_widened = type(expected) is int and got.dtype.kind == "f"
    if isinstance(actual, np.ndarray) != isinstance(expected, np.ndarray) or got.shape != wanted.shape:
        return False
    if got.dtype != wanted.dtype and not is_widened:
        return False
    if wanted.dtype.kind != "f":
        return bool((got == wanted).all())
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1.0)
    with np.errstate(all="ignore"):
        return bool(
            ((abs(got - wanted) <= tolerance * scale) | (got == wanted) | np.isnan(got) & np.isnan(wanted)).all()
        )


def compare_values(actual: Call, expected: Call, tolerance: float) -> None:
    try:
        assert_same_outcome(actual.outcome, expected.outcome)
    except AssertionError as difference:
        errors = [type(each.outcome.error).__name__ for each in (actual, expected)]
        what = "text differs" if errors[0] == errors[1] else "raised {}, not {}".format(*errors)
        raise Difference(what, str(difference)) from actual.outcome.error
    for path, wanted in expected.after.items():
        got = actual.after.get(path, "missing")
        if not _is_close(got, wanted, tolerance):
            what = "structure or identity" if isinstance(wanted, str) or isinstance(got, str) else "a value"
            raise Difference(f"{what} differs", f"{path} is {got!r:.400}, not {wanted!r:.400}")


def compare_slope(case: Case, position: int, actual: Call, precision: Precision) -> bool:
    """Along one direction. False if finite differences cannot tell: at a kink, a jump, or too sharp a bend."""
    exact = case._replace(source=case.source.replace("np.float32", "np.float64"))

    def at(step: float) -> Call:
        return next(itertools.islice(run(exact, moved=(position, step)), position, None))

    middle = at(0.0) if precision is SINGLE else actual
    value = middle.after[RESULT]
    if value is None or not np.isfinite(value) or not _is_close(actual.after[RESULT], value, precision.of_values):
        return False
    estimates = []
    for step in (STEP, STEP * 8, STEP / 8):
        behind, ahead = at(-step), at(step)
        if behind.outcome.error or ahead.outcome.error:
            return False
        left, right = (value - behind.after[RESULT]) / step, (ahead.after[RESULT] - value) / step
        terms = [
            actual.gradient[path] * (ahead.before[path] - start) / (2 * step)
            for path, start in behind.before.items()
            if isinstance(start, np.ndarray | float)
        ]
        slope, size = sum(np.sum(term) for term in terms), np.sqrt(sum(np.sum(term * term) for term in terms))
        estimates.append((left + right) / 2)
        tolerance = precision.of_slopes * (1 + abs(estimates[0]) + np.nan_to_num(size, posinf=0)) + 1e-8 * abs(value)
        if abs(slope - estimates[-1]) <= tolerance:
            return True
        if not (abs(left - right) <= 100 * tolerance and np.ptp(estimates) <= tolerance):
            return False
        if abs(slope - estimates[-1]) <= abs(left - right):
            return False
    raise Difference("a slope differs", f"{slope}, where finite differences give {estimates}")


def _is_stable(case: Case, position: int, precision: Precision) -> bool:
    def call(noise: float) -> Call:
        return next(itertools.islice(run(case, noise=noise), position, None))

    try:
        for scale in (1, -1, 3, -3):
            compare_values(call(scale * precision.noise), call(0.0), precision.of_values / 2)
    except Difference:
        return False
    return True


def _is_clean(refusal: lg.UnsupportedError) -> bool:
    """One that names the program's line, and does not stand for a fault of the compiler's own."""
    return not refusal.__cause__ and FILE in str(refusal)


def judge(case: Case, backend: str = "native") -> Verdict:
    precision, slopes, position = SINGLE if "np.float32" in case.source else DOUBLE, 0, 0
    try:
        for position, (expected, actual) in enumerate(zip(run(case), run(case, backend), strict=True)):
            error = actual.outcome.error
            if isinstance(error, lg.UnsupportedError) and _is_clean(error):
                return Verdict("refused", str(error).splitlines()[-2][:70], str(error), slopes)
            compare_values(actual, expected, precision.of_values)
            if actual.before.keys() - {""} and not error:
                with np.errstate(all="ignore"):
                    slopes += compare_slope(case, position, actual, precision)
    except Difference as difference:
        if not _is_stable(case, position, precision):
            return Verdict("unstable", slopes=slopes)
        cause = "".join(traceback.format_exception(difference.__cause__, limit=-4)) if difference.__cause__ else ""
        return Verdict("failed", difference.args[0], f"call {position}: {difference.args[1]}\n{cause}")
    finally:
        linecache.cache.pop(_code(case.source).co_filename, None)
    return Verdict("same", slopes=slopes)
