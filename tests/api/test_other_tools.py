"""Notebooks, prompts and the libraries that send functions to other processes."""

import importlib.metadata
import io
import subprocess
import sys
import threading

import pytest

import loopgrad as lg
from loopgrad import notebook


def run(folder, text):
    (folder / "script.py").write_text(text)
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


WORKERS = """
import multiprocessing, pickle
import joblib, numpy as np, loopgrad as lg

@lg.custom_vjp
def steep(x):
    return x * x
steep.defvjp(lambda x: (steep(x), x), lambda x, g: (10 * x * g,))

@lg.jit(backend="reference")
def halved(x):
    return steep(x) if x < 1 else halved(x / 2)

def call(f, x):
    return f(x)

if __name__ == "__main__":
    assert pickle.loads(pickle.dumps(halved)) is halved
    tasks = [(halved, 3.0), (lg.grad(halved, backend="reference"), 3.0), (steep, 2.0)]
    expected = [0.75**2, 7.5 / 4, 4.0]
    assert joblib.Parallel(2)(joblib.delayed(call)(*task) for task in tasks) == expected
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.starmap(call, tasks) == expected
"""


def test_a_scripts_functions_reach_workers(tmp_path):
    pytest.importorskip("joblib")
    run(tmp_path, WORKERS)


NOTEBOOK = """
import os, pathlib
from IPython.core.interactiveshell import InteractiveShell

MODULE = '''import numpy as np, loopgrad as lg
{padding}
class Scale:
    def of(self, x):
        return np.abs({inner} *
                      x)
def helper(x):
    return Scale().of(x)
@lg.jit(backend="reference")
def compiled(x):
    return {outer} * helper(x)
'''
shell, path = InteractiveShell.instance(), pathlib.Path("edited.py")
shell.run_cell("%load_ext autoreload\\n%autoreload 2")
for edit, (inner, outer) in enumerate([(1, 1), (5, 1), (5, 2), (3, 2)]):
    path.write_text(MODULE.format(inner=inner, outer=outer, padding="\\n" * edit))
    os.utime(path, (2e9 + 10 * edit,) * 2)
    if not edit:
        shell.run_cell("from edited import compiled, lg\\nslope = lg.grad(compiled, backend='reference')").raise_error()
    shell.run_cell("result = compiled(1.0), slope(1.0)").raise_error()
    assert shell.user_ns["result"] == (inner * outer,) * 2, (edit, shell.user_ns["result"])

shell.run_cell("%%time\\n%who\\ndef cube(x):\\n    return x**3\\n").raise_error()
shell.run_cell("%%time\\ndef cube(x):\\n    return x**4\\nassert lg.grad(cube)(2.0) == 32").raise_error()
"""


def test_a_notebook_reloads_modules_and_times_cells(tmp_path):
    pytest.importorskip("IPython")
    run(tmp_path, NOTEBOOK)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="an older prompt keeps no source")
def test_a_function_typed_at_the_prompt():
    typed = "import loopgrad as lg\ndef cube(x):\n    return x**3\n\nprint(lg.grad(cube, backend='reference')(2.0))\n"
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True, check=False)
    assert "12.0" in done.stdout, done.stderr


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.flushed = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.flushed.set()


def test_a_long_compilation_is_noted_on_a_terminal_alone(monkeypatch, capsys):
    monkeypatch.setattr(notebook, "PATIENCE_SECONDS", 0.0)
    lg.jit(lambda x: x + 1, backend="reference")(1.0)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with notebook.noted_if_slow("still busy"):
        assert terminal.flushed.wait(30)
    assert terminal.getvalue() == "still busy ...\n"


def test_the_version_is_the_packages():
    try:
        assert lg.__version__ == importlib.metadata.version("loopgrad")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("loopgrad is not installed")
