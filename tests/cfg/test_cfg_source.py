import ast
import functools
import runpy
import subprocess
import sys

import pytest

from loopgrad import cfg


def text_of(function):
    return ast.unparse(cfg.find_source(function).node)


def test_lambdas_on_one_line_are_told_apart():
    first, second, nested = (lambda x: x + 1), (lambda x: x + 2), (lambda a: lambda b: a * b)
    constant = lambda: None  # noqa: E731
    assert [text_of(f) for f in (first, second, nested, nested(1), constant)] == [
        "lambda x: x + 1",
        "lambda x: x + 2",
        "lambda a: lambda b: a * b",
        "lambda b: a * b",
        "lambda: None",
    ]


def test_a_wrapper_is_its_own_source_but_build_draws_what_it_wraps():
    def doubled(f):
        @functools.wraps(f)
        def wrapper(x):
            return 2 * f(x)

        return wrapper

    @doubled
    def square(x):
        assert x > 0
        return x * x

    assert cfg.find_source(square).node.name == "wrapper"
    assert cfg.build(square).parent.name == "square"


def test_a_file_edited_after_import_is_refused_until_it_is_run_again(tmp_path):
    path = tmp_path / "model.py"
    path.write_text("import math\ndef f(x):\n    return math.sin(x) + 1\n")
    old = runpy.run_path(str(path))["f"]
    path.write_text("import math\ndef f(x):\n    return math.sin(x) + 20\n")
    with pytest.raises(cfg.SourceNotFound, match="has changed since it was imported"):
        cfg.find_source(old)
    assert text_of(runpy.run_path(str(path))["f"]).endswith("+ 20")


def test_a_function_with_no_text_says_so():
    with pytest.raises(cfg.SourceNotFound, match="keeps no text"):
        cfg.find_source(eval("lambda x: x"))
    with pytest.raises(cfg.SourceNotFound, match="not a function written in Python"):
        cfg.find_source(len)


@pytest.mark.parametrize("interpreter", [["-c"], ["-m", "IPython", "--quick", "--HistoryManager.enabled=False", "-c"]])
def test_a_function_typed_at_a_prompt_is_found(interpreter, tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    typed = "import math\nfrom loopgrad import cfg\ndef f(x):\n    return math.sin(x)\nprint(cfg.build(f))"
    shown = subprocess.run([sys.executable, *interpreter, typed], capture_output=True, text=True, check=True).stdout
    assert "1: return math.sin(x) -> []" in shown
