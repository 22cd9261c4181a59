import ast
import random
import textwrap

import pytest
from random_functions import random_function

from loopgrad import cfg


def edges(graph):
    return {(node.ast_node, to.ast_node) for node in graph.index.values() for to in node.next}


def by_statement(table):
    return {statement: {node.ast_node for node in nodes} for statement, nodes in table.items()}


def successors(text):
    graph = cfg.build(ast.parse(textwrap.dedent(text)))
    return {repr(node): sorted(map(repr, node.next)) for node in graph.index.values()}


def test_the_edges_are_autographs():
    autograph = pytest.importorskip("malt.pyct.cfg")
    for seed in range(400):
        function = ast.parse(random_function(random.Random(seed), like_autograph=True)).body[0]
        ours, theirs = cfg.build(function), autograph.build(function)[function]
        assert edges(ours) == edges(theirs), ast.unparse(function)
        assert list(ours.index) == list(theirs.index)
        if "finally" not in ast.unparse(function):  # There AutoGraph counts some `break`s as ends of the function.
            assert {node.ast_node for node in ours.exit} == {node.ast_node for node in theirs.exit}
        assert by_statement(ours.stmt_prev) == by_statement(theirs.stmt_prev)
        assert by_statement(ours.stmt_next) == by_statement(theirs.stmt_next)


def test_driven_by_hand_the_builder_has_autographs_state_after_every_call():
    autograph = pytest.importorskip("malt.pyct.cfg")
    calls = [
        ("enter_section", "f"),
        ("add_ordinary_node", "start"),
        ("begin_statement", "loop"),
        ("enter_section", "loop"),
        ("enter_loop_section", "loop", "test"),
        ("enter_cond_section", "if"),
        ("add_ordinary_node", "condition"),
        ("new_cond_branch", "if"),
        ("add_exit_node", "break", "loop", ["try"]),
        ("new_cond_branch", "if"),
        ("add_continue_node", "continue", "loop", ["try"]),
        ("exit_cond_section", "if"),
        ("enter_finally_section", "try"),
        ("add_ordinary_node", "cleanup"),
        ("exit_finally_section", "try"),
        ("exit_loop_section", "loop"),
        ("exit_section", "loop"),
        ("end_statement", "loop"),
        ("add_exit_node", "return", "f", []),
        ("exit_section", "f"),
        ("build",),
    ]
    state = [
        "leaves",
        "node_index",
        "owners",
        "errors",
        "exits",
        "continues",
        "forward_edges",
        "active_stmts",
        "parent",
        "section_entry",
        "cond_entry",
        "cond_leaves",
        "finally_sections",
        "finally_section_subgraphs",
        "finally_section_has_direct_flow",
        "pending_finally_sections",
    ]

    def plain(item):
        if isinstance(item, dict):
            return {plain(key): plain(value) for key, value in item.items()}
        if isinstance(item, set | frozenset):
            return frozenset(map(plain, item))
        return tuple(map(plain, item)) if isinstance(item, list | tuple) else getattr(item, "ast_node", item)

    ours, theirs = cfg.GraphBuilder("f"), autograph.GraphBuilder("f")
    for method, *arguments in calls:
        for builder in (ours, theirs):
            getattr(builder, method)(*arguments)
        for name in state:
            assert plain(getattr(ours, name)) == plain(getattr(theirs, name)), (method, name)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.add_ordinary_node("a"), "in the graph already"),
        (lambda b: b.add_exit_node("break", "loop", []), "call enter_section first"),
        (lambda b: b.new_cond_branch("if"), "call enter_cond_section first"),
        (lambda b: (b.enter_finally_section("try"), b.exit_finally_section("try")), "has no node"),
        (lambda b: (b.add_error_node("raise", ["try"]), b.build()), "not a finished finally section"),
    ],
)
def test_misusing_the_builder_names_the_cause(misuse, message):
    builder = cfg.GraphBuilder(None)
    builder.add_ordinary_node("a")
    with pytest.raises(ValueError, match=message):
        misuse(builder)


def test_a_case_that_fails_its_pattern_or_its_guard_tries_the_next():
    assert successors("""
        def f(x):
            match x + 0:
                case [a] if a > 0:
                    first()
                case _:
                    second()
            return
        """) == {
        "x": ["x + 0"],
        "x + 0": ["[a]"],
        "[a]": ["_", "a > 0"],
        "a > 0": ["_", "first()"],
        "first()": ["return"],
        "_": ["second()"],
        "second()": ["return"],
        "return": [],
    }


def test_a_jump_out_of_a_handler_passes_through_the_finally():
    following = successors("""
        def f():
            try:
                body()
            except E as e:
                return 1
            else:
                otherwise()
            finally:
                cleanup()
        """)
    assert following["return 1"] == following["otherwise()"] == ["cleanup()"]


def test_one_starred_handler_can_follow_another():
    following = successors("""
        async def f():
            try:
                await body()
            except* A:
                first()
            except* B:
                second()
            after()
        """)
    assert following["first()"] == ["after()", "second()"]


def test_a_step_that_fails_goes_to_the_nearest_handlers():
    def f(x):
        try:
            y = 1 / x
        except ZeroDivisionError:
            y = 0
        finally:
            print(x)
        return y

    failing = {repr(node): list(map(repr, node.on_error)) for node in cfg.build(f).index.values() if node.on_error}
    assert failing == {"y = 1 / x": ["y = 0"], "y = 0": ["print(x)"]}


def test_a_raise_leads_to_the_handlers_and_not_to_the_next_statement():
    following = successors("""
        def f():
            try:
                raise A
            except A:
                caught()
            after()
        """)
    assert following["raise A"] == ["caught()"]
