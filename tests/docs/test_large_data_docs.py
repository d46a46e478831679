"""The table of docs/guides/large-data.md is what the block shuffle gives."""

import re

import pytest

from support.paths import ROOT
from support.shuffles import ROWS, randomness, rows, write_counter

TABLE = re.findall(r"^\| ((?:Uniform|\d+) \|.*%) \|$", (ROOT / "docs/guides/large-data.md").read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return write_counter(tmp_path_factory.mktemp("counter"))


def test_the_table_has_the_uniform_shuffle_and_the_defaults():
    assert TABLE[0].startswith("Uniform")
    assert any(line.startswith("64 | 256 |") for line in TABLE)


@pytest.mark.parametrize("line", TABLE)
def test_a_row_states_the_measured_randomness(counter, line):
    size, lanes, *stated = (cell.strip().replace(",", "") for cell in line.split("|"))
    rule = None if size == "Uniform" else {"size": int(size), "blocks": int(lanes)}
    in_one, in_hundred, together, soon_after = randomness(rows(counter, rule))
    steps = ROWS if rule is None else rule["size"] * rule["blocks"]
    assert stated == [str(steps), f"{in_one:.0f}", f"{in_hundred:.0f}", f"{together:.1f}%", f"{soon_after:.1f}%"]
