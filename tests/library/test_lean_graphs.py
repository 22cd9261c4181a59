"""What common idioms stage to, their slopes where finite differences cannot tell, and arrays that are too large."""

from collections import Counter

import numpy as np
import pytest
from numpy_cases import function_of

import loopgrad as lg


def primitives_in(*lines):
    graph = lg.trace(function_of(["a", "i"], lines), np.ones((12, 12)), 3)
    return Counter(op.primitive.name for op in graph.body.walk())


def test_an_element_of_a_view_of_a_view_is_one_read_and_one_update():
    counts = primitives_in("b = a.T[1:, ::-1][:, None]", "b[i, 0, i] += 1")
    assert (counts["read"], counts["update"], counts["transpose"]) == (1, 1, 0)
    assert counts["check"] == 2


@pytest.mark.parametrize(
    "line", ["a[a > 1] = 0", "a[a > 1] *= 2", "m = a > 1; a[m] = a[m] ** 2", "return a[a > 1].mean()"]
)
def test_a_mask_needs_no_list_of_positions(line):
    assert not {"nonzero", "gather", "scatter"} & set(primitives_in(line))


def test_small_powers_are_products_and_roots():
    assert "power" not in primitives_in("return a**2 + a**3 + a**0.5 + a**-1 + a**-1.5")


@pytest.mark.parametrize("product", ["np.dot(a, a)", "np.einsum('ij,kj->ik', a, a)", "np.tensordot(a, a, 1)"])
def test_a_product_reaches_matmul(product):
    assert primitives_in(f"return {product}")["matmul"] == 1


@pytest.mark.parametrize("order", [None, 1, 3, np.inf])
def test_a_norm_has_slope_zero_at_zero(order, backend):
    norm = function_of(["x"], [f"return np.linalg.norm(x, {'np.inf' if order == np.inf else order})"])
    assert lg.grad(norm, backend=backend)(np.zeros(3)).tolist() == [0, 0, 0]


def test_what_a_mask_leaves_out_adds_no_nan(backend):
    total = function_of(["x"], ["m = x > 0", "x[m] = np.log(x[m])", "return x.sum() + np.sqrt(x[x > 0]).sum()"])
    slope = lg.grad(total, backend=backend)(np.array([-1.0, 0.0, np.e]))
    np.testing.assert_allclose(slope, [1, 1, 1.5 / np.e])


HUGE = ["np.ones(n * n)", "np.zeros((n, n))", "np.arange(n * n)", "np.linspace(0, 1, n * n)", "np.eye(n)"]
HUGE += ["np.tile(np.ones(n), n)", "np.mgrid[:n, :n]", "np.pad(np.ones((2, 2)), n)"]


@pytest.mark.parametrize("array", HUGE)
def test_an_array_too_large_for_memory_raises_though_it_would_never_be_stored(array):
    total = lg.jit(function_of(["n"], [f"return {array}.sum()"]))
    with pytest.raises(MemoryError):
        total(2**24)


def test_an_array_too_large_to_count_is_a_value_error():
    with pytest.raises(ValueError, match="array is too big"):
        lg.jit(function_of(["n"], ["return np.zeros((n, n)).sum()"]))(2**40)
