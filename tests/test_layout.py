"""Test files share code through `support`, so that each can be moved, split or deleted alone."""

import ast
import contextlib
import textwrap

from support.paths import TESTS


def imported_names(source):
    """Each part of each name that the source imports. Scripts that it holds as strings count too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield from node.module.split(".")
        elif isinstance(node, ast.alias):
            yield from node.name.split(".")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "import " in node.value:
            with contextlib.suppress(SyntaxError):
                yield from imported_names(textwrap.dedent(node.value))


def test_nothing_imports_a_test_file():
    test_files = {path.stem for path in TESTS.rglob("test_*.py")}
    assert "test_layout" in test_files
    found = [
        f"{path.relative_to(TESTS)} imports {name}"
        for path in sorted(TESTS.rglob("*.py"))
        for name in imported_names(path.read_text(encoding="utf-8"))
        if name in test_files
    ]
    assert found == [], "move what they share into tests/support"
