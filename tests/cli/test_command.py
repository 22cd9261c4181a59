import json
import subprocess
import sys

import numpy as np
import pytest
from tf_cases import CASES, constant, node, placeholder, written

from loopgrad import __version__, protos, tf
from loopgrad.cli import main

SOLVER = """
raise SystemExit("this file must not be run")

class Solver:
    def step(self, x):
        while x < 10:
            x *= 2
        return x
"""


@pytest.fixture
def loopgrad(capsys):
    def call(*args):
        status = main([str(arg) for arg in args])
        return status, *capsys.readouterr()

    return call


def test_the_version_is_the_packages():
    printed = subprocess.check_output([sys.executable, "-m", "loopgrad", "--version"], text=True)
    assert printed == f"loopgrad {__version__}\n"


def test_cfg_finds_a_name_that_the_parser_normalises(loopgrad, tmp_path):
    name = "mean_\N{MICRO SIGN}"
    (tmp_path / "units.py").write_text(f"def {name}(x):\n    return x / 7\n", encoding="utf-8")
    status, dot, _ = loopgrad("cfg", f"{tmp_path}/units.py:{name}")
    assert status == 0 and "x / 7" in dot


def test_cfg_draws_a_method_without_running_its_file(loopgrad, tmp_path):
    (tmp_path / "solver.py").write_text(SOLVER)
    status, dot, _ = loopgrad("cfg", f"{tmp_path}/solver.py:step")
    assert status == 0 and dot.startswith("digraph") and "x *= 2" in dot
    pytest.importorskip("pygraphviz")
    assert loopgrad("cfg", f"{tmp_path}/solver.py:Solver.step", "-o", tmp_path / "out.svg") == (0, "", "")
    assert "<svg" in (tmp_path / "out.svg").read_text()


def nesting(entries):
    return [
        (each["kind"], nesting(each.get("inside") or [x for arm in each.get("arms", []) for x in arm["inside"]]))
        for each in entries
    ]


@pytest.mark.parametrize(
    ("name", "tree"),
    [
        ("stripped_nest", [("loop", [("branch", [("loop", [("branch", [])])])])]),
        ("while_in_cond", [("branch", [("loop", []), ("loop", [])])]),
        ("tf2_tensor_list", [("loop", []), ("loop", [("branch", [])])]),
    ],
)
def test_inspect_finds_the_tree_of_loops_and_branches(loopgrad, name, tree):
    assert nesting(json.loads(loopgrad("inspect", CASES[name].model, "--json")[1])["control_flow"]) == tree


def test_inspect_lists_settings_tensors_and_variables(loopgrad):
    loops = loopgrad("inspect", CASES["while_options"].model)[1]
    assert "parallel_iterations=1 back_prop=True swap_memory=True" in loops
    assert "back_prop=False" in loops and "maximum_iterations=limit:0" in loops
    summary = json.loads(loopgrad("inspect", CASES["lstm_checkpoint"].model, "--json")[1])
    assert summary["inputs"][0] == {"name": "x:0", "dtype": "float32", "shape": [None, None, 4]}
    assert [each["name"] for each in summary["outputs"]] == ["y:0", "c:0", "h:0"]
    assert summary["variables"][1] == {
        "name": "rnn/lstm_cell/bias",
        "dtype": "float32",
        "shape": [32],
        "has_value": True,
    }


def test_a_files_names_reach_the_terminal_as_text(loopgrad, tmp_path):
    model = written(tmp_path, placeholder("x"), node("\x1b[2Jy", "Neg", "x"))
    assert "\\x1b[2Jy:0" in loopgrad("inspect", model)[1]


def test_run_takes_a_signatures_names_and_writes_an_npz(loopgrad, tmp_path):
    case = CASES["tf2_autograph"]
    call = case.facts["signature"]
    np.savez(tmp_path / "in.npz", **case.arrays(call["inputs"]))
    command = ["run", case.model, "--feed", tmp_path / "in.npz", "--fetch", *call["outputs"]]
    assert loopgrad(*command, "-o", tmp_path / "out.npz") == (0, "", "")
    with np.load(tmp_path / "out.npz") as results:
        case.assert_answers([results[name] for name in call["outputs"]], call["outputs"].values())


def test_run_prints_the_models_own_outputs(loopgrad, tmp_path):
    model = written(tmp_path, constant("c", [1, 2]), node("y", "Neg", "c"))
    assert loopgrad("run", model, "--backend", "reference") == (0, "y:0: int64 (2,)\n[-1 -2]\n", "")


def test_convert_keeps_names_and_variables(loopgrad, tmp_path):
    case = CASES["lstm_checkpoint"]
    assert loopgrad("convert", case.model, tmp_path / "copy.pbtxt", "--checkpoint", case.checkpoint) == (0, "", "")
    case.assert_runs(tf.load(tmp_path / "copy.pbtxt"))


def test_convert_takes_ranks_from_examples(loopgrad, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    anything = node("x", "Placeholder", dtype=np.dtype(np.float32), shape=protos.Shape(None))
    command = ["convert", written(tmp_path, anything, node("y", "Neg", "x")), tmp_path / "out.onnx"]
    assert "no rank for 'x:0', so give an example" in loopgrad(*command)[2]
    np.savez(tmp_path / "in.npz", x=np.ones(2))
    assert loopgrad(*command, "--feed", tmp_path / "in.npz") == (0, "", "")
    session = onnxruntime.InferenceSession(tmp_path / "out.onnx", providers=["CPUExecutionProvider"])
    assert session.run(["y:0"], {"x:0": np.float32([1, 2])})[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inspect gone.pb", "gone.pb: the file is missing"),
        ("inspect graph.pb -o out.png", ".svg or .dot"),
        ("run graph.pb", "'x:0' is needed, and is not fed"),
        ("run graph.pb --feed gone.npz", "gone.npz: No such file"),
        ("run graph.pb --feed graph.pb", "not an .npz file"),
        ("run graph.pb --feed pickled.npz", "not an .npz file of plain arrays"),
        ("convert graph.pb out.h5", "cannot write a .h5 file"),
        ("convert graph.pb graph.pb", "the model itself"),
        ("convert graph.pb gone/out.pb", "gone/out.pb: No such file"),
        ("cfg solver.py", "FILE:FUNCTION"),
        ("cfg solver.py:other", "no function 'other'. It has Solver.step"),
        ("cfg graph.pb:f", "not valid Python"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(loopgrad, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, placeholder("x"), node("y", "Neg", "x"))
    (tmp_path / "solver.py").write_text(SOLVER)
    np.savez("pickled.npz", x=np.array([None]))
    before = set(tmp_path.iterdir())
    status, out, error = loopgrad(*command.split())
    assert (status, out, error.count("\n")) == (1, "", 1) and message in error
    assert set(tmp_path.iterdir()) == before
