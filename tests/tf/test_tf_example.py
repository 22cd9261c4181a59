import runpy
import subprocess
import sys

import numpy as np
import pytest
from corpora import CORPUS
from tf_cases import CASES


def test_the_old_rnn_converts_and_is_plotted(tmp_path):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("matplotlib").use("agg")
    states, converted, slopes = runpy.run_path(CORPUS.parent / "examples/old_tensorflow_rnn.py")["main"](30, tmp_path)
    np.testing.assert_allclose(states, converted, atol=1e-5)
    assert np.abs(slopes[0, 0]).max() < np.abs(slopes[0, -1]).max()
    assert (tmp_path / "old_tensorflow_rnn.png").read_bytes().startswith(b"\x89PNG")


def test_running_a_model_never_imports_tensorflow():
    program = "import sys, loopgrad as lg; lg.tf.load(sys.argv[1]).run('root', {'a': 2}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, CASES["while_newton"].model], text=True).split()
    assert "loopgrad.tf" in loaded and "tensorflow" not in loaded
