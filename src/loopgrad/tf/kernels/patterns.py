"""RE2's regular expressions, which TensorFlow uses, written again for Python's `re`."""

from __future__ import annotations

import functools
import itertools
import re
import sys
import unicodedata
from collections.abc import Iterable

from loopgrad.tf.kernels.registry import KernelError, UnsupportedKernel

Ranges = list[tuple[int, int]]

# RE2's named classes hold only ASCII. Each pair of characters is the ends of a range.
_NAMED = {
    **{"alnum": "09AZaz", "alpha": "AZaz", "ascii": "\0\x7f", "blank": "\t\t  ", "cntrl": "\0\x1f\x7f\x7f"},
    **{"digit": "09", "graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\r  "},
    **{"upper": "AZ", "word": "09AZ__az", "xdigit": "09AFaf", "d": "09", "s": "\t\n\f\r  ", "w": "09AZ__az"},
}
_ANCHORS = {r"\A": r"\A", r"\z": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:(?!\b))"}
_CONTROLS = dict(zip("aftnrv", "\a\f\t\n\r\v", strict=True))
_ESCAPE = r"\\(?:[pP](?:\{[^}]*\}|.)|x\{[^}]*\}|x..|[0-7]{1,3}|.)"
_MEMBER = re.compile(rf"\[:\^?[a-z]+:\]|{_ESCAPE}|.", re.DOTALL)
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|{_ESCAPE}|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*\]"
    r"|\(\?P?<\w+>|\(\?[a-zA-Z-]*[:)]|(?:[*+?]|\{\d+(?:,\d*)?\})\??|.",
    re.DOTALL,
)


def matches(pattern: bytes, text: bytes) -> bool:
    return compiled(pattern).fullmatch(_decoded(text)) is not None


def replaced(everywhere: bool, text: bytes, pattern: bytes, rewrite: bytes) -> bytes:
    """Unlike `re.sub`, it takes no empty match that touches the match before it."""
    expression, subject, template = compiled(pattern), _decoded(text), re.split(r"\\([\d\\])", _decoded(rewrite))
    if any(group != "\\" and int(group) > expression.groups for group in template[1::2]):
        return text
    pieces: list[str] = []
    done = position = 0
    while position <= len(subject) and (found := expression.search(subject, position)):
        position = found.end() + (found.end() == found.start())
        if pieces and found.start() == found.end() == done:
            continue
        pieces.append(subject[done : found.start()])
        pieces += [found[int(part)] or "" if k % 2 and part != "\\" else part for k, part in enumerate(template)]
        done = found.end()
        if not everywhere:
            break
    return "".join([*pieces, subject[done:]]).encode(errors="surrogateescape")


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


@functools.lru_cache(256)
def compiled(pattern: bytes) -> re.Pattern[str]:
    try:
        return re.compile(_translated(_decoded(pattern)))
    except (re.error, LookupError, ValueError) as error:
        raise KernelError(f"{pattern!r} is not a regular expression: {error}") from None


def _translated(pattern: str) -> str:
    """Flags may change anywhere, so each piece is given its own."""
    pieces, scopes = [], [frozenset[str]()]
    for token in _TOKEN.findall(pattern):
        flags = scopes[-1]
        if token.startswith("(?") and token[-1] in ":)":
            on, _, off = token[2:-1].partition("-")
            scopes[-1:] = [flags] * (token[-1] == ":") + [flags.union(on).difference(off)]
            pieces += ["(?:"] * (token[-1] == ":")
        elif token[0] in "()":
            scopes = [*scopes, flags] if token[0] == "(" else scopes[:-1]
            pieces.append(token[0])
        elif token[0] in "*+?" or (token[0] == "{" and token[1:]):
            is_lazy = token[1:].endswith("?")
            pieces.append(token[: len(token) - is_lazy] + "?" * (is_lazy != ("U" in flags)))
        elif token in ("|", "^", "$", *_ANCHORS):
            ends = {"^": "(?m:^)", "$": "(?m:$)"} if "m" in flags else {"^": r"\A", "$": r"\Z"}
            pieces.append((ends | _ANCHORS).get(token, token))
        else:
            pieces += [f"(?i:{atom})" if "i" in flags else atom for atom in _atoms(token, "s" in flags)]
    return "".join(pieces)


def _atoms(token: str, dot_is_all: bool) -> list[str]:
    """Nothing matches a byte that is not UTF-8."""
    if token.startswith(r"\Q"):
        return list(map(re.escape, token[2:].removesuffix(r"\E")))
    if token == ".":
        return [_class([] if dot_is_all else [(10, 10)], negated=True)]
    if token == "[":
        raise ValueError("a [ is not closed")
    if token[0] != "[":
        return [_class(_member(token))]
    negated = token.startswith("[^")
    members, ranges = _MEMBER.findall(token[1 + negated : -1]), []
    while members:
        if members[1:2] == ["-"] and members[2:] and not re.match(r"\\[dDsSwWpP]|\[:", members[0]):
            ranges.append((_member(members[0])[0][0], _member(members[2])[0][0]))
            del members[:3]
        else:
            ranges += _member(members.pop(0))
    return [_class(ranges, negated)]


def _class(ranges: Ranges, negated: bool = False) -> str:
    listed = "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in ranges)
    return f"[^{listed}\\ud800-\\udfff]" if negated else f"[{listed}]"


def _member(token: str) -> Ranges:
    """The code points of one character, escape or named class."""
    if len(token) == 1:
        return [(ord(token), ord(token))]
    letter, rest = token[1], token[2:].strip("{}:]")
    if token[0] == "[" or letter in "dDsSwW":
        ends = list(map(ord, _NAMED[rest.lstrip("^") or letter.lower()]))
        ranges = list(zip(ends[::2], ends[1::2], strict=True))
    elif letter in "pP":
        ranges = _category(rest.lstrip("^"))
    elif letter in "x01234567":
        return _member(chr(int(rest, 16) if letter == "x" else int(token[1:], 8)))
    elif letter == "C":
        raise UnsupportedKernel(r"loopgrad's regular expressions have no \C")
    else:
        return _member(_CONTROLS[letter] if letter.isalnum() else letter)
    return _complement(ranges) if letter.isupper() != rest.startswith("^") else ranges


def _complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    edges = [(-1, -1), *sorted([*ranges, (0xD800, 0xDFFF)]), (sys.maxunicode + 1, 0)]
    return [(end + 1, start - 1) for (_, end), (start, _) in itertools.pairwise(edges) if end + 1 < start]


@functools.cache
def _categories() -> dict[str, Ranges]:
    found: dict[str, Ranges] = {}
    start = 0
    for name, run in itertools.groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        stop = start + len(list(run))
        for key in ("Any",) * (name != "Cs") + (name, name[0]) * (name not in ("Cn", "Cs")):
            found.setdefault(key, []).append((start, stop - 1))
        start = stop
    return found


def _category(name: str) -> Ranges:
    if name not in _categories():
        raise UnsupportedKernel(f"loopgrad's regular expressions know Unicode's categories, but not the script {name}")
    return _categories()[name]
