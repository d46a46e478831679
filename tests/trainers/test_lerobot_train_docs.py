"""The examples of docs/guides/lerobot.md run against a mock of the Hub, and the page names what the code has."""

import re
import shlex
import sysconfig
from pathlib import Path

import pytest

from epifeed.compat.lerobot._flags import split_flags
from support.disk_cache import held_bytes
from support.lerobot_runs import TINY_ACT, launch, logged
from support.manual import blocks
from support.paths import ROOT

pytest_plugins = ["support.hub"]

PAGE = "docs/guides/lerobot.md"
TEXT = (ROOT / PAGE).read_text()
BRIEFLY = ["--steps=1", "--log_freq=1"]


@pytest.fixture(autouse=True)
def published(hub, pick, tmp_path, monkeypatch):
    """`lab/pick`, in a version that LeRobot refuses."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.push(pick, revision="v2.1")


def test_the_installed_command_trains_and_resumes():
    (name, *first), _, (_, *resuming) = map(shlex.split, blocks(PAGE, "sh"))
    command = Path(sysconfig.get_path("scripts"), name)
    output = launch(command, *first, *TINY_ACT, *BRIEFLY)
    assert logged(output, "step") == [1]
    assert "give --epifeed.disk_cache" in output
    assert logged(launch(command, *resuming, "--steps=2", "--save_checkpoint=false"), "step") == [2]


def test_the_readme_shows_the_first_command():
    before, after = (line.split()[1:] for line in blocks("README.md", "diff")[0].splitlines())
    assert before == ["lerobot-train", *after[1:]]
    assert blocks(PAGE, "sh")[0].startswith(" ".join(after).replace("OWNER/NAME", "lab/pick"))


def test_two_ranks_fill_the_disk_cache():
    launcher, ranks, *arguments = shlex.split(blocks(PAGE, "sh")[1])
    assert (launcher, ranks) == ("torchrun", "--nproc-per-node=2")
    output = launch(*arguments, *TINY_ACT, *BRIEFLY, "--save_checkpoint=false", ranks=2)
    assert "8 x 2 dp workers" in output
    assert held_bytes(Path("pictures")) > 16 * 64 * 64


def test_the_loop_runs():
    names = {}
    exec(compile(blocks(PAGE, "python")[0], PAGE, "exec"), names)
    assert (names["batch"]["action"].shape, names["mean"].shape) == ((2, 3, 4), (4,))


def test_the_page_names_each_flag():
    assert set(re.findall(r"^\| `--epifeed\.(\w+)`", TEXT, re.MULTILINE)) == split_flags([])[0].keys()
