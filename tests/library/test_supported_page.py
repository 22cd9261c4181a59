"""The tests leave out no function that has a rule, and docs/supported.md lists just what NumPy has beyond them."""

import ast
import builtins
import inspect
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy_cases import GLOBALS, LINES

from loopgrad.library.numpy import attributes, registry
from loopgrad.library.scipy import special

pytestmark = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="the page lists a later NumPy")

PAGE = (Path(__file__).parents[2] / "docs" / "supported.md").read_text()
LEFT_OUT = set(re.findall(r"`([\w.]+)`", PAGE.partition("## What is left out")[2].partition("\n## ")[0]))
SMOOTH = [
    line.partition(" = ")[0] for line in Path(__file__).with_name("smooth_functions.txt").read_text().splitlines()
]
# What the library's own Python calls, and the packages that have tests of their own.
ELSEWHERE = r"\._|polyutils|lartg|\.(integrate|optimize|interpolate|sparse|stats|random)\."


@cache
def named():
    """The objects that some line names, and the attributes that any takes. `errstate` needs a block."""
    trees = [ast.parse(line) for line in (*LINES, *SMOOTH) if not line.startswith("?")]
    nodes = {ast.unparse(node): node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    paths = [path for path in nodes if re.fullmatch(r"[\w.]+", path) and path.partition(".")[0] in GLOBALS]
    names = [node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)]
    objects = [eval(path, GLOBALS) for path in paths] + [vars(builtins).get(name) for name in names]
    return [*objects, np.errstate], {node.attr for path, node in nodes.items() if not re.fullmatch(r"np\.\w+", path)}


def is_tested(function):
    return any(function is each or (inspect.ismethod(each) and each == function) for each in named()[0])


def test_every_rule_has_a_line():
    listed = {name: registry.resolve(name) for name in registry.FUNCTIONS if not re.search(ELSEWHERE, name)}
    listed |= {name: getattr(GLOBALS["special"], name) for name in special.KERNELS}
    methods = {name for name in (*registry.METHODS, *registry.UFUNC_METHODS, *attributes.PROPERTIES) if name[0] != "_"}
    assert [name for name, function in listed.items() if not is_tested(function)] + sorted(methods - named()[1]) == []


@pytest.mark.parametrize(("prefix", "module"), [("", np), ("linalg.", np.linalg), ("fft.", np.fft)])
def test_a_function_of_numpy_is_tested_or_listed_as_left_out(prefix, module):
    def is_function(x):
        return callable(x) and not (isinstance(x, type) and issubclass(x, np.generic | Exception))

    public = {prefix + name: getattr(module, name) for name in module.__all__ if not name.startswith("_")}
    untested = {name for name, x in public.items() if is_function(x) and not is_tested(x)}
    assert sorted(untested ^ (LEFT_OUT & set(public))) == []


def test_an_attribute_of_arrays_has_a_rule_or_is_listed_as_left_out():
    missing = {name for name in dir(np.ndarray) if name[0] != "_"} - {*registry.METHODS, *attributes.PROPERTIES}
    assert {f"ndarray.{name}" for name in missing} == {name for name in LEFT_OUT if name.startswith("ndarray.")}
