"""Runs the `epifeed` command, or a Python script, in a process of its own."""

import os
import subprocess
import sys
import textwrap

from support.paths import TESTS


def command(*arguments, status=0):
    done = subprocess.run(["epifeed", *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == status, done.stderr
    return done


def run_python(source, *arguments):
    """Runs a script in a new interpreter that can import `support`, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS), *filter(None, sys.path)])},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
