"""Writes a diagram in Graphviz's DOT language. Names and source text only ever appear inside escaped labels."""

from __future__ import annotations

from loopgrad.viz.diagram import Box, Diagram, Frame

LONGEST_LINE = 100
MOST_LINES = 12
FONT = 'fontname="monospace" fontsize=10'

BOX_STYLES = {
    "plain": 'fillcolor="white"',
    "end": 'fillcolor="#e5e7eb" style="filled,rounded"',
    "choice": 'fillcolor="#fef3c7"',
    "control": 'fillcolor="#bfdbfe"',
    "effect": 'fillcolor="#fee2e2"',
    "collapsed": 'fillcolor="#ede9fe" shape=box3d',
}
FRAME_STYLES = {
    "plain": 'color="#9ca3af" fillcolor="#f9fafb"',
    "loop": 'color="#3b82f6" fillcolor="#eff6ff"',
    "branch": 'color="#d97706" fillcolor="#fffbeb"',
    "xla": 'color="#16a34a" fillcolor="#f0fdf4"',
}
ARROW_STYLES = {
    "plain": "",
    "back": 'color="#2563eb" dir=back',
    "control": 'color="#9ca3af" style=dashed',
    "error": 'color="#dc2626" style=dashed',
}


def to_dot(diagram: Diagram) -> str:
    lines = [
        "digraph picture {",
        f"graph [label={label(diagram.root.title)} labelloc=t labeljust=l newrank=true {FONT}]",
        "graph [nodesep=0.2 ranksep=0.3]",
        f'node [shape=box style=filled color="#4b5563" height=0.25 margin="0.1,0.04" {FONT}]',
        f'edge [color="#4b5563" arrowsize=0.6 {FONT}]',
    ]
    numbers: dict[Box, int] = {}
    _write_contents(diagram.root, numbers, lines)
    for source, target, kind, text in diagram.arrows:
        # An arrow that closes a loop is laid out from its head, so that the loop reads from top to bottom.
        tail, head = (target, source) if kind == "back" else (source, target)
        caption = f" label={label(' ' + text)}" if text else ""
        lines.append(f"n{numbers[tail]} -> n{numbers[head]} [{ARROW_STYLES[kind]}{caption}]")
    return "\n".join([*lines, "}", ""])


def _write_contents(frame: Frame, numbers: dict[Box, int], lines: list[str]) -> None:
    for box in frame.boxes:
        numbers[box] = len(numbers)
        lines.append(f"n{numbers[box]} [label={label(box.text)} {BOX_STYLES[box.kind]}]")
    for inner in frame.frames:
        lines.append(f"subgraph cluster{len(lines)} {{")
        lines.append(f'graph [label={label(inner.title)} style="filled,rounded" {FRAME_STYLES[inner.kind]}]')
        _write_contents(inner, numbers, lines)
        lines.append("}")


def label(text: str) -> str:
    """A quoted string that Graphviz shows as this text, flush left and cut short if it is very long."""
    # Graphviz leaves the layout of an empty line uninitialised, and may crash when it frees it.
    lines = [line or " " for line in text.split("\n")] if text else []
    if len(lines) > MOST_LINES:
        lines[MOST_LINES - 1 :] = ["…"]
    return '"' + "".join(_escaped(line) + "\\l" for line in lines) + '"'


def _escaped(line: str) -> str:
    if len(line) > LONGEST_LINE:
        line = line[: LONGEST_LINE - 1] + "…"
    visible = "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)
    # Graphviz reads both its own escapes and HTML's entities in a label.
    return visible.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
