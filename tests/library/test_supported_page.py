"""The table in docs/supported.md is the registry's. Run this file to write it anew."""

from collections import defaultdict
from pathlib import Path

from loopgrad.library.numpy import attributes, indexing, registry

PAGE = Path(__file__).parents[2] / "docs" / "supported.md"
HEADER = "| Area | Names |\n|---|---|\n"
AREAS = {
    "ufuncs": "ufuncs",
    "creation": "creation",
    "attributes": "properties",
    "shaping": "views",
    "joining": "joining and repeating",
    "selection": "choosing and finding",
    "reductions": "reductions",
    "statistics": "statistics",
    "sorting": "sorting and sets",
    "calculus": "sampled functions",
    "products": "products",
    "einsum": "products",
    "recipes": "other",
}


def table():
    rows = defaultdict(list)
    for name, implementation in registry.FUNCTIONS.items():
        if "._" in name:
            continue
        owner, _, function = name.rpartition(".")
        area = f", {AREAS[implementation.function.__module__.rpartition('.')[2]]}" if owner == "numpy" else ""
        rows[f"`{owner}`{area}"].append(function)
    rows["`numpy`, indexed"] = list(indexing.INDEXED_NAMES)
    rows["attributes of arrays"] = list(attributes.PROPERTIES)
    rows["methods of arrays and numbers"] = list(registry.METHODS)
    rows["methods of ufuncs"] = list(registry.UFUNC_METHODS)
    return HEADER + "".join(f"| {area} | {' '.join(f'`{n}`' for n in sorted(rows[area]))} |\n" for area in sorted(rows))


def current_page():
    return PAGE.read_text().partition(HEADER)[0] + table()


def test_the_page_lists_exactly_what_is_registered():
    assert PAGE.read_text() == current_page(), f"run: python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(current_page())
