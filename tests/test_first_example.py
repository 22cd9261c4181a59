import runpy
from pathlib import Path

import numpy as np


def test_the_readmes_example_finds_the_rates(capsys):
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "fit_predator_prey.py"))
    np.testing.assert_allclose(example["main"](), example["TRUE_RATES"], rtol=0.1)
    assert "times as fast" in capsys.readouterr().out
