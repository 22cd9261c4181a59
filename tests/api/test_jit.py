"""A compiled function as an object, and what makes it compile again."""

import inspect
import pickle
import subprocess
import sys
import traceback
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import backends

GAIN = 2.0
SMALL, LARGE = np.ones(3), np.ones(100)
SETTINGS = {"shift": 1.0}


@pytest.fixture
def compilations(monkeypatch):
    """The graphs that have been given to a backend."""
    graphs, compile_ = [], backends.compile
    monkeypatch.setattr(backends, "compile", lambda graph, *rest: graphs.append(graph) or compile_(graph, *rest))
    return graphs


def offset(x):
    return x + SETTINGS["shift"]


def scaled(x, power=2, *, bias=0.0):
    """Scale and shift."""
    return offset(GAIN * x**power) + SMALL.sum() + LARGE.sum() + bias


@lg.jit
def decorated(x):
    return 2 * x


class Model:
    rate = 0.5

    def __init__(self, state):
        self.state = state

    @lg.jit(backend="reference")
    def step(self, dt):
        self.state -= self.rate * dt * self.state
        return self.state


def test_the_name_signature_and_docstring_survive():
    compiled = lg.jit(scaled)
    assert (compiled.__name__, compiled.__doc__) == ("scaled", "Scale and shift.")
    assert inspect.signature(compiled) == inspect.signature(scaled)


def test_arguments_go_by_position_keyword_or_default(backend):
    compiled = lg.jit(scaled, backend=backend)
    for args, kwargs in [((1.5,), {}), ((1.5, 3), {}), ((), {"bias": 1.0, "x": 2.0}), ((), {"x": 2.0, "power": 1})]:
        assert compiled(*args, **kwargs) == scaled(*args, **kwargs)
    with pytest.raises(TypeError, match="'x'"):
        compiled()


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setitem(globals(), "GAIN", 3.0),
        lambda patch: patch.setitem(globals(), "GAIN", 3),
        lambda patch: patch.setitem(globals(), "offset", abs),
        lambda patch: patch.setitem(SETTINGS, "shift", -1.0),
        lambda patch: patch.setitem(globals(), "LARGE", np.ones(101)),
        lambda patch: patch.setattr(offset, "__code__", (lambda x: -x).__code__),
        lambda patch: patch.setattr(scaled, "__defaults__", (3,)),
        lambda patch: SMALL.fill(5.0),
        lambda patch: LARGE.fill(5.0),
    ],
)
def test_a_change_outside_is_seen_by_the_next_call(monkeypatch, change):
    monkeypatch.setitem(globals(), "SMALL", np.ones(3))
    monkeypatch.setitem(globals(), "LARGE", np.ones(100))
    compiled = lg.jit(scaled, backend="reference")
    before = compiled(1.5)
    change(monkeypatch)
    assert compiled(1.5) == scaled(1.5) != before


def test_a_global_that_keeps_changing_is_compiled_for_only_twice(monkeypatch, compilations):
    compiled = lg.jit(scaled, backend="reference")
    for gain in range(10):
        monkeypatch.setitem(globals(), "GAIN", float(gain))
        assert compiled(1.5) == scaled(1.5)
    assert len(compilations) == 2


def test_a_length_is_fixed_until_it_varies(compilations):
    compiled = lg.jit(lambda x, y: (x * y).sum(), backend="reference")
    for n in (3, 3, 4, 5, 60):
        assert compiled(np.ones((n, 2)), np.ones((n, 2))) == 2 * n
    assert [isinstance(length, int) for graph in compilations for length in graph.inputs[0].shape] == [
        True,
        True,
        False,
        True,
    ]
    assert compiled(np.ones((4, 2)), np.ones((1, 2))) == 8
    with pytest.raises(ValueError, match="broadcast"):
        compiled(np.ones((4, 2)), np.ones((5, 2)))


def test_lists_of_any_length_and_fresh_lambdas_share_a_compilation(compilations):
    compiled = lg.jit(lambda f, values: sum(map(f, values)), backend="reference")
    for n in range(1, 6):
        assert compiled(lambda x: x * x, [1.5] * n) == 2.25 * n
    assert len(compilations) == 1


def test_an_int_may_turn_out_negative_or_huge(backend):
    compiled = lg.jit(lambda x, i: (x[i % 3], x[i if -3 <= i < 3 else 0], i // 2), backend=backend)
    for i in (1, -1, 2**40, -(2**63), 2**70):
        assert compiled(np.arange(3.0), i) == (i % 3, i % 3 if abs(i) < 3 else 0, i // 2)


def test_static_arguments_are_constants_by_position_or_name():
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    compiled = lg.jit(power, backend="reference", static_argnums=1)
    assert (compiled(2.0, 3), compiled(2.0, n=5)) == (8.0, 32.0)
    assert len(lg.trace(compiled, 2.0, 3).inputs) == 1


def test_a_closures_cell_is_read_and_written(backend):
    calls, factor = 0, 2.0

    def f(x):
        nonlocal calls
        calls += 1
        return factor * x

    compiled = lg.jit(f, backend=backend)
    assert compiled(1.0) == 2.0
    factor = 3.0
    assert (compiled(1.0), compiled(2.0), calls) == (3.0, 6.0, 3)


def test_a_global_array_is_written_and_may_be_an_argument_too(monkeypatch, backend):
    monkeypatch.setitem(globals(), "SMALL", np.ones(3))

    def bump(x):
        SMALL[0] += 1
        return x[0]

    compiled = lg.jit(bump, backend=backend)
    assert [compiled(np.zeros(3)), compiled(np.zeros(3)), compiled(SMALL), SMALL[0]] == [0, 0, 4, 4]


def test_a_method_changes_its_instance_and_follows_its_class(monkeypatch):
    model = Model(8.0)
    assert model.step(1.0) == model.state == 4.0
    monkeypatch.setattr(Model, "rate", 0.25)
    assert model.step(1.0) == 3.0
    model.rate = 1.0
    assert lg.jit(model.step, backend="reference")(0.5) == model.state == 1.5


def test_an_argument_that_is_returned_is_the_same_object(backend):
    x, items = np.ones(3), [1.0]
    first, second, fresh, again = lg.jit(lambda x, items: (x, items, y := x + 1, y), backend=backend)(x, items)
    assert first is x
    assert second is items
    assert fresh is again


def test_a_read_only_array_is_not_written_by_an_earlier_compilation(backend):
    def clear(x):
        x[0] = 0.0

    compiled, x = lg.jit(clear, backend=backend), np.ones(2)
    compiled(np.ones(2))
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(x)
    assert x[0] == 1


def test_compiled_functions_call_one_another_and_pickle(backend):
    assert lg.jit(lambda x: decorated(x) + 1, backend=backend)(2.0) == 5.0
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    compiled = lg.jit(scaled, backend=backend, static_argnums=1)
    compiled(1.0, 2)
    copy = pickle.loads(pickle.dumps(compiled))
    assert (copy(1.5, 3), copy.backend, copy.static_argnums) == (scaled(1.5, 3), backend, (1,))


def test_threads_compile_and_call_at_once(backend):
    def total(x):
        return sum(value * value for value in x)

    compiled, inputs = lg.jit(total, backend=backend), [np.arange(n % 7, dtype=float) for n in range(60)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(compiled, inputs)) == list(map(total, inputs))


def test_a_traceback_names_the_users_lines(backend):
    def pick(x, i):
        return x[i]

    def outer(x, i):
        return 2 * pick(x, i)

    with pytest.raises(IndexError, match="index 5 is out of bounds for axis 0 with size 2") as raised:
        lg.jit(outer, backend=backend)(np.ones(2), 5)
    frames = traceback.extract_tb(raised.value.__traceback__)[-2:]
    assert [(each.name, each.line) for each in frames] == [("outer", "return 2 * pick(x, i)"), ("pick", "return x[i]")]
    assert "return x[i]" in "".join(traceback.format_exception(raised.value))


def test_a_refusal_shows_the_call_chain_the_source_and_a_way_out():
    def distinct(x):
        return len(bytearray(x))

    with pytest.raises(lg.UnsupportedError) as refusal:
        lg.jit(lambda x: distinct(x))(np.ones(2))
    heading, line, marks, _why, way_out = str(refusal.value).splitlines()
    assert heading.startswith(f"{__file__}:{distinct.__code__.co_firstlineno + 1}, in distinct (called from <lambda>")
    assert line[marks.index("^") : len(marks)] == "bytearray(x)"
    assert way_out.endswith(".")


def test_a_function_with_no_source_says_so():
    namespace = {}
    exec("def f(x):\n    return x + 1", namespace)
    with pytest.raises(lg.UnsupportedError, match="source of `f` cannot be found"):
        lg.jit(namespace["f"])(1.0)


def test_a_function_typed_in_ipython_compiles():
    pytest.importorskip("IPython")
    script = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import loopgrad as lg\\ndef half(x):\\n    return x / 2").raise_error()
shell.run_cell("print(lg.jit(lambda x: half(x) + 1, backend='reference')(3.0))").raise_error()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "2.5\n"


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: lg.jit(scaled, backend="gpu"), ValueError, "no backend 'gpu'"),
        (lambda: lg.jit(3), TypeError, "only a function"),
        (lambda: lg.jit(scaled, static_argnums=("x",)), ValueError, "static_argnums"),
        (lambda: lg.jit(offset)(np.array(["a"])), lg.UnsupportedError, "dtype <U1"),
        (lambda: lg.jit(offset)(types.MappingProxyType({})), TypeError, "mappingproxy"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_caller_who_wants_floating_point_errors_is_refused():
    compiled = lg.jit(lambda x: 1 / x, backend="reference")
    compiled(np.ones(2))
    with np.errstate(all="ignore"):
        assert np.isinf(compiled(np.zeros(2))).all()
    with np.errstate(divide="raise"), pytest.raises(lg.UnsupportedError, match="floating-point errors"):
        compiled(np.zeros(2))


@pytest.mark.parametrize("as_list", [False, True])
def test_a_result_does_not_share_memory_with_a_changed_argument(backend, as_list):
    def exchange(x, y):
        before = x + 0
        x[:], y[:] = y * 2, before
        results = x.copy(), before
        return list(results) if as_list else results

    x, y = np.ones(500), np.full(500, 3.0)
    after, before = lg.jit(exchange, backend=backend)(x, y)
    assert [each[0] for each in (x, y, after, before)] == [6, 1, 6, 1]
    assert not any(np.shares_memory(result, argument) for result in (after, before) for argument in (x, y))
