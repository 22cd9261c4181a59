"""Runs a program in CPython and compiled, and compares all that can be seen: results, arguments, text and errors."""

import contextlib
import copy
import io
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest
from corpora import EXACT, assert_same

import loopgrad as lg
from loopgrad import staging


class Outcome(NamedTuple):
    result: Any
    error: Exception | None
    printed: str


def observe(f: Callable[..., Any], args: tuple) -> Outcome:
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            result, error = f(*args), None
        except Exception as raised:
            result, error = None, raised
    return Outcome(result, error, printed.getvalue())


def assert_same_outcome(actual: Outcome, expected: Outcome, rtol: float = EXACT) -> None:
    if type(actual.error) is not type(expected.error):
        raise AssertionError(f"raised {actual.error!r}, not {expected.error!r}") from actual.error
    if expected.error:
        last = traceback.extract_tb(expected.error.__traceback__)[-1]
        if last.line.startswith(("raise ", "assert ")) and "site-packages" not in last.filename:
            assert str(actual.error) == str(expected.error)
    assert actual.printed == expected.printed, f"printed {actual.printed!r}, not {expected.printed!r}"
    assert isinstance(actual.result, np.ndarray) == isinstance(expected.result, np.ndarray)
    assert_same(actual.result, expected.result, rtol)


def assert_matches_cpython(compiled: Callable[..., Any], f: Callable[..., Any], args: tuple) -> None:
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_same_outcome(observe(compiled, ours), observe(f, theirs))
    assert_same(ours, theirs)


def same(*calls: tuple, constant_ints: bool = False) -> Callable[[Callable[..., Any]], Callable[[str], None]]:
    """Make a program into a test that it does what CPython does, for each tuple of arguments."""

    def make_test(program: Callable[..., Any]) -> Callable[[str], None]:
        def test(backend: str) -> None:
            compiled = lg.jit(program, backend=backend)
            # It would be staged with its ints as constants, and so prove less, if it could not be as it is.
            staging.stage(
                staging.Request(program, copy.deepcopy(calls[0]), {}, bake=not constant_ints), staging.Hints()
            )
            for args in calls:
                assert_matches_cpython(compiled, program, args)

        return test

    return make_test


def refused(reason: str, *args: Any) -> Callable[[Callable[..., Any]], Callable[[], None]]:
    """Make a program into a test that it is refused for this reason, with the line that is marked `# refused`."""

    def make_test(program: Callable[..., Any]) -> Callable[[], None]:
        def test() -> None:
            with pytest.raises(lg.UnsupportedError, match=reason) as refusal:
                lg.jit(program, backend="reference")(*copy.deepcopy(args))
            heading, line, *_ = str(refusal.value).splitlines()
            assert heading.startswith(program.__code__.co_filename + ":")
            assert line.endswith("# refused")

        return test

    return make_test


def ramp(*shape: int) -> np.ndarray:
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


def wave(*shape: int) -> np.ndarray:
    """Values of both signs, with no ties."""
    return 3 * np.sin(1.7 * ramp(*shape) ** 1.1)
