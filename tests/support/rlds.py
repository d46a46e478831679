"""Comparing what is read of an RLDS dataset with the episodes that were written."""

import contextlib
import json

import numpy as np
from numpy.testing import assert_array_equal


def column(episodes, name):
    """A field's value at every step."""
    rows = []
    for episode in episodes:
        steps = episode["steps"]
        rows.extend(steps[name] if name in steps else [episode[name]] * len(next(iter(steps.values()))))
    return np.array(rows)


def assert_holds(got, episodes):
    """`got` comes from `read_all`, and has every field of these episodes."""
    for name in [*episodes[0]["steps"], *(name for name in episodes[0] if name != "steps")]:
        want = column(episodes, name)
        assert_array_equal(got[name], want, name, strict=want.dtype.kind != "U")


@contextlib.contextmanager
def editing(file):
    """Gives a JSON file's contents, and saves them."""
    contents = json.loads(file.read_text())
    yield contents
    file.write_text(json.dumps(contents))
