"""A model's summary as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

Entry = dict[str, Any]
_INDENT = "  "


def report(summary: Entry) -> str:
    sections = {
        "inputs": _tensors(summary["inputs"]),
        "outputs": _tensors(summary["outputs"]),
        "signatures": [line for name, each in summary["signatures"].items() for line in _signature(name, each)],
        "variables": _tensors(summary["variables"]),
        "loops and branches": list(_tree(summary["control_flow"])),
        "ops that its outputs need and loopgrad cannot run": summary["unsupported_ops"],
    }
    functions = f", {summary['functions']:,} functions" if summary["functions"] else ""
    lines = [f"{summary['file']}: {summary['nodes']:,} nodes{functions}"]
    for title, body in sections.items():
        lines += ["", title, *(_INDENT + line for line in body)] if body else []
    return "\n".join(lines)


def _tensors(tensors: Sequence[Entry]) -> list[str]:
    width = max((len(each["name"]) for each in tensors), default=0)
    return [f"{each['name']:{width}}  {_type(each)}".rstrip() for each in tensors]


def _type(tensor: Entry) -> str:
    lengths = ("?" if length is None else str(length) for length in tensor["shape"] or ())
    shape = "" if tensor["shape"] is None else f" [{', '.join(lengths)}]"
    return f"{tensor['dtype'] or ''}{shape}" + ("" if tensor.get("has_value", True) else "  (no value)")


def _signature(name: str, signature: Entry) -> Iterator[str]:
    yield name
    for side, label in (("inputs", "takes"), ("outputs", "gives")):
        yield from (f"{_INDENT}{label} {key} as {tensor}" for key, tensor in signature[side].items())


def _tree(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        if entry["kind"] == "loop":
            settings = {key: value for key, value in entry.items() if key not in ("kind", "name", "inside")}
            shown = " ".join(f"{key}={value}" for key, value in settings.items() if value is not None)
            yield f"loop {entry['name']}  {shown}"
            yield from (_INDENT + line for line in _tree(entry["inside"]))
            continue
        name = "" if entry["name"] == entry["predicate"] else f" {entry['name']}"
        yield f"branch{name} on {entry['predicate']}"
        for arm in entry["arms"]:
            yield from [f"{_INDENT}when {arm['when']}"] if arm["inside"] else []
            yield from (2 * _INDENT + line for line in _tree(arm["inside"]))
