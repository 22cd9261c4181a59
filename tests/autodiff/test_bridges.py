"""Compiled functions under PyTorch's and JAX's own derivative checks, and the examples at a small size."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import loopgrad as lg

EXAMPLES = Path(__file__).parent.parent.parent / "examples"


def settle(x, settings):
    y, trips = np.zeros_like(x), 0
    while np.abs(np.cos(y) * x - y).max() > 1e-6 * settings["care"]:
        y = np.cos(y) * x
        trips += 1
    return {"y": y * settings["gain"], "trips": trips}


def test_torch_differentiates_twice():
    torch = pytest.importorskip("torch")
    bridged = lg.to_torch(settle)
    x, gain = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([0.3, 0.8], 1.5))

    def layer(x, gain):
        return bridged(x, {"gain": gain, "care": 1})["y"]

    expected = settle(x.detach().numpy(), {"gain": 1.5, "care": 1})
    np.testing.assert_allclose(layer(x, gain).detach(), expected["y"])
    assert bridged(x, {"gain": gain, "care": 1})["trips"] == expected["trips"]
    assert torch.autograd.gradcheck(layer, (x, gain))
    assert torch.autograd.gradgradcheck(layer, (x, gain))


def test_torch_gets_its_own_convention_for_complex_numbers():
    torch = pytest.importorskip("torch")
    z = torch.tensor([0.3 + 1j, 0.8 - 0.2j], dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(lg.to_torch(lambda z: z * z * np.abs(z)), (z,))


@pytest.mark.parametrize("x64", [True, False])
def test_jax_jits_maps_and_differentiates(x64):
    jax = pytest.importorskip("jax")
    bridged, points = lg.to_jax(settle), np.linspace(0.1, 0.8, 24).reshape(2, 12)

    def loss(x, call):
        return (call(x, {"gain": 1.5, "care": 1})["y"] ** 2).sum()

    with jax.enable_x64(x64):
        slopes = jax.jit(jax.vmap(jax.grad(lambda x: loss(x, bridged))))(points)
        curvature = jax.jacrev(jax.grad(lambda x: loss(x, bridged)))(points[0])
    np.testing.assert_allclose(slopes, lg.vmap(lg.grad(lambda x: loss(x, settle)))(points), rtol=1e-4)
    np.testing.assert_allclose(curvature, lg.hessian(lambda x: loss(x, settle))(points[0]), atol=1e-3)


TABLE = np.linspace(0.0, 1.0, 2000)


def looked_up(x, at):
    return {"z": TABLE[at] * x, "a": (x.sum() > 0, None)}


def test_xla_calls_the_native_code_itself():
    jax = pytest.importorskip("jax")
    jitted, x = jax.jit(lg.to_jax(looked_up)), np.ones((2, 3), np.float32)
    assert "callback" not in jitted.lower(x, 7).as_text()
    with pytest.raises(Exception, match=r"IndexError: index 2000 is out of bounds"):
        jax.block_until_ready(jitted(x, 2000))
    with ThreadPoolExecutor(3) as pool:
        for at, result in enumerate(pool.map(lambda at: jitted(x, at), range(200))):
            np.testing.assert_allclose(result["z"], TABLE[at] * x, rtol=1e-6)
            assert result["a"] == (True, None)


def test_jax_may_pass_a_number_that_decides_what_is_compiled():
    jax = pytest.importorskip("jax")
    jitted = jax.jit(lg.to_jax(lambda x, rank: np.zeros((2,) * rank).size * x))
    assert [float(jitted(1.0, rank)) for rank in (0, 3)] == [1.0, 8.0]


def test_jax_is_refused_a_shape_that_depends_on_the_data():
    jax = pytest.importorskip("jax")
    assert lg.to_jax(lambda x: x[x > 0])(np.ones(3)).shape == (3,)
    with pytest.raises(lg.UnsupportedError, match="depends on the data"):
        jax.jit(lg.to_jax(lambda x: x[x > 0]))(np.ones(3))


@pytest.fixture
def example(tmp_path):
    pytest.importorskip("matplotlib").use("Agg")

    def run(name, **sizes):
        namespace, plot = runpy.run_path(str(EXAMPLES / f"{name}.py")), tmp_path / "plot.png"
        result = namespace["main"](plot=plot, **sizes)
        assert plot.read_bytes().startswith(b"\x89PNG")
        return result, namespace

    return run


def test_the_epidemic_is_calibrated(example):
    fitted, namespace = example("calibrate_epidemic", days=80)
    np.testing.assert_allclose(fitted, namespace["TRUTH"], rtol=0.2)


def test_the_network_learns_through_the_solver(example):
    pytest.importorskip("torch")
    losses, _ = example("solver_layer", rods=8, epochs=60)
    assert losses[-1] < losses[0] / 20


def test_the_greeks_agree_with_the_closed_form(example):
    curves, _ = example("barrier_greeks", paths=20_000, steps=10)
    for simulated, exact in curves.values():
        np.testing.assert_allclose(simulated, exact, atol=0.06 * np.abs(exact).max())
