"""The `match` statement. A pattern gives a flag, and binds its names only once the whole of it has matched."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loopgrad import ir
from loopgrad.cfg.names import names_in
from loopgrad.staging.interpreter.expressions import test
from loopgrad.staging.interpreter.stager import Stager, stages
from loopgrad.staging.objects import dicts, sequences
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import Box

MATCH_THEMSELVES = (bool, int, float, str, bytes, list, tuple, dict)


@stages(ast.Match)
def _match(stager: Stager, node: ast.Match) -> None:
    subject = stager.eval(node.subject)
    live = stager.live(lambda: stager.frame.code.analysis.live_out(node))

    def try_from(position: int) -> None:
        if position < len(node.cases):
            case = node.cases[position]
            stager.branch(
                _selects(stager, case, subject), lambda: stager.block(case.body), lambda: try_from(position + 1), live
            )

    try_from(0)


def _selects(stager: Stager, case: ast.match_case, subject: Any) -> Flag:
    stager.mark(case.pattern)
    matcher = _Matcher(stager, names_in(case.pattern).binds)

    def bind_and_guard() -> Flag:
        for name, box in matcher.captures.items():
            stager.bind(name, box.value)
        return test(stager, case.guard) if case.guard else True

    return matcher.all_of([lambda: matcher.matches(case.pattern, subject), bind_and_guard])


class _Matcher:
    def __init__(self, stager: Stager, names: set[str]) -> None:
        self.stager = stager
        self.captures = {name: Box(None) for name in sorted(names)}

    def all_of(self, tests: Sequence[Callable[[], Flag]]) -> Flag:
        if not tests:
            return True
        rest = self.stager.branch(tests[0](), lambda: ir.as_value(self.all_of(tests[1:])), lambda: ir.constant(False))
        return dims.flag(rest)

    def _each(self, patterns: Sequence[ast.pattern], items: Sequence[Any]) -> Flag:
        return self.all_of(
            [lambda p=p, item=item: self.matches(p, item) for p, item in zip(patterns, items, strict=True)]
        )

    def _capture(self, name: str | None, value: Any) -> bool:
        if name:
            self.stager.paths.write(self.captures[name], value)
        return True

    def matches(self, pattern: ast.pattern, subject: Any) -> Flag:
        stager = self.stager
        match pattern:
            case ast.MatchValue(value=value):
                return stager.truth(operations.binary(stager, operator.eq, subject, stager.eval(value)))
            case ast.MatchSingleton(value=value):
                return operations.identical(stager, subject, value)
            case ast.MatchAs(pattern=inner, name=name):
                return self.all_of(
                    [lambda: inner is None or self.matches(inner, subject), lambda: self._capture(name, subject)]
                )
            case ast.MatchStar(name=name):
                return self._capture(name, subject)
            case ast.MatchOr(patterns=choices):
                misses = [lambda each=each: dims.negated(self.matches(each, subject)) for each in choices]
                return dims.negated(self.all_of(misses))
        kinds: Any = {
            ast.MatchSequence: self._sequence,
            ast.MatchMapping: self._mapping,
            ast.MatchClass: self._instance,
        }
        return dims.flag(stager.split(subject, lambda each: ir.as_value(kinds[type(pattern)](pattern, each))))

    def _sequence(self, pattern: ast.MatchSequence, subject: Any) -> Flag:
        kind, stager, count = kind_of(subject), self.stager, len(pattern.patterns)
        if kind.instance_of(subject, (str, bytes, bytearray)) or not kind.instance_of(subject, Sequence):
            return False
        subject = subject if kind.has_positions(subject) else sequences.as_list(stager, subject)
        length = sequences.indexed(stager, subject).length()
        star = next((k for k, each in enumerate(pattern.patterns) if isinstance(each, ast.MatchStar)), None)

        def items_match() -> Flag:
            if star is None:
                return self._each(pattern.patterns, sequences.unpack(stager, subject, count))
            return self._each(pattern.patterns, sequences.unpack_starred(stager, subject, star, count - star - 1))

        return self.all_of(
            [lambda: dims.equal(length, count) if star is None else dims.flag(length >= count - 1), items_match]
        )

    def _mapping(self, pattern: ast.MatchMapping, subject: Any) -> Flag:
        if not kind_of(subject).instance_of(subject, Mapping):
            return False
        entries, keys = dicts.entries_of(self.stager, subject), [self.stager.eval(each) for each in pattern.keys]
        if not all(key in entries for key in keys):
            return False
        self._capture(pattern.rest, Dict({key: value for key, value in entries.items() if key not in keys}))
        return self._each(pattern.patterns, [entries[key] for key in keys])

    def _instance(self, pattern: ast.MatchClass, subject: Any) -> Flag:
        stager, kind = self.stager, self.stager.eval(pattern.cls)

        def parts_match() -> Flag:
            if kind in MATCH_THEMSELVES and pattern.patterns:
                return self._each(pattern.patterns, [subject])
            names = [*stager.call(getattr, kind, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]
            patterns = [*pattern.patterns, *pattern.kwd_patterns]
            if len(names) < len(patterns):
                stager.throw(TypeError, (f"{kind.__name__}() is given too many positional sub-patterns",))
            present = [lambda name=name: stager.truth(stager.call(hasattr, subject, name)) for name in names]
            return self.all_of(
                [*present, lambda: self._each(patterns, [operations.attribute(stager, subject, n) for n in names])]
            )

        return self.all_of([lambda: stager.truth(stager.call(isinstance, subject, kind)), parts_match])
