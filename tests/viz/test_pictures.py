import re
from xml.etree import ElementTree

import pytest

from loopgrad import cfg, dataflow, ir, ops, viz

pytest.importorskip("pygraphviz")

AWKWARD = ['"]; a -> b; //', "<script>&amp;</script>", "\\N \\l \\", "{a|b}", "naïve 数"]


def texts(picture):
    """The lines that the SVG shows."""
    root = ElementTree.fromstring(picture.svg())
    return [element.text.replace("\xa0", " ").strip() for element in root.findall(".//{*}text")]


def count_boxes(picture):
    return len(re.findall(r"^n\d+ \[", picture.dot, re.MULTILINE))


def root(a):
    x = a
    while abs(x * x - a) > 1e-12 and "<&>":
        if x < 0:
            raise ValueError
        x = 0.5 * (x + a / x)
    return x


def halving():
    def record(a):
        def body(_, carry):
            (x,) = ir.cond(ops.gt(carry[0], 0), lambda: [carry[0] * 0.5], lambda: [-carry[0]])
            return x > 1, [x]

        return ir.loop(body, [a]).final

    return ir.trace_graph(record, [ir.Type(ir.FLOAT)], "halving")


def test_a_function_is_drawn_with_its_source_lines():
    first = root.__code__.co_firstlineno
    shown = texts(viz.picture(root))
    assert f"{first}: def root(a)" in shown
    assert f"{first + 2}: while abs(x * x - a) > 1e-12 and '<&>'" in shown
    assert f"{first + 6}: return x" in shown
    assert shown.count("yes") == shown.count("no") == 2


def test_the_ir_is_drawn_with_a_frame_for_each_region():
    shown = texts(viz.picture(halving()))
    assert {"graph halving", "loop", "then", "else"} <= set(shown)
    assert any(re.fullmatch(r"%\d+: f64 = mul %\d+, 0.5", line) for line in shown)


def test_contexts_are_nested_boxes():
    import pygraphviz

    drawn = pygraphviz.AGraph(string=viz.picture(dataflow.lower(halving())).dot)
    (loop,) = drawn.subgraphs()
    assert loop.graph_attr["label"].startswith("loop")
    assert sorted(branch.graph_attr["label"][:4] for branch in loop.subgraphs()) == ["else", "then"]


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_text(name):
    graph = dataflow.Graph(name)
    graph.placeholder(name)
    picture = viz.picture(graph)
    assert "".join(texts(picture)).count(name) == 2
    assert count_boxes(picture) == 1


def test_characters_that_xml_forbids_are_spelled_out():
    graph = dataflow.Graph("a\x00b\x1b\ud800")
    assert texts(viz.picture(graph)) == ["a\\x00b\\x1b\\ud800"]


@pytest.mark.parametrize("scope", ["", "layer{}/"])
def test_a_large_graph_is_collapsed_and_every_op_is_counted(scope):
    graph = dataflow.Graph()
    tensor = graph.placeholder("x")
    for number in range(4999):
        tensor = graph.identity(tensor, scope.format(number // 500) + f"op{number}")
    picture = viz.picture(graph)
    hidden = [int(size) for size in re.findall(r"\\l(\d+) ops\\l", picture.dot)]
    assert count_boxes(picture) <= 150
    assert sum(hidden) + count_boxes(picture) - len(hidden) == 5000


def test_no_label_has_an_empty_line():
    def spaced(x):
        y = (
            x

            + 1
        )  # fmt: skip
        return y

    for subject in (spaced, halving(), dataflow.lower(halving())):
        assert not re.search(r'("|\\l)\\l', viz.picture(subject).dot)


def test_the_suffix_chooses_the_format(tmp_path):
    picture = viz.picture(cfg.build(root))
    picture.save(tmp_path / "root.dot")
    picture.save(tmp_path / "root.svg")
    assert (tmp_path / "root.dot").read_text().startswith("digraph")
    assert ElementTree.parse(tmp_path / "root.svg").getroot().tag.endswith("svg")
    with pytest.raises(ValueError, match=r"\.svg or \.dot"):
        picture.save(tmp_path / "root.txt")


def test_graphs_draw_themselves_in_a_notebook():
    formatter = pytest.importorskip("IPython.core.formatters").SVGFormatter()
    for graph in (cfg.build(root), halving(), dataflow.lower(halving())):
        assert "<svg" in formatter(graph)
