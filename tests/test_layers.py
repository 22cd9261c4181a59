import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "src/loopgrad"
MODULES = {
    tuple(part for part in path.relative_to(SOURCE).with_suffix("").parts if part != "__init__"): path
    for path in SOURCE.rglob("*.py")
}
MOST_IN_A_CIRCLE_OF_TYPES = 5

# Each part may import only the parts before it.
LAYERS = [
    *("errors", "files", "nesting", "notebook", "stopping", "system", "target", "version"),
    *("ir", "ops", "analysis", "arrays", "passes", "autodiff", "codegen", "protos", "dataflow", "backends"),
    *("cfg", "staging", "library", "export", "api"),
    *("onnx", "tf", "cluster", "viz", "cli"),
]


def is_for_types(node):
    return isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)


@cache
def imports(module):
    """Each of our modules that this one imports, in a function too, and whether it does so only for types."""
    tree, found = ast.parse(MODULES[module].read_text()), set()
    for_types = {node for test in filter(is_for_types, ast.walk(tree)) for each in test.body for node in ast.walk(each)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            for package, *name in (prefix + alias.name.split(".") for alias in node.names):
                if package == "loopgrad":
                    found.add((tuple(name) if tuple(name) in MODULES else tuple(name[:-1]), node in for_types))
    return found


def assert_no_circle(edges):
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" <- ".join(map(".".join, error.args[1])))


def test_no_modules_import_one_another_at_run_time():
    assert_no_circle({module: [other for other, for_types in imports(module) if not for_types] for module in MODULES})


def test_circles_of_imports_for_types_are_small():
    def reached(start):
        found, pending = set(), [start]
        while pending:
            new = {other for other, _ in imports(pending.pop())} - found
            found |= new
            pending += new
        return found

    reach = {module: reached(module) for module in MODULES}
    largest = max(([other for other in reach[module] if module in reach[other]] for module in MODULES), key=len)
    assert len(largest) <= MOST_IN_A_CIRCLE_OF_TYPES, largest


def test_the_parts_of_each_package_import_one_way():
    """A part is a module or a whole subpackage. Between subpackages, imports for types count too."""
    packages, edges = {module[:-1] for module in MODULES}, defaultdict(set)
    for module in MODULES:
        for other, for_types in imports(module):
            depth = next((k for k, (a, b) in enumerate(zip(module, other, strict=False), 1) if a != b), None)
            if depth and (not for_types or packages & {module[:depth], other[:depth]}):
                edges[module[:depth]].add(other[:depth])
    assert_no_circle(edges)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    used = {(module, other) for module in MODULES if module[:1] == (layer,) for other, _ in imports(module)}
    assert [(module, other) for module, other in used if not other or other[0] not in allowed] == []


def test_every_part_has_its_layer():
    assert {module[0] for module in MODULES if module} == {*LAYERS, "__main__"}


def test_importing_loopgrad_loads_nothing_heavy():
    program = "import sys, loopgrad; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"scipy", "llvmlite", "jax", "onnx", "distributed", "pygraphviz", "torch", "tensorflow"}
