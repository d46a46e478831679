"""The benchmark of `observe` and of the `lerobot` preset: what work it does and reports, never how long that takes."""

import importlib
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

SCRIPTS = Path(__file__).parent


@pytest.fixture
def policy(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module("policy")


def test_there_is_a_row_for_each_recipe_and_for_each_side_at_each_size(policy, capsys):
    briefly = ["--rounds", "2", "--observations", "3", "--windows", "1"]
    figures = json.loads(subprocess.check_output([sys.executable, SCRIPTS / "policy.py", *briefly, "--json"]))

    assert [(row["recipe"], row["calls"]) for row in figures["observe"]] == [(name, 6) for name in policy.CAMERA_KEYS]
    sides = [["epifeed"], ["torchvision", "bilinear"], ["torchvision", "nearest"]]
    rows = [(row["size"], row["side"].split(", ")[:2]) for row in figures["preset"]]
    assert rows == list(itertools.product([[480, 640], [224, 224]], sides))
    policy.print_tables(figures)
    assert len(capsys.readouterr().out.splitlines()) == 2 + len(policy.CAMERA_KEYS) + 6


def test_the_peer_counts_with_its_faster_memory_format(policy, monkeypatch, tmp_path):
    def timed(calls, rounds, count):
        # The median round of the first side has a mean of 4.
        return {
            side: [[0, 2], [factor, 7 * factor], [900, 900]]
            for side, factor in zip(calls, [1, 5, 6, 4, 3], strict=True)
        }

    monkeypatch.setattr(policy, "timed", timed)
    assert [
        (row["side"], row["ms_a_picture"], row["ratio"]) for row in policy.preset_rows(tmp_path, (16, 16), 3, 2)
    ] == [
        ("epifeed", 2, 1),
        ("torchvision, bilinear, contiguous", 10, 5),
        ("torchvision, nearest, channels last", 6, 3),
    ]


def test_rounds_are_interleaved_after_one_that_warms_up(policy, monkeypatch):
    monkeypatch.setattr(policy, "MOST_CORES", float("inf"))
    log = []
    times = policy.timed({side: lambda number, side=side: log.append(f"{side}{number}") for side in "ab"}, 2, 2)
    assert " ".join(log) == "a0 a1 b0 b1 a2 a3 b2 b3 a4 a5 b4 b5"
    assert np.shape(times["a"]) == (2, 2)


def test_both_sides_change_the_same_windows_by_about_as_much(policy, tmp_path):
    torch.manual_seed(0)
    pictures = policy.make_pictures((48, 64), 0)
    ours = policy.our_augmenter(policy.write_episode(tmp_path / "a.zarr", {"image": pictures}))
    peer = policy.peer_augmenter(pictures, "bilinear", torch.contiguous_format)
    originals = np.stack([pictures[number % 11 :][:2].transpose(0, 3, 1, 2) for number in range(400)])

    def change(side):
        windows = np.stack([side(number) for number in range(400)])
        assert (windows.shape, windows.dtype) == (originals.shape, np.uint8)
        return np.abs(windows.astype(int) - originals).mean()

    assert change(ours) == pytest.approx(change(peer), rel=0.1)
