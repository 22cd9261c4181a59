"""Draws give NumPy's numbers, and leave each generator in NumPy's state."""

import copy

import numpy as np
import pytest
from numpy import random

import loopgrad as lg
from loopgrad import passes, target
from loopgrad.codegen import plan
from loopgrad.codegen.plan.scheduling.statements import Chunks

X = np.arange(1.0, 6.0)
LEGACY_AND_NOT = pytest.mark.parametrize("make", [random.default_rng, random.RandomState])


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, random.Generator):
        np.testing.assert_equal(ours.bit_generator.state, theirs.bit_generator.state)
    elif isinstance(ours, random.RandomState):
        np.testing.assert_equal(ours.get_state(), theirs.get_state())
    elif isinstance(ours, random.SeedSequence | random.BitGenerator):
        np.testing.assert_equal(ours.state, theirs.state)
    elif isinstance(ours, Trader):
        assert_same((ours.wealth, ours.rng), (theirs.wealth, theirs.rng))
    elif isinstance(ours, float) or np.asarray(ours).dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def check(function, *args, backend="native"):
    outcomes = []
    for each in (lg.jit(function, backend=backend), function):
        given = copy.deepcopy(args)
        random.seed(5)
        outcomes.append((each(*given), given, random.rand()))
    assert_same(*outcomes)


def distributions(rng, s, size):
    return [
        *(rng.random(size), rng.standard_normal(size), rng.standard_exponential(size), rng.standard_gamma(s, size)),
        *(rng.standard_cauchy(size), rng.standard_t(s, size), rng.beta(s, 0.7, size), rng.f(3, s, size)),
        *(rng.noncentral_chisquare(s, 2.0, size), rng.noncentral_f(s, 4, 1.5, size), rng.wald(2, s, size)),
        *(rng.binomial(400, s / 10, size), rng.binomial(4, 0, size), rng.geometric(s / 5, size), rng.zipf(1 + s, size)),
        *(rng.logseries(0.6, size), rng.normal(1, s, size), rng.laplace(1, s, size), rng.gumbel(1, s, size)),
        *(rng.logistic(1, s, size), rng.uniform(-1, s, size), rng.lognormal(1, s, size), rng.exponential(s, size)),
        *(rng.gamma(s, 2, size), rng.chisquare(s, size), rng.rayleigh(s, size), rng.pareto(s, size)),
        *(rng.weibull(s, size), rng.power(s, size), rng.triangular(0, s, 9, size), rng.vonmises(1, s, size)),
        *(rng.poisson(s * 10, size), rng.negative_binomial(s, 0.3, size), rng.hypergeometric(30, 20, 12, size)),
    ]


@LEGACY_AND_NOT
def test_distributions(make):
    check(distributions, make(1), np.array([0.4, 1.0, 2.5]), (100, 3))
    check(distributions, make(1), 2.5, None, backend="reference")


def test_a_random_states_binomial_in_each_part_of_its_envelope():
    check(lambda rng: rng.binomial([70, 900, 40_000], [0.5, 0.8, 0.01], (100_000, 3)), random.RandomState(0))


def choices(rng, x, n):
    p, shuffled, items, table = x / x.sum(), x.copy(), [1, 2, 3, 4], np.arange(12.0).reshape(4, 3)
    for each in (shuffled, items, table):
        rng.shuffle(each)
    return [
        *(shuffled, items, table, rng.permutation(n), rng.permutation(table), rng.choice(n), rng.choice(x, (2, 3))),
        *(rng.choice(x, p=p), rng.choice(5, 7, p=p), rng.choice(x, 4, False, p), rng.choice(n, 5, replace=False)),
        *(rng.choice(n, 40, replace=False), rng.choice(20_000, 500, replace=False), str(rng.choice(["a", "b", "c"]))),
        *(rng.multinomial(1000, p), rng.dirichlet(3 * p), rng.dirichlet(p / 10, 2)),
        rng.multivariate_normal(x[:3], table.T @ table + np.eye(3), 2),
    ]


@LEGACY_AND_NOT
def test_choices_and_vectors(make, backend):
    check(choices, make(2), X, 50, backend=backend)


def only_of_generators(rng, n):
    table, out = np.arange(12.0).reshape(4, 3), np.empty(3)
    rng.random(out=out)
    return [
        *(out, rng.integers(n), rng.integers(-3, n, 4), rng.integers(0, 2**64, 3, np.uint64), rng.normal(size=())),
        *(rng.integers(1, 6, (2, 2), endpoint=True), rng.integers(0, [3, 2**50]), rng.integers(0, 2, 9, np.int8)),
        *(rng.standard_normal(3, np.float32), rng.standard_gamma(2.0, dtype="f"), rng.permuted(table, axis=0)),
        *(rng.choice(table, 2, axis=1), rng.multivariate_hypergeometric([3, 4, 5], 6), rng.multinomial([3, 9], X / 15)),
    ]


def test_options_of_generators(backend):
    check(only_of_generators, random.default_rng(3), 10, backend=backend)


def from_each_bit_generator(seed):
    kinds = random.PCG64, random.PCG64DXSM, random.SFC64, random.Philox, random.MT19937
    rngs = [random.Generator(kind(seed)) for kind in kinds]
    # So many that the ziggurat's wedges and tail are met.
    return [(rng.integers(9, size=3), rng.normal(size=30_000), rng.exponential(size=9000), rng) for rng in rngs]


@pytest.mark.parametrize("backend", ["native", "dataflow"])
def test_bit_generators(backend):
    check(from_each_bit_generator, 7, backend=backend)


def seeding(small, large, sequence, rng):
    seeds = large, [small, large, 3], 2**100 + 7, sequence, random.SeedSequence(small, spawn_key=(1, small))
    children, rngs = sequence.spawn(3), rng.spawn(small)
    drawn = [random.default_rng(seed).random() for seed in seeds], [each.normal() for each in rngs], rngs[1].normal()
    return drawn, children[1], sequence.generate_state(3), random.PCG64(3).jumped(2), rng.bit_generator.seed_seq


def test_seeds_and_spawning():
    check(seeding, 7, 2**40 + 3, random.SeedSequence(2**70), random.default_rng(4))


def global_functions(n):
    drawn = [random.rand(), random.randn(n), random.randint(1, n, 3), random.randint(n), random.sample(2)]
    saved = random.get_state()
    first = random.randn()
    random.set_state(saved)
    again = random.randn()
    random.seed(n)
    own = random.RandomState([1, n])
    return drawn, first, again, random.normal(), own.randn(), own


def test_the_global_generator(backend):
    check(global_functions, 7, backend=backend)


def test_a_generator_without_a_seed_differs_each_time():
    compiled = lg.jit(lambda: [random.default_rng().random() for _ in range(3)])
    assert len({*compiled(), *compiled()}) == 6


class Trader:
    def __init__(self, rng):
        self.rng, self.wealth = rng, 1.0

    def pay(self, others):
        others[self.rng.integers(len(others))].wealth += 0.5 * self.wealth
        self.wealth *= 0.5


def market(traders, rng):
    for _ in range(20):
        rng.shuffle(traders)
        for trader in traders:
            trader.pay(traders)
    return max(trader.wealth for trader in traders)


def test_agents():
    rng = random.default_rng(0)
    check(lambda n, rng: market([Trader(rng) for _ in range(n)], rng), 30, rng)
    check(lambda n, rng: market([Trader(each) for each in rng.spawn(n)], rng), 30, rng)
    check(market, [Trader(rng) for _ in range(50)], rng, backend="reference")


def test_choices_among_objects_and_strings():
    def run(rng):
        first, second = rng.choice([Trader(None) for _ in range(5)], 2, replace=False)
        first.wealth += 1
        tosses = rng.choice(["heads", "tails"], 9, p=[0.3, 0.7])
        return first.wealth, second.wealth, tosses == "heads", tosses

    check(run, random.default_rng(0), backend="reference")


def test_lists_from_the_caller():
    def run(rngs, sequences, other):
        drawn = [rng.normal() for rng in rngs], [random.default_rng(each.spawn(1)[0]).random() for each in sequences]
        return drawn, other.random()

    rngs, sequences = random.default_rng(0).spawn(9), random.SeedSequence(1).spawn(9)
    for other in (random.default_rng(1), rngs[3]):
        check(run, rngs, sequences, other, backend="reference")
    assert lg.jit(lambda rngs: rngs[2], backend="reference")(rngs) is rngs[2]


@pytest.mark.parametrize(
    "call",
    [
        lambda rng, x: rng.normal(0, x),
        lambda rng, x: rng.poisson(x),
        lambda rng, x: rng.binomial(3, x),
        lambda rng, x: rng.integers(int(x)),
        lambda rng, x: rng.choice(2, p=[x, 1 - x]),
        lambda rng, x: rng.choice(2, p=[x * x, x * x]),
        lambda rng, x: rng.choice(2, int(3 * x * x), replace=False),
        lambda rng, x: rng.normal(np.full(3, x), size=2),
        lambda rng, x: random.default_rng(int(x)),
    ],
)
def test_bad_parameters_raise_and_earlier_draws_stay(call):
    def run(rng, x):
        rng.random()
        return call(rng, x)

    rngs = random.default_rng(0), random.default_rng(0)
    for function, rng in zip((run, lg.jit(run, backend="reference")), rngs, strict=True):
        with pytest.raises(ValueError):
            function(rng, -1.0)
    assert_same(*rngs)


def smooth_in_parameters(s, rng):
    total = rng.normal(s, s) + rng.gamma(s, s, 3).sum() + rng.gamma(s / 5) + rng.beta(s, 2.0) + rng.beta(s / 5, 0.5)
    total += rng.standard_t(s) + rng.wald(s, 2.0) + rng.noncentral_chisquare(s, s) + rng.vonmises(s, 2.0)
    return total + rng.dirichlet([s, 2.0])[0] + s * rng.poisson(s) + rng.choice([s, 2 * s], p=[s / 5, 1 - s / 5])


@LEGACY_AND_NOT
def test_draws_differentiate_as_their_arithmetic(make):
    ours, theirs = make(1), make(1)
    value, slope = lg.value_and_grad(smooth_in_parameters, backend="reference")(2.3, ours)
    above, below = (smooth_in_parameters(2.3 + step, make(1)) for step in (1e-6, -1e-6))
    assert slope == pytest.approx((above - below) / 2e-6, rel=1e-6)
    assert_same((float(value), ours), (float(smooth_in_parameters(2.3, theirs)), theirs))


def walk(rate, rng):
    x = np.ones(20)
    for _ in range(300):
        x += 0.1 * rng.standard_normal(20) - 0.01 * rate * np.sin(x)
    return np.mean(x**2)


def descend(rate, rngs):
    for rng in rngs:
        rate -= 0.1 * lg.grad(walk)(rate, rng)
    return rate


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lg.grad(f, memory_limit=4096),
        lambda f: lambda x: lg.jvp(f, (x,), (1.0,))[1],
        lambda f: lambda x: lg.vjp(f, x)[1](1.0)[0],
        lg.jacobian,
    ],
)
def test_a_transform_advances_a_generator_once(transform):
    ours, theirs = random.default_rng(2), random.default_rng(2)
    above, below = (walk(1 + step, random.default_rng(2)) for step in (1e-6, -1e-6))
    assert transform(lambda rate: walk(rate, ours))(1.0) == pytest.approx((above - below) / 2e-6, rel=1e-6)
    walk(1.0, theirs)
    assert_same(ours, theirs)


def test_a_gradient_that_is_compiled_again_draws_once():
    def run(x, rng):
        return np.where(x > 0, np.sqrt(x), x * rng.random())

    ours, theirs = random.default_rng(0), random.default_rng(0)
    assert lg.grad(run)(-1.0, ours) == theirs.random()
    assert_same(ours, theirs)
    assert lg.check_grad(run, -1.0, ours) < 1e-6


def test_a_gradient_within_compiled_code_advances_one_of_a_list():
    def run(rate, n):
        rngs = random.default_rng(0).spawn(n)
        return descend(rate, rngs), rngs[1].random()

    check(run, 1.0, 3)


@pytest.mark.parametrize(
    "generators",
    [
        lambda given, n: given,
        lambda given, n: random.default_rng(0).spawn(n),
        lambda given, n: (random.default_rng([1, k]) for k in range(n)),
        lambda given, n: [random.default_rng(each) for each in random.SeedSequence(1).spawn(n)],
    ],
)
def test_trips_with_a_generator_each_run_on_threads(generators):
    def run(rate, given, n):
        return np.mean([walk(rate, each) for each in generators(given, n)])

    machine, args = target.host(), (1.0, random.default_rng(0).spawn(40), 40)
    scheduled = plan.schedule(plan.plan_of(passes.scalarize(lg.trace(run, *args), machine), machine), machine)
    shared = [each for each in scheduled.body.walk() if isinstance(each, Chunks)]
    assert any("standard_normal" in getattr(each, "routine", "") for chunks in shared for each in chunks.body.walk())
    check(run, *args)


def test_refusals(tmp_path):
    rng = random.default_rng(0)
    with pytest.raises(lg.UnsupportedError, match="draws from a generator from outside"):
        lg.vmap(lambda x, rng: x + rng.random(), (0, None))(X, rng)
    with pytest.raises(lg.UnsupportedError, match="derivative of a draw from `vonmises`"):
        lg.grad(lambda kappa: rng.vonmises(0.0, kappa))(1.0)
    with pytest.raises(lg.UnsupportedError, match="a copy of this generator"):
        lg.jit(lambda: lg.external(walk)(1.0, rng))()
    with pytest.raises(lg.UnsupportedError, match=r"Generator\.bytes"):
        lg.jit(lambda: rng.bytes(3))()
    with pytest.raises(lg.UnsupportedError, match="random"):
        lg.tf.export(lambda x: x + rng.random(), (1.0,), tmp_path / "model.pb")
