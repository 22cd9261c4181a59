import ast
import contextlib
import dis
import random
import sys
import textwrap

from random_functions import random_function

from loopgrad import cfg

FIRST_STEPS = ("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "DELETE")


class Failure(Exception):
    pass


def run(function, rng, observe):
    """Run under CPython, calling `observe(statement, locals)` before each statement. Gives all that happened."""
    log, later = [], []

    def step(*values):
        log.append([value for value in values if not isinstance(value, Exception)])
        for closure in later:
            with contextlib.suppress(NameError):
                log.append(isinstance(value := closure(), Exception) or value)
        if rng.random() < 0.15:
            raise Failure
        return len(log)

    statements = {node.lineno: node for node in ast.walk(function) if isinstance(node, ast.stmt)}
    scope = {"step": step, "later": later, "Failure": Failure, "manager": lambda: contextlib.nullcontext(0)}
    scope |= {"choose": lambda: rng.random() < 0.5, "items": lambda: [7] * rng.randrange(3)}
    exec(compile(ast.Module([function], []), "<random>", "exec"), scope)

    def trace(frame, event, _):
        if frame.f_code.co_name != "f":
            return None
        statement = statements.get(frame.f_lineno)
        # CPython also reports a line when it comes back to a compound statement, and when it tidies up after an error.
        simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return | ast.Raise | ast.Delete)
        if event == "line" and simple and dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(FIRST_STEPS):
            observe(statement, frame.f_locals)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        result = scope["f"](-1, -2)
        log.append(isinstance(result, Exception) or result)
    except Exception as error:
        log.append(type(error))
    finally:
        sys.settrace(previous)
    return log


def test_cpython_never_reads_a_dead_name_nor_finds_a_bound_one_unbound():
    spoiled = 0
    for seed in range(300):
        function = ast.parse(random_function(random.Random(seed))).body[0]
        facts = cfg.analyze(function)

        def check_bound(statement, variables, facts=facts, function=function):
            assert facts.locals - set(variables) <= facts.maybe_unbound(statement), ast.unparse(function)

        def spoil_dead(statement, variables, facts=facts):
            nonlocal spoiled
            for name in set(variables) - facts.live_in(statement):
                variables[name] = "dead"
                spoiled += 1

        for path in range(5):
            expected = run(function, random.Random(path), check_bound)
            assert AssertionError not in expected, ast.unparse(function)
            assert run(function, random.Random(path), spoil_dead) == expected, ast.unparse(function)
    assert spoiled > 1000


def analyzed(text):
    function = ast.parse(textwrap.dedent(text)).body[0]
    return cfg.analyze(function), function.body


def test_a_loop_carries_only_what_is_live_and_assigned():
    facts, (_, loop, _) = analyzed("""
        def f(xs, scale, unused):
            total = 0
            for x in xs:
                t = x * scale
                total += sum(t * k for k in range(3))
            return total
        """)
    assert facts.live_in(loop) == {"xs", "scale", "total"}
    assert facts.live_at_head(loop) == {"scale", "total"}
    assert facts.assigned(loop) == {"x", "t", "total"}
    assert facts.live_out(loop) == {"total"}


def test_a_target_read_after_its_loop_is_live_at_the_head_and_may_be_unbound():
    facts, (loop, end) = analyzed("""
        def f(n):
            for i in range(n):
                pass
            return i
        """)
    assert facts.live_at_head(loop) == facts.maybe_unbound(end) == {"i"}


def test_a_handler_keeps_a_value_alive_that_the_body_overwrites():
    facts, (attempt,) = analyzed("""
        def f(x, y):
            try:
                y = 1 / x
                y = 2 / x
            except ZeroDivisionError:
                return y
        """)
    assert facts.live_out(attempt.body[0]) == {"x", "y"}
    assert facts.live_on_error(attempt.body[0]) == {"y"}


def test_a_loop_assigns_what_the_closures_it_may_call_do():
    facts, (_, _, loop) = analyzed("""
        def f(n):
            count = 0
            def bump():
                nonlocal count
                count += 1
                n = 0
            while n > 0:
                bump()
        """)
    assert facts.assigned(loop) == {"count"}
    assert "count" in facts.live_at_head(loop)


def test_definitions_reach_round_a_loop_but_not_past_an_assignment():
    facts, (_, second, loop) = analyzed("""
        def f(x):
            x = 1
            x = 2
            while x:
                x = x - 1
        """)
    assert facts.definitions(loop.body[0], "x") == [second, loop.body[0]]
