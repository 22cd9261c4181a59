"""What is read from real objects while compiling is read again before each call."""

import abc
import array
import collections
import contextvars
import datetime
import decimal
import enum
import fractions
import functools
import os
import re
import sys
import threading
import types

import numpy as np
import pytest
from cpython_oracle import assert_same_outcome, observe

import loopgrad as lg


def follows(f, *changes, args=(2.0,)):
    """The compiled function does what CPython does, at first and after each change."""
    compiled = lg.jit(f, backend="reference")
    for change in (lambda: None, *changes):
        change()
        assert_same_outcome(observe(compiled, args), observe(f, args))
    return compiled


def test_thread_local_settings_are_those_of_the_calling_thread():
    local, seen = threading.local(), []
    compiled = follows(
        lambda x: x * getattr(local, "gain", 1.0),
        lambda: setattr(local, "gain", 3.0),
        lambda: setattr(local, "gain", 4),
    )
    thread = threading.Thread(target=lambda: seen.append(compiled(2.0)))
    thread.start()
    thread.join()
    assert seen == [2.0]


def test_an_attribute_of_a_real_object_is_written_back():
    local = threading.local()
    local.total = 0.0

    def add(x, n):
        for _ in range(n):
            local.total += x
        local.last = x
        return local.total

    compiled = lg.jit(add, backend="reference")
    assert (compiled(1.5, 2), compiled(2.0, 3), local.total, local.last) == (3.0, 9.0, 9.0, 2.0)


@pytest.mark.parametrize(
    "wrap", [types.MappingProxyType, collections.ChainMap, lambda entries: collections.ChainMap({}, entries)]
)
def test_any_mapping_is_read_by_key_and_as_a_whole(wrap):
    entries = {"a": 1.0}
    table = wrap(entries)

    def f(x):
        return table["a"] * x, table.get("b", x), "c" in table, len(table), [k * 2 for k in table], dict(table.items())

    follows(f, lambda: entries.update(b=2), lambda: entries.update(a=5.0, c=1.0), lambda: entries.pop("a"))


def test_a_real_collection_is_indexed_by_the_data():
    entries, numbers = {1: 1.5, 2: 2.5}, array.array("d", [1.0, 2.0, 4.0])
    table = types.MappingProxyType(entries)

    def f(x):
        return table[int(x)] + numbers[int(x)] + (int(x) + 1 in table) + np.sum(numbers)

    follows(f, lambda: entries.update({3: 0.0}), lambda: numbers.reverse(), lambda: entries.pop(2))


def test_the_environment(monkeypatch):
    def f(x):
        return x * float(os.environ.get("TEST_GAIN", "1")) if "TEST_OFF" not in os.environ else 0.0

    follows(f, lambda: monkeypatch.setenv("TEST_GAIN", "2.5"), lambda: monkeypatch.setenv("TEST_OFF", ""))


def test_a_module_gains_and_loses_attributes():
    settings = types.ModuleType("settings")
    follows(
        lambda x: x * settings.gain if hasattr(settings, "gain") else getattr(settings, "other", x),
        lambda: setattr(settings, "other", 7.0),
        lambda: setattr(settings, "gain", 3.0),
        lambda: delattr(settings, "gain"),
    )


def test_a_librarys_attribute_and_a_builtin_are_replaced(monkeypatch):
    follows(
        lambda x: np.cbrt(x) + sys.maxunicode + len(oct(8)),
        lambda: monkeypatch.setattr(np, "cbrt", np.sqrt),
        lambda: monkeypatch.setattr(sys, "maxunicode", 5),
        lambda: monkeypatch.setattr("builtins.oct", hex),
    )


def test_regular_expressions_dates_and_exact_numbers():
    unit, start, tenth = re.compile(r"(\d+)(\w+)"), datetime.date(2020, 2, 28), decimal.Decimal(1) / 10

    def f(x, text, day):
        found = unit.match(text)
        third = float(fractions.Fraction(1, 3) * 2) + float(tenth / 3)
        return x * int(found.group(1)) * (day - start).days + third, found[2], day.isoformat()

    compiled = lg.jit(f, backend="reference")
    for precision, text, day in ((28, "12km", 1), (28, "7m", 1), (2, "7m", 1), (2, "7m", 5)):
        with decimal.localcontext(prec=precision):
            args = 1.5, text, datetime.date(2020, 3, day)
            assert compiled(*args) == f(*args)


def test_an_array_of_objects():
    table = np.array([["a", 1.0], ["b", 2]], dtype=object)

    def f(x):
        return sum(x * value for _, value in table), table[1, 0], table.shape, table[:, 1].astype(float) * x

    follows(f, lambda: table.__setitem__((1, 1), 4.5), lambda: table.__setitem__((1, 0), "c"))


def test_a_context_variable():
    gain = contextvars.ContextVar("gain")
    follows(lambda x: x * gain.get(), lambda: gain.set(2.0), lambda: gain.set(3.0))


def test_an_enums_attributes_methods_and_operators():
    class Material(enum.Enum):
        STEEL, OAK = [7.8], [0.7]

        def __init__(self, values):
            self.density = values[0]

        def __mul__(self, volume):
            return self.density * volume

        @property
        def floats(self):
            return self.density < 1

    follows(
        lambda x: (Material.STEEL * x, [each.floats for each in Material], Material["OAK"].value[0], Material.OAK.name),
        lambda: setattr(Material.STEEL, "density", 0.5),
        lambda: Material.OAK.value.insert(0, 3.0),
    )


def test_a_dicts_default_and_the_types_of_its_keys():
    table = collections.defaultdict(int, {1: 2.0})

    def rekey():
        table[1.0] = table.pop(1)

    follows(lambda x: (table.copy()["new"], list(table)), lambda: setattr(table, "default_factory", list), rekey)


def test_a_cache_gives_the_object_that_it_holds():
    source = {"gain": 1.0}
    settings = functools.cache(lambda name: {name: source[name]})
    follows(
        lambda x: x * settings("gain")["gain"],
        lambda: settings("gain").update(gain=3.0),
        lambda: source.update(gain=5.0),
        settings.cache_clear,
    )


def test_print_options():
    with np.printoptions():
        follows(
            lambda x: (f"{np.array([0.123456789])}", repr(np.float64(2.0))),
            lambda: np.set_printoptions(precision=2),
            lambda: np.set_printoptions(legacy="1.25"),
        )


def test_what_a_read_makes_anew_belongs_to_the_program():
    numbers = array.array("d", [1.0, 2.0])

    def f(x, n):
        total = 0.0
        for _ in range(n):
            items = numbers.tolist()
            items[0] += x
            total += items[0]
        return total

    follows(f, lambda: numbers.reverse(), args=(2.0, 3))


def test_a_read_through_an_object_that_the_function_changes_is_refused():
    entries = {"a": 1.0}
    table = types.MappingProxyType(entries)

    def f(x):
        entries["a"] = x
        return table["a"]

    with pytest.raises(lg.UnsupportedError, match="an object that the function changes"):
        lg.jit(f)(2.0)


def test_an_iterator_from_outside_is_refused_and_left_whole():
    numbers = iter([1.0, 2.0])
    with pytest.raises(lg.UnsupportedError, match="use it up"):
        lg.jit(lambda x: x + sum(numbers))(2.0)
    assert list(numbers) == [1.0, 2.0]


def test_a_large_dict_is_guarded_only_where_it_is_read():
    registry = {f"k{k}": [k * 0.5] for k in range(5000)}

    def f(x):
        return x * registry["k17" if x > 0 else "k18"][0] + registry.get("extra", [x])[0] + ("other" in registry)

    compiled = follows(
        f,
        lambda: registry["k17"].insert(0, 1.0),
        lambda: registry.update(extra=[3.0], other=None),
        lambda: registry.pop("k17"),
    )
    assert len(compiled.stage_call(2.0).program.guards.lines) < 50


def test_a_large_dict_is_loaded_whole_where_it_is_changed_or_gone_through():
    table = {k: k * 0.5 if k % 2 else str(k) for k in range(40)}

    def f(x):
        first = table[1]
        table[3] = x
        return first, table[3], list(table.values())[-2:]

    follows(f, lambda: table.update({39: 1}), lambda: table.update({39: 1.0}), lambda: table.update({1: -0.0}))


def test_a_long_tuple_of_constants_has_one_guard():
    table = tuple(range(5000))
    compiled = follows(lambda x: table[int(x)])
    assert len(compiled.stage_call(2.0).program.guards.lines) < 50


def test_a_functions_defaults_and_code():
    def scale(x, gain):
        return x * gain

    follows(
        lambda x: scale(x),
        lambda: setattr(scale, "__defaults__", (3.0,)),
        lambda: setattr(scale, "__code__", (lambda x, gain: x + gain).__code__),
    )


def test_a_class_gains_methods_bases_and_abstract_bases():
    first, second = (type("Base", (), {"gain": gain}) for gain in (1.0, 2.0))
    derived, abstract = type("Derived", (first,), {}), abc.ABCMeta("Abstract", (), {})
    follows(
        lambda x: (derived().gain, bool(derived()), isinstance(derived(), abstract), issubclass(float, abstract)),
        lambda: setattr(derived, "__bases__", (second,)),
        lambda: setattr(derived, "__len__", lambda self: 0),
        lambda: setattr(derived, "__init__", lambda self: setattr(self, "gain", 5.0)),
        lambda: abstract.register(derived),
        lambda: abstract.register(float),
    )


def test_an_import_that_failed_is_made_once_it_can_be(monkeypatch):
    def f(x):
        try:
            from optional_settings import gain
        except ImportError:
            return x
        return gain * x

    module = types.ModuleType("optional_settings")
    follows(
        f, lambda: monkeypatch.setitem(sys.modules, "optional_settings", module), lambda: setattr(module, "gain", 3.0)
    )


def test_a_generic_function_gains_an_implementation():
    describe = functools.singledispatch(lambda x: 0.0)
    follows(lambda x: describe(x), lambda: describe.register(float, lambda x: 2 * x))


def test_an_object_that_a_call_out_changes_is_read_at_run_time():
    def f(queue, n):
        total = 0
        for _ in range(n):
            total += len(queue)
            queue.append(1)
        return total, len(queue)

    assert lg.jit(f, backend="reference")(collections.deque([1]), 3) == f(collections.deque([1]), 3)


def test_a_mapping_of_the_standard_library_is_changed():
    layers = collections.ChainMap({}, {"gain": 1.0})

    def f(x):
        layers["gain"] += x
        return layers["gain"]

    assert (lg.jit(f, backend="reference")(2.0), layers.maps) == (3.0, [{"gain": 3.0}, {"gain": 1.0}])
