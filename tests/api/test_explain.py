import numpy as np

import loopgrad as lg


def relax(rate, u, steps):
    for _ in range(steps):
        u = u + rate * np.tanh(u[::-1] - u)
    return np.sum(u**2)


def roots(numbers):
    total = 0.0
    for a in numbers:
        x = a
        while abs(x * x - a) > 1e-9:
            x = 0.5 * (x + a / x)
        total += x
    return total


def shift(a, steps):
    for i in range(steps):
        old = a.copy()
        a[i] = 0.0
        a[0] = old.sum() + a.sum()
    return a[0]


def report(function, *args):
    """For each loop's line, counted from the `def`, its entries."""
    loops = {}
    for line in function.explain(*args).splitlines():
        first, _, rest = line.strip().partition(" ")
        if first.startswith("test_explain.py:"):
            entries = loops[int(first.split(":")[1]) - function.__wrapped__.__code__.co_firstlineno] = {"source": rest}
        else:
            entries[first] = rest.strip()
    return loops


def test_a_loop_is_told_by_its_line_and_what_it_carries():
    (entries,) = report(lg.jit(relax), 0.1, np.ones(500), 10).values()
    assert entries["source"] == "for _ in range(steps):"
    assert entries["carries"] == "u: f64[500]"
    assert entries["trips"] == "in order"
    assert "stores" not in entries


def test_a_gradient_says_what_it_stores_on_each_trip():
    entries = report(lg.grad(relax), 0.1, np.ones(500), 10)[1]
    assert entries["stores"].startswith("4000 bytes a trip: ")
    assert entries["carries"] == "u: f64[500]"


def test_an_inner_loop_has_its_own_entry():
    loops = report(lg.grad(roots), np.arange(1.0, 30.0))
    assert (loops[2]["trips"], loops[2]["stores"]) == ("independent", "nothing")
    assert (loops[4]["trips"], loops[4]["allocates"]) == ("in order", "nothing")
    assert loops[4]["stores"] == "nothing"
    assert "x: f64" in report(lg.grad(roots, backend="reference"), np.arange(1.0, 30.0))[4]["stores"]


def test_an_allocation_is_told_by_its_line():
    def windows(a):
        total = 0.0
        for i in range(1, len(a)):
            total += np.sort(a[:i])[0]
        return total

    line = windows.__code__.co_firstlineno + 3
    assert report(lg.jit(windows), np.ones(500))[2]["allocates"] == f"at test_explain.py:{line}"


def test_explaining_does_not_run_the_function():
    a = np.ones(500)
    assert 1 in report(lg.jit(shift), a, 5)
    assert a.all()


def test_a_function_with_no_loop_says_so():
    def double(x):
        return 2 * x

    assert repr(lg.jit(double).explain(1.0)) == "double has no loops."
