"""What differs between releases of Python is as the running one has it."""

import runpy
import sys

import numpy as np
import pytest

import loopgrad as lg


def sums(x, n):
    cancelling = [1e100 * x, x, -1e100 * x]
    tenths, of_numpy = sum(0.1 * x for _ in range(n)), sum(np.array(cancelling))
    return sum(cancelling), sum([1e100 * x, n, -1e100 * x]), tenths, of_numpy, sum(range(n)), sum([x, np.inf])


def test_sum_keeps_rounding_errors_where_this_python_does(backend):
    got, wanted = lg.jit(sums, backend=backend)(1.0, 10), sums(1.0, 10)
    assert got[:2] + got[3:] == wanted[:2] + wanted[3:] and got[2] == pytest.approx(wanted[2], rel=1e-15)
    assert list(map(type, got)) == list(map(type, wanted))
    assert lg.grad(lambda x: sums(x, 10)[2], backend=backend)(1.0) == pytest.approx(1.0)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_does_not_exist(tmp_path):
    (tmp_path / "lazy.py").write_text(
        "import dataclasses\n@dataclasses.dataclass\nclass Box:\n    held: Missing\n"
        "def square(x: Missing) -> Missing:\n    def inner(y: Missing):\n        return y * y\n"
        "    return inner(Box(x).held)\n"
    )
    square = runpy.run_path(str(tmp_path / "lazy.py"))["square"]
    assert lg.grad(square)(3.0) == lg.grad(lg.jit(square, static_argnums=(1,)))(3.0) == 6.0
    lg.check_grad(square, 3.0)
