"""Finds the examples in the manual's pages, and runs their commands."""

import re
import shlex

from support.paths import ROOT
from support.processes import command

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for kind, text in FENCE.findall((ROOT / page).read_text()) if kind == language]


def run_commands(text):
    lines = [shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("epifeed ")]
    return [command(*words[1:]).stdout for words in lines]
