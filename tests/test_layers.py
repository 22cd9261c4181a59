import ast
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "src/loopgrad"

# What each part may import of ours, besides itself and these.
PLAIN = {"errors", "files", "notebook"}
MAY_IMPORT = {
    "cfg": "",
    "ir": "",
    "protos": "",
    "ops": "ir",
    "arranging": "ir ops",
    "passes": "ir ops",
    "autodiff": "ir ops passes",
    "portable": "ir ops passes arranging",
    "numpy_api": "ir ops arranging",
    "staging": "cfg ir ops numpy_api",
    # The dataflow executor runs its kernels on the other backends, and one backend is that executor.
    "backends": "ir ops passes dataflow",
    "dataflow": "ir ops passes protos backends",
    "viz": "cfg ir dataflow",
    "api": "ir ops passes autodiff numpy_api staging backends",
    "cluster": "ir ops passes staging backends dataflow api",
    "onnx": "ir ops passes arranging portable api",
    "tf": "ir ops passes arranging portable autodiff numpy_api protos backends dataflow api onnx",
    "cli": "cfg backends viz tf",
}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("loopgrad."))


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    allowed = {package, *PLAIN, *MAY_IMPORT[package].split()}
    paths = [*(SOURCE / package).rglob("*.py"), *SOURCE.glob(f"{package}.py")]
    assert paths
    found = {(str(path.relative_to(SOURCE)), name) for path in paths for name in imported_packages(path)}
    assert {(path, name) for path, name in found if name not in allowed} == set()


def test_every_part_has_its_place():
    assert {path.stem for path in SOURCE.iterdir() if not path.name.startswith(("_", "py."))} == {*MAY_IMPORT, *PLAIN}


def test_importing_loopgrad_loads_nothing_heavy():
    program = "import sys, loopgrad; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"scipy", "llvmlite", "jax", "onnx", "distributed", "pygraphviz", "torch", "tensorflow"}
