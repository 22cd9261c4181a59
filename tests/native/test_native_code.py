"""What the native backend promises beyond the right value: no needless copy, no allocation, the same on any threads."""

from dataclasses import dataclass

import numpy as np
import pytest
from corpora import modules
from plans import printed

import loopgrad as lg
from loopgrad import backends, ir, ops
from loopgrad.codegen import cpu, runtime


def events_in_loops(function, *args):
    return [event.kind for event in cpu.memory_events(lg.trace(function, *args)) if event.loops]


def test_a_loops_trips_can_exceed_its_last_index():
    def filled(flag):
        trips = ir.loop(lambda index, carry: (carry[0] > 0, [carry[0] - 1]), [flag], count=1).trips
        return [ops.full([trips], 2.0)]

    assert backends.compile(ir.trace_graph(filled, [ir.Type(ir.INDEX)]))(1)[0].tolist() == [2.0]


def writes_in_a_branch(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        if x[i] > 0.5:
            y[i // 2] += x[i] * y[i - 1]
    return y


def swaps_two_grids(x):
    u, v = x.copy(), x.copy()
    for _ in range(100):
        v[1:-1] = 0.5 * (u[:-2] + u[2:])
        u, v = v, u
    return u


def reads_one_of_two_tables(x):
    doubled, total = np.cumsum(x), 0.0
    for i in range(len(x)):
        table = x if total > 1 else doubled
        total = 0.5 * total + table[i]
    return total


def eliminates_rows(x):
    a = x.reshape(50, 50).copy()
    for k in range(49):
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def rescales_in_place(x):
    y = x.copy()
    while y.sum() > 1:
        y = np.sqrt(y) * 0.01
    return y


@pytest.mark.parametrize(
    "function", [writes_in_a_branch, swaps_two_grids, reads_one_of_two_tables, eliminates_rows, rescales_in_place]
)
def test_a_loop_neither_copies_nor_allocates(function):
    x = np.random.default_rng(0).uniform(0, 1, 2500) / 50
    assert events_in_loops(function, x) == []
    np.testing.assert_allclose(lg.jit(function)(x), function(x), rtol=1e-9)


def test_a_slice_that_outlives_an_update_is_copied_and_not_its_base():
    def rotate_rows(table):
        table = table.copy()
        for i in range(len(table)):
            saved = table[i].copy()
            table[i] = table[(7 * i) % len(table)]
            table[(7 * i) % len(table)] = saved
        return table

    table = np.arange(4000.0).reshape(1000, 4)
    assert events_in_loops(rotate_rows, table) == []
    np.testing.assert_array_equal(lg.jit(rotate_rows)(table), rotate_rows(table))


def test_a_steady_loop_takes_no_more_memory_from_the_system_as_it_goes_on():
    @lg.jit
    def smooth(x, steps):
        for _ in range(steps):
            x = np.cumsum(x[::-1]) / len(x)
        return x.sum()

    def system_allocations(steps):
        before = runtime.counters().system_allocations
        smooth(np.ones(5000), steps)
        return runtime.counters().system_allocations - before

    assert system_allocations(10) >= system_allocations(1000)


@pytest.mark.parametrize(("m", "n"), [(33, 33), (1, 33), (33, 1)])
def test_slices_whose_lengths_come_at_run_time_may_broadcast(m, n):
    def combine(a, m, n):
        product = a[:, :m] * a[:, 1 : n + 1]
        return product, (a[:, :m] - a[:, 2 : n + 2]).sum(axis=1)

    a = np.random.default_rng(2).standard_normal((9, 40))
    for ours, theirs in zip(lg.jit(combine)(a, m, n), combine(a, m, n), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    lg.check_grad(lambda a: sum((part**2).sum() for part in combine(a, m, n)), a)


def test_an_argument_that_was_a_length_may_change():
    def interior(u, n):
        return (u[1 : n - 1] - u[: n - 2]).sum()

    compiled, u = lg.jit(interior), np.arange(20.0) ** 2
    sizes = (20, 19, 20, 5, 3, 21)
    assert [compiled(u, n) for n in sizes] == [interior(u, n) for n in sizes]


def large_sums(a):
    return np.sin(a).sum(), a.sum(axis=0), a @ a[0], a[:, 0] @ a, np.cumsum(a[0])


def test_large_reductions_have_the_same_bits_at_any_number_of_threads(threads):
    a, compiled, results = np.random.default_rng(1).standard_normal((700, 611)), lg.jit(large_sums), []
    for count in (1, 2, 5):
        threads(count)
        results.append(np.hstack(compiled(a)))
    np.testing.assert_allclose(results[0], np.hstack(large_sums(a)), rtol=1e-9)
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()


def test_independent_trips_have_the_same_bits_at_any_number_of_threads(threads):
    workload = modules("workloads")["implied_vol"]
    args, compiled, results = workload.inputs("bench"), lg.value_and_grad(workload.run, 1), []
    for count in (1, 2, 5):
        threads(count)
        results.append(compiled(*args))
    assert results[0] == results[1] == results[2]


def test_the_earliest_failing_trip_is_the_one_that_raises(threads):
    def total(x):
        found = 0.0
        for i in range(len(x)):
            if x[i] < 0:
                raise ValueError(f"negative at {i}")
            found += np.exp(np.sin(x[i]))
        return found

    x = np.ones(200_000)
    x[[99_000, 100_001, 199_999]] = -1
    threads(4)
    with pytest.raises(ValueError, match="negative at 99000"):
        lg.jit(total)(x)


def test_a_kahan_sum_survives():
    def kahan(x):
        total = lost = 0.0
        for value in x:
            term = value - lost
            following = total + term
            lost, total = (following - total) - term, following
        return total

    x = np.full(100_001, 1e-16)
    x[0] = 1.0
    assert lg.jit(kahan)(x) == kahan(x) > 1


@dataclass
class Body:
    mass: float
    speed: float


def push(bodies, impulse):
    for body in bodies.values():
        body.speed += impulse / body.mass


def test_checks_that_hand_over_many_changes_take_code_in_proportion(monkeypatch):
    lengths, translate = [], cpu.translate

    def measured(*args):
        made = translate(*args)
        lengths.append(made.module.text().count("\n"))
        return made

    monkeypatch.setattr(cpu, "translate", measured)
    for count in (30, 60):
        bodies = [Body(float(count - 2 - k), 1.0) for k in range(count)]
        with pytest.raises(ZeroDivisionError):
            lg.jit(push)({f"body {k}": body for k, body in enumerate(bodies)}, 2.0)
        assert [body.speed for body in bodies] == [*(1 + 2 / body.mass for body in bodies[:-2]), 1.0, 1.0]
    assert lengths[1] < 2.2 * lengths[0]


def blurred_energy(image, taps):
    rows = np.zeros((len(image) - 5, image.shape[1]))
    for i in range(len(rows)):
        for j in range(image.shape[1]):
            for k in range(6):
                rows[i, j] += taps[k] * image[i + k, j]
    return np.sum(rows**2)


def test_trips_that_add_to_neighbouring_rows_share_one_sum(threads):
    image, taps = np.random.default_rng(3).random((400, 300)), np.arange(1.0, 7.0)
    gradient, results = lg.grad(blurred_energy, (0, 1)), []
    assert "even ones first" in printed(gradient, image, taps, scheduled=True)
    for count in (1, 2, 5):
        threads(count)
        results.append(gradient(image, taps))
    rows = sum(taps[k] * image[k : k + 395] for k in range(6))
    expected = sum(np.pad(2 * taps[k] * rows, ((k, 5 - k), (0, 0))) for k in range(6))
    np.testing.assert_allclose(results[0][0], expected, rtol=1e-12)
    assert len({np.hstack([slopes.ravel() for slopes in each]).tobytes() for each in results}) == 1


def test_a_module_that_llvm_breaks_is_optimised_again_with_fewer_passes():
    def corners(x):
        return x[0] * x[1] + x[2] - 0.7 * x[-1] + 1

    def unreached(x, n):
        for i in range(len(x)):
            if i < 2:
                break
            if n == 0:
                return 0.5 - x[i] * 0.6
        return corners(x)

    value, slopes = lg.value_and_grad(unreached)(np.arange(4.0), 1)
    assert (value, slopes.tolist()) == (corners(np.arange(4.0)), [1.0, 0.0, 1.0, -0.7])
