"""Python functions, exported and then run by TensorFlow, by ONNX Runtime and by our own loader, against CPython."""

import inspect
import math

import numpy as np
import pytest
from corpora import assert_gradient, assert_same, modules
from runtimes import onnx_session, tensorflow_session

import loopgrad as lg

WORKLOADS = {
    name: module
    for name, module in modules("workloads").items()
    if not any(isinstance(arg, (tuple, list)) for arg in module.inputs("small"))
}
TABLE = np.linspace(0.0, 1.0, 100)


class Exported:
    """A function's file, called with arrays by their names."""

    def __init__(self, runtime, folder):
        self.runtime, self.path = runtime, folder / ("model.onnx" if runtime == "onnx" else "model.meta")

    def write(self, f, *args, **options):
        if self.runtime == "onnx":
            pytest.importorskip("onnx")
        (lg.onnx if self.runtime == "onnx" else lg.tf).export(f, args, self.path, **options)
        return self

    def __call__(self, **inputs):
        if self.runtime == "onnx":
            return onnx_session(self.path).run(None, {name: np.asarray(x) for name, x in inputs.items()})
        model, feeds = lg.tf.load(self.path), {f"{name}:0": x for name, x in inputs.items()}
        if self.runtime == "reload":
            return list(model.signatures["serving_default"](**inputs).values())
        with tensorflow_session(self.path) as session:
            outputs = [op.outputs[0] for op in session.graph.get_operations() if op.name.startswith("output_")]
            return session.run(outputs, feeds)


@pytest.fixture(params=["onnx", "tensorflow", "reload"])
def exported(request, tmp_path):
    return Exported(request.param, tmp_path)


def by_name(f, args):
    return dict(zip(inspect.signature(f).parameters, args, strict=True))


def tensorflows_gradient(f, args, folder):
    tf = pytest.importorskip("tensorflow")
    lg.tf.export(f, args, folder / "model.meta")
    feeds = {f"{name}:0": x for name, x in by_name(f, args).items()}
    with tensorflow_session(folder / "model.meta") as session:
        [slope] = tf.gradients(*map(session.graph.get_tensor_by_name, ["output_0:0", next(iter(feeds))]))
        return session.run(slope, feeds)


def root(a, tol):
    if a < 0:
        raise ValueError("no real root")
    x = a
    while abs(x * x - a) > tol:
        x = 0.5 * (x + a / x)
    return x


@pytest.mark.parametrize("runtime", ["onnx", "tensorflow"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_gives_cpythons_value(runtime, name, tmp_path):
    run, args = WORKLOADS[name].run, WORKLOADS[name].inputs("small")
    [value] = Exported(runtime, tmp_path).write(run, *args)(**by_name(run, args))
    assert_same(np.asarray(value), np.asarray(run(*args)), 1e-7)


@pytest.mark.parametrize("name", ["sinkhorn", "soft_dtw", "kalman_missing"])
def test_tensorflow_differentiates_a_workload(name, tmp_path):
    run, args = WORKLOADS[name].run, WORKLOADS[name].inputs("small")
    assert_gradient(run, args, 0, tensorflows_gradient(run, args, tmp_path), 1e-6)


def overwritten_each_trip(x, n):
    last = np.zeros(0)
    for k in range(n):
        last = x[: k + 1] ** 2
    return last.sum()


def grown_to_a_known_length(x, n):
    terms = []
    for value in x:
        terms.append(value**n)
    return sum(terms)


def masked(x, n):
    return np.sum(np.where(x > 0, np.sqrt(x), 0.0)) + np.sum((x - x) ** (n - 3))


def written_twice(x, n):
    y = np.zeros(3)
    y[np.array([1, 1, 0])] = x
    return np.sum(y**n)


def lower_triangle_only(x, n):
    a = np.eye(3) * 9
    a[2, 0], a[0, 1] = x[0], x[1]
    return np.linalg.cholesky(a).sum()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "f", [overwritten_each_trip, grown_to_a_known_length, masked, written_twice, lower_triangle_only]
)
def test_tensorflows_gradient_is_the_programs(f, tmp_path):
    args = np.array([1.5, -2.0, 0.5]), 3
    assert_gradient(f, args, 0, tensorflows_gradient(f, args, tmp_path), 1e-6)


def test_one_file_takes_any_number_of_trips(exported):
    exported.write(root, 2.0, 1e-9)
    for a in (1.0, 2.0, 1e6):
        assert exported(a=a, tol=1e-9) == [pytest.approx(root(a, 1e-9), rel=1e-14)]


def test_an_error_comes_before_the_loop_that_would_never_end(exported):
    with pytest.raises(Exception, match=r"ValueError at test_exports\.py:\d+: no real root"):
        exported.write(root, 2.0, 1e-9)(a=-1.0, tol=1e-9)


def test_a_raise_in_a_branch_stops_only_the_runs_that_reach_it(exported):
    def guarded(x):
        for _ in range(3):
            if x > 10:
                x = math.sin(x)
                raise OverflowError
            x *= 2
        return x

    assert exported.write(guarded, 1.0)(x=1.0) == [8.0]
    with pytest.raises(Exception, match="OverflowError"):
        exported(x=6.0)


def test_a_gradient_can_be_exported(exported):
    assert exported.write(lg.grad(root), 2.0, 1e-12)(a=4.0, tol=1e-12) == [pytest.approx(0.25)]


def test_a_comparison_with_nan_stays_false(exported):
    assert exported.write(lambda x: not x < 1, 0.0)(x=math.nan) == [True]


def test_scalar_arithmetic_stays_as_written(exported):
    def fragile(x, big):
        return int(x / 49.0), x * 1e200 * 1e-300 * 1e-100, x + 1e20 - 1e20, big + x + -big

    assert exported.write(fragile, 1.0, 1.0)(x=49.0, big=1e20) == list(fragile(49.0, 1e20))


def test_results_and_tuples_are_flattened_in_order(exported):
    def spread(x, bounds):
        kept = [value for value in x if bounds[0] < value < bounds[1]]
        return {"same": x, "nothing": None, "rest": (kept, 7, TABLE[len(kept)])}

    x = np.array([1.0, 5.0, 2.0])
    results = exported.write(spread, x, (0.0, 9.0))(x=x, bounds_0=0.0, bounds_1=3.0)
    assert_same(list(map(np.asarray, results)), [x, x[::2], np.asarray(7), np.asarray(TABLE[2])])


def test_one_array_given_twice_makes_two_inputs_and_stays_as_it_is(exported):
    def shifted(x, y):
        x += 1
        return x * y

    x = np.ones(2)
    assert_same(exported.write(shifted, x, x)(x=x, y=3 * x), [np.full(2, 6.0)])
    assert x.tolist() == [1, 1]


def test_a_static_argument_is_no_input(exported):
    total = lg.jit(lambda x, axis: x.sum(axis), static_argnums=1)
    assert_same(exported.write(total, np.ones((2, 3)), 1)(x=np.ones((2, 3))), [np.full(2, 3.0)])


def test_free_axes_take_other_lengths(exported):
    def weighted(x, w):
        return np.cumsum(x * w[:, None], axis=0)

    exported.write(weighted, np.ones((4, 2)), np.ones(4), free_axes={"x": [0], "w": [-1]})
    x, w = np.arange(14.0).reshape(7, 2), np.arange(7.0)
    assert_same(exported(x=x, w=w), [weighted(x, w)])
    with pytest.raises(Exception, match="axis 0 of x must be at least 2"):
        exported(x=x[:1], w=w[:1])


@pytest.mark.parametrize("free_axes", [{"y": [0]}, {"x": [2]}, {"x": [1]}])
def test_an_axis_that_cannot_be_free_is_named(free_axes, tmp_path):
    with pytest.raises(ValueError, match=next(iter(free_axes))):
        lg.tf.export(lambda x: x, (np.ones((3, 1)),), tmp_path / "model.pb", free_axes=free_axes)


def chatty(x):
    print(x)
    return x


@pytest.mark.parametrize(
    ("f", "argument", "reason"),
    [
        (chatty, 1.0, "cannot express print"),
        (lambda x: None, 1.0, "gives no number"),
        (lambda x: x if x > 0 else None, 1.0, "the same on every path"),
        (lambda x: x[0], [1.0, 2.0], "holds a list"),
        (lambda output_0: output_0, 1.0, "Rename"),
    ],
)
def test_a_refusal_names_the_line_and_leaves_the_old_file(exported, f, argument, reason):
    exported.path.write_bytes(b"old")
    with pytest.raises(lg.UnsupportedError, match=rf"test_exports\.py:\d+.*{reason}"):
        exported.write(f, argument)
    assert [(path.name, path.read_bytes()) for path in exported.path.parent.iterdir()] == [(exported.path.name, b"old")]


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt", "model"])
def test_tensorflow_and_our_loader_read_every_form(name, tmp_path):
    lg.tf.export(root, (2.0, 1e-9), path := tmp_path / name)
    feeds = {"a:0": 9.0, "tol:0": 1e-9}
    assert lg.tf.load(path).run(["output_0:0"], feeds, backend="reference") == [pytest.approx(3)]
    tf = pytest.importorskip("tensorflow")
    if path.is_dir():
        loaded = tf.saved_model.load(path)
        results = loaded.signatures["serving_default"](a=tf.constant(9, tf.float64), tol=tf.constant(1e-9, tf.float64))
        assert results["output_0"].numpy() == pytest.approx(3)
        return
    from google.protobuf import text_format

    empty, data = tf.compat.v1.GraphDef(), path.read_bytes()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(text_format.Parse(data, empty) if name.endswith("txt") else empty.FromString(data), name="")
        assert session.run("output_0:0", feeds) == pytest.approx(3)


def test_tensorflow_sees_a_loops_options(tmp_path):
    def tuned(x):
        while x < 100:
            lg.loop_options(parallel_iterations=3, swap_memory=True, maximum_iterations=4, name="doubling")
            x *= 2
        return x

    lg.tf.export(tuned, (1.0,), tmp_path / "model.meta")
    with tensorflow_session(tmp_path / "model.meta") as session:
        [loop] = session.graph.get_collection("while_context")
        assert (loop.name, loop.parallel_iterations, loop.swap_memory) == ("doubling", 3, True)
        assert session.run([loop.maximum_iterations, "output_0:0"], {"x:0": 1.0}) == [4, 16]


def test_onnx_keeps_loops_and_branches(tmp_path):
    onnx = pytest.importorskip("onnx")
    lg.onnx.export(WORKLOADS["kalman_missing"].run, WORKLOADS["kalman_missing"].inputs("small"), tmp_path / "a.onnx")
    [loop] = [node for node in onnx.load(tmp_path / "a.onnx").graph.node if node.op_type == "Loop"]
    assert "If" in {node.op_type for node in loop.attribute[0].g.node}


def test_a_function_with_its_own_derivative_rules_is_exported_by_its_value(exported):
    doubled = lg.custom_vjp(lambda x: 2 * x)
    doubled.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (cotangent,))

    def settled(a):
        return doubled(lg.fixed_point(lambda x, a: 0.5 * (x + a / x), 1.0, a))

    assert exported.write(settled, 2.0)(a=9.0) == [pytest.approx(6)]
