"""Writes the cases beside this file with real TensorFlow, in the form of `../tf-graphs`: `python make.py [CASE ...]`.

Those are whole models. Each of these leans on one hard part of lifting: stored gradients, state, or lists.
"""

import importlib.util
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
spec = importlib.util.spec_from_file_location("models", HERE.parent / "tf-graphs" / "make.py")
models = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(models)

np, tf, v1, keras = models.np, models.tf, models.v1, models.keras
finish, given, noise, v1_graph, weights = models.finish, models.given, models.noise, models.v1_graph, models.weights
CASES = []


def case(make):
    CASES.append(make)
    return make


def in_both_generations(build):
    """Makes two cases of `build() -> (outputs, feeds, wrt)`: one with Switch and Merge, one with While and If."""
    for generation in (1, 2):

        def make(record, generation=generation):
            with v1_graph(control_flow_v2=generation == 2) as session:
                finish(record, session, "checkpoint" if (made := build()) and v1.global_variables() else "pb", *made)

        make.__name__, make.__doc__ = f"{build.__name__}_v{generation}", build.__doc__
        case(make)


def with_slopes(y, *sources):
    slopes = tf.gradients(tf.reduce_sum(tf.sin(y)), sources)
    return {"y": y} | {f"d{x.op.name}": tf.convert_to_tensor(slope) for x, slope in zip(sources, slopes)}


@in_both_generations
def cond_gradient():
    """The stored gradient of nested conds, whose backward branches read the forward ones' tensors."""
    x, w = given("x", [None]), given("w")
    total = tf.reduce_sum(x)
    inner = lambda: tf.cond(w > 1, lambda: tf.exp(x * w) * x, lambda: tf.cond(total > 0, lambda: x / w, lambda: -x))  # noqa: E731
    y = tf.cond(total > 0, inner, lambda: tf.tanh(x) * w * tf.sqrt(-total))
    feeds = [{"x": x, "w": w} for x, w in (([0.3, 0.4], 2), ([0.3, 0.4], 0.5), ([-1, 0.2, 0.1], 2))]
    return with_slopes(y, x, w), feeds, ["x", "w"]


@in_both_generations
def nested_loop_gradient():
    """The stored gradient of a loop in a cond in a loop."""
    x, n = given("x", [2]), given("n", dtype=tf.int32)

    def outer(i, y):
        inner = lambda: tf.while_loop(lambda j, t: j < i, lambda j, t: (j + 1, tf.sin(t) * x), (0, y))[1]  # noqa: E731
        return i + 1, y + tf.cond(y[0] > 0.5, inner, lambda: x * x)

    y = tf.while_loop(lambda i, y: i < n, outer, (0, x))[1]
    return with_slopes(y, x), [{"x": [0.4, -0.8], "n": n} for n in (5, 0)], ["x"]


@in_both_generations
def scan_gradient():
    """The stored gradients of scan, foldl and foldr, through gradient TensorArrays or TensorLists."""
    x, w = given("x", [None, 2]), given("w", [2])
    states = tf.scan(lambda h, row: tf.tanh(h * w + row), x, tf.zeros([2], tf.float64), reverse=True)
    y = tf.foldl(lambda h, row: 0.5 * h + row * row, states) + tf.foldr(lambda h, row: h * row + w, x)
    return with_slopes(y, x, w), [{"x": noise(n, 2), "w": noise(2)} for n in (4, 1, 6, 3)], ["x", "w"]


@in_both_generations
def nested_map_gradient():
    """The stored gradient of map_fn within map_fn, which puts TensorArrays on stacks or lists in lists."""
    x = given("x", [None, 3])
    y = tf.map_fn(lambda row: tf.map_fn(lambda item: item * tf.reduce_sum(row), row), x)
    return with_slopes(y, x), [{"x": noise(2, 3)}], []


@in_both_generations
def growing_gradient():
    """The stored gradient of a loop whose variable grows, so that its stacks hold arrays of many shapes."""
    x, n = given("x", [2]), given("n", dtype=tf.int32)
    step = lambda i, y: (i + 1, tf.concat([tf.sin(y), x], 0))  # noqa: E731
    y = tf.while_loop(lambda i, y: i < n, step, (0, x), (tf.TensorShape([]), tf.TensorShape([None])))[1]
    return with_slopes(y, x), [{"x": noise(2), "n": n} for n in (3, 0)], ["x"]


@in_both_generations
def ragged_arrays():
    """TensorArrays whose items differ in shape: written in a loop and joined, and split and read."""
    x, lengths = given("x", [None, 2]), given("lengths", [None], tf.int32)
    count = tf.size(lengths)
    parts = tf.TensorArray(tf.float64, count, infer_shape=False, element_shape=[None, 2]).split(x, lengths)

    def step(i, sums, prefixes):
        part = parts.read(i)
        return i + 1, sums.write(i, tf.reduce_sum(part * part, 0)), prefixes.write(count - 1 - i, tf.sin(x[:i]))

    arrays = [tf.TensorArray(tf.float64, count, infer_shape=False) for _ in range(2)]
    _, sums, prefixes = tf.while_loop(lambda i, *_: i < count, step, (0, *arrays))
    outputs = {"joined": prefixes.concat(), "sums": sums.stack()}
    return outputs, [{"x": noise(sum(each), 2), "lengths": each} for each in ([2, 0, 3], [1, 1], [4, 1, 1, 2])], []


@in_both_generations
def counted_state():
    """Variables that a loop and a branch within it assign to, scatter into and read."""
    x, n = given("x", [3]), given("n", dtype=tf.int32)
    is_resource = v1.control_flow_v2_enabled()
    total = v1.get_variable("total", initializer=np.zeros(3), use_resource=is_resource)
    table = v1.get_variable("table", initializer=np.ones((4, 3)), use_resource=is_resource)

    def step(i, y):
        with tf.control_dependencies([y]):
            added = v1.assign_add(total, x * y)
        odd = lambda: tf.reduce_sum(v1.scatter_add(table, [i % 4], [added]))  # noqa: E731
        return i + 1, tf.tanh(y + tf.cond(tf.equal(i % 2, 1), odd, lambda: tf.reduce_max(added)))

    with tf.control_dependencies([v1.assign(total, tf.zeros_like(x)), v1.assign(table, np.ones((4, 3)))]):
        y = tf.while_loop(lambda i, y: i < n, step, (0, tf.reduce_sum(x)), parallel_iterations=1)[1]
    with tf.control_dependencies([y]):
        outputs = {"y": y, "totals": total.read_value() * 1, "rows": table.read_value() * 1}
    return outputs, [{"x": noise(3), "n": n} for n in (7, 0, 2)], []


@in_both_generations
def switch_case():
    """tf.switch_case in a loop, with an index that goes out of range."""
    x, picks = given("x", [2]), given("picks", [None], tf.int32)

    def step(y, pick):
        return tf.switch_case(pick, [lambda: y * x, lambda: tf.sin(y), lambda: y[::-1]], default=lambda: y + 1)

    y = tf.foldl(step, picks, x)
    return with_slopes(y, x), [{"x": noise(2), "picks": [0, 2, 1, 7, 0, -1, 3]}], ["x"]


@in_both_generations
def beam_search():
    """Beam search: top-k and gathers on hypotheses that grow by a token each trip, until all have ended."""
    table, limit, width = given("table", [5, 5]), given("limit", dtype=tf.int32), 3

    def step(tokens, scores, done):
        ended = tf.one_hot(tf.zeros([width], tf.int32), 5, tf.constant(0, tf.float64), tf.constant(-1e9, tf.float64))
        log_p = tf.where(done[:, None], ended, tf.nn.log_softmax(tf.gather(table, tokens[:, -1])))
        scores, best = tf.math.top_k(tf.reshape(scores[:, None] + log_p, [-1]), width)
        tokens = tf.concat([tf.gather(tokens, best // 5), (best % 5)[:, None]], 1)
        return tokens, scores, tf.equal(best % 5, 0)

    start = tf.ones([width, 1], tf.int32), tf.constant([0, -1e4, -2e4], tf.float64), tf.zeros([width], tf.bool)
    shapes = tf.TensorShape([width, None]), tf.TensorShape([width]), tf.TensorShape([width])
    going = lambda tokens, scores, done: (tf.shape(tokens)[1] < limit) & ~tf.reduce_all(done)  # noqa: E731
    tokens, scores, _ = tf.while_loop(going, step, start, shapes)
    feeds = [{"table": noise(5, 5, seed=seed), "limit": limit} for seed, limit in ((0, 9), (1, 20), (2, 1))]
    return {"scores": scores, "tokens": tokens}, feeds, ["table"] * v1.control_flow_v2_enabled()


@case
def rnn_training(record):
    """Adam's steps on a dynamic_rnn over embeddings, with dropout that keeps everything. Each run changes the next."""
    with v1_graph() as session:
        ids, lengths = given("ids", [None, None], tf.int32), given("lengths", [None], tf.int32)
        keep = v1.placeholder_with_default(1.0, (), "keep")
        with v1.variable_scope("model", use_resource=False):
            x = v1.nn.dropout(tf.gather(v1.get_variable("embedding", [5, 2]), ids), rate=1 - keep)
            y, _ = v1.nn.dynamic_rnn(v1.nn.rnn_cell.BasicRNNCell(3), x, lengths, dtype=tf.float32)
        loss = tf.reduce_mean(tf.square(y - 0.5))
        slopes = v1.train.AdamOptimizer().compute_gradients(loss)
        with tf.control_dependencies([loss, *(tf.convert_to_tensor(slope) for slope, _ in slopes)]):
            step = v1.train.AdamOptimizer(0.1).apply_gradients(slopes)
        with tf.control_dependencies([step]):
            outputs = {"loss": tf.identity(loss)}
        feeds = [{"ids": [[1, 2, 3, 1], [4, 0, 0, 0]], "lengths": [3, 1]}] * 3
        finish(record, session, "checkpoint", outputs, feeds)


@case
def partitioned_average(record):
    """A partitioned variable, and a saver that fills a variable from a key with another name."""
    with v1_graph() as session:
        x = given("x", [None], tf.int32)
        parts = v1.get_variable("table", [7, 2], partitioner=v1.fixed_size_partitioner(3), use_resource=False)
        scale = v1.get_variable("scale", initializer=3.0, use_resource=True)
        tf.identity(v1.nn.embedding_lookup(parts, x) * scale, name="y")
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver({"table": parts, "average/scale": scale}, save_relative_paths=True)
        saver.save(session, "./model.ckpt")
        record.facts.update(model="model.ckpt.meta", checkpoint="model.ckpt")
        feed = {"x:0": np.int32([6, 0, 3, 3])}
        record.run(feed, session.run({"y:0": "y:0"}, feed))


@case
def lowered_case(record):
    """A frozen tf.function whose Case is lowered to _SwitchN, in a loop with a break."""

    @tf.function(input_signature=[tf.TensorSpec([2], tf.float64), tf.TensorSpec([None], tf.int32)])
    def walk(x, picks):
        for pick in picks:
            x = tf.switch_case(pick, [lambda: x * x, lambda: tf.cos(x), lambda: x + 1])
            if x[0] > 2:
                break
        return {"y": x}

    feeds = [{"x": noise(2), "picks": picks} for picks in ([1, 0, 2, 9, 0, 1], [], [-1])]
    models.finish_frozen_tf2(record, walk, True, feeds, "y", ["x"])


@case
def tape_in_function(record):
    """A SavedModel whose function runs a GradientTape over a loop with a branch, asserts, and counts its calls."""
    module = tf.Module()
    module.w, module.calls = tf.Variable(noise(2, 2)), tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float64)])
    def slopes(x):
        tf.debugging.assert_less(tf.size(x), 100, "too many")
        with tf.GradientTape() as tape:
            h = tf.zeros([2], tf.float64)
            for row in x:
                h = tf.tanh(tf.linalg.matvec(module.w, h) + row) if row[0] > 0 else h * row
            loss = tf.reduce_sum(h * h)
        return {"loss": loss, "dw": tape.gradient(loss, module.w), "calls": module.calls.assign_add(1)}

    models.finish_tf2(record, module, slopes, [{"x": noise(n, 2)} for n in (5, 2)])


if __name__ == "__main__":
    models.make(HERE, CASES, sys.argv[1:])
    (HERE / "OPS.txt").unlink()
