"""The benchmark of the train command: what it compares and reports, never how long that takes."""

import importlib
import json
import subprocess
import sys

import numpy as np
import pytest

from support.paths import TESTS

pytest_plugins = ["support.lerobot_runs"]


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "benchmarks")
    return importlib.import_module("lerobot_train")


def test_the_sides_agree_and_each_gets_a_row(benchmark, recorded, capsys):
    briefly = ["--policies", "diffusion", "--peer-workers", "0", "--seconds", "0", "--rounds", "1", "--batch_size=3"]
    rows = json.loads(subprocess.check_output([sys.executable, benchmark.__file__, recorded, *briefly, "--json"]))
    assert [row["side"] for row in rows] == ["lerobot-train, 0 workers", "epifeed", "epifeed, memory cache off"]
    benchmark.print_table(rows)
    assert len(capsys.readouterr().out.splitlines()) == 4


def test_the_peer_counts_with_its_best_worker_count_and_epoch(benchmark, monkeypatch):
    figures = {0: (90, 80, 500), 2: (10, 100, 2000), 4: (5, 95, 3000), None: (200, 1500, 500)}
    monkeypatch.setattr(benchmark, "run_side", lambda side, *_, **__: benchmark.Run(*figures[side.workers], {}))
    peer, ours, _ = benchmark.summarise("act", benchmark.measure([], [0, 2, 4], 0, 1))
    assert peer["side"] == "lerobot-train, 2 workers"
    assert (ours["first_ratio"], ours["later_ratio"], ours["memory_ratio"]) == (2, 15, 0.25)


def test_only_small_differences_in_pictures_pass(benchmark):
    theirs = dict.fromkeys(["near", "far", "missing"], np.uint8([9, 9])) | {"action": np.float32([1, np.nan])}
    ours = {"near": np.uint8([7, 10]), "far": np.uint8([9, 19]), "action": np.float32([1.001, np.nan])}
    assert benchmark.disagreements(theirs, theirs) == []
    assert benchmark.disagreements(ours, theirs) == ["action", "far", "missing"]
