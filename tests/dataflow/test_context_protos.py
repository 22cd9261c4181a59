"""Contexts against the messages that TensorFlow stored for its own."""

import pytest
from corpora import CORPUS

from loopgrad import dataflow, protos

KINDS = {
    "cond_context": (dataflow.CondContext, dataflow.CondContextDef),
    "while_context": (dataflow.WhileContext, dataflow.WhileContextDef),
}
NESTED = CORPUS / "tf-graphs/while_nested/model.meta"
UNKNOWN_FIELD = b"\xf8\x07\x2a"


def stored(path, scope=""):
    """The file's nodes, without their edges, and its contexts' messages."""
    meta = protos.MetaGraphDef.FromString(path.read_bytes())
    graph = dataflow.Graph()
    for node in meta.graph_def.node:
        graph.insert(dataflow.Node(graph, scope + node.name, node.op))
    return graph, [
        (kind, message.FromString(data))
        for collection, (kind, message) in KINDS.items()
        for data in meta.collection_def[collection].bytes_list.value
    ]


@pytest.mark.parametrize("scope", [None, "outer/copy"])
def test_every_stored_context_comes_back_as_it_was(scope):
    count = 0
    for path in sorted(CORPUS.glob("tf-graphs/*/*.meta")):
        graph, messages = stored(path, f"{scope}/" if scope else "")
        for kind, message in messages:
            assert kind.from_proto(message, graph, scope).to_proto(scope) == message
            count += 1
    assert count > 20


def test_an_import_scope_renames_each_frame_and_an_unrelated_export_scope_gives_nothing():
    graph, [(kind, message)] = stored(NESTED, "copy/")
    outer = kind.from_proto(message, graph, "copy")
    [inner] = outer.nested_contexts
    assert inner.outer_context is outer
    for loop in (outer, inner):
        assert loop.name.startswith("copy/")
        assert {enter.node.attrs["frame_name"] for enter in loop.loop_enters} == {loop.name}
    assert outer.to_proto("cop") is None


def test_fields_that_we_do_not_know_are_kept():
    graph, [(kind, message)] = stored(NESTED)
    for part in (message, message.values_def, message.nested_contexts[0].while_ctxt):
        part.MergeFromString(UNKNOWN_FIELD)
    ours = kind.from_proto(message, graph).to_proto()
    assert ours.SerializeToString(deterministic=True) == message.SerializeToString(deterministic=True)


def test_a_context_over_the_wrong_graph_names_the_missing_node():
    _, [(kind, message)] = stored(NESTED)
    with pytest.raises(dataflow.DataflowError, match=r"no node named '.*LoopCond'"):
        kind.from_proto(message, dataflow.Graph())
