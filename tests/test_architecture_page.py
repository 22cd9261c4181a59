"""docs/architecture.md shows what its code prints, and names files that exist. Run this file to renew the output."""

import contextlib
import io
import re
import runpy
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "architecture.md"
EXAMPLE = re.compile(r"(```python\n(.*?)```\n\n```text\n).*?(```)", re.DOTALL)


def current_page(folder):
    page, script = PAGE.read_text(), folder / "page.py"
    script.write_text("print(end='\\0')\n".join(code for _, code, _ in EXAMPLE.findall(page)))
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(script))
    outputs = iter(printed.getvalue().split("\0"))
    return EXAMPLE.sub(lambda found: found[1] + next(outputs) + found[3], page)


def test_the_page_shows_what_its_code_prints(tmp_path):
    assert PAGE.read_text() == current_page(tmp_path), f"run: python {__file__}"


def test_the_paths_on_the_page_exist():
    source = ROOT / "src" / "loopgrad"
    folders = (ROOT, source, source / "codegen")
    paths = re.findall(r"`(\w+(?:/\w+)+)(?:\.py)?`", PAGE.read_text())
    assert [path for path in paths if not any(list(each.glob(f"{path}*")) for each in folders)] == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        PAGE.write_text(current_page(Path(folder)))
