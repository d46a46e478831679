"""The RLDS benchmark, on tiny data. This checks what it makes and counts, never how long anything takes."""

import itertools
import subprocess
import sys
from pathlib import Path

import epifeed

SCRIPT = Path(__file__).with_name("rlds.py")


def rows_of(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def test_every_case_is_measured_on_nearly_every_episode(tmp_path):
    command = [sys.executable, SCRIPT, tmp_path, "--episodes", "45", "--shards", "20", "--rounds", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=170, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    times, memory = map(rows_of, done.stdout.strip().split("\n\n"))

    cases = itertools.product(["plain", "normalised", "filtered"], ["first", "later"], ["dropped", "warm"])
    assert sorted(tuple(row[:3]) for row in times) == sorted(cases)
    marks = {(recipe, run, mark.partition(":")[0]) for recipe, run, *_, mark in times if mark}
    assert marks == {("plain", "first", "under 10"), ("plain", "later", "under 2")}

    assert [row[:2] for row in memory] == [["4", "first"], ["45", "first"], ["4", "later"], ["45", "later"]]
    assert all(0.9 * int(episodes) <= int(read) <= int(episodes) for episodes, _, read, *_ in memory)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["rlds-4-2", "rlds-45-20"]
    assert len(list(tmp_path.glob("rlds-45-20/arm/*/*.tfrecord-*"))) == 20
    [whole] = epifeed.Loader(tmp_path / "rlds-45-20/arm", {"fields": {}}, batch_size=45 * 60)
    assert set(whole["episode_index"].tolist()) == set(range(45))
    assert len(set(whole["task"])) == 5
