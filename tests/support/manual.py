"""Finds the examples in the manual's pages, and runs their commands."""

import re
import runpy
import shlex

from support.paths import ROOT
from support.processes import command

EXAMPLES = ROOT / "docs/examples"
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for kind, text in FENCE.findall((ROOT / page).read_text()) if kind == language]


def run_commands(text):
    lines = [shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("epifeed ")]
    return [command(*words[1:]).stdout for words in lines]


def run_page(page):
    """Runs a page's Python in order, and gives its names."""
    names = {}
    for text in blocks(page, "python"):
        exec(compile(text, page, "exec"), names)
    return names


def record_demo():
    """Writes the demo's recording into the working directory."""
    runpy.run_path(str(EXAMPLES / "demo.py"))["record"]()
