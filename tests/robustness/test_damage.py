"""Damaged inputs give a result, or an error that names them. For a longer search, run `tests/fuzz.py`."""

import os
import signal

import pytest

import epifeed
from fuzzing import guard
from fuzzing.search import SOUND, search
from fuzzing.targets import TARGETS

SEEDS = range(64)


@pytest.mark.parametrize("name", TARGETS)
def test_damage_gives_a_result_or_an_error_that_names_the_file(tmp_path, name):
    outcomes = search(TARGETS[name](tmp_path), SEEDS)
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome.kind not in SOUND} == {}
    assert any(outcome.kind == "refused" for outcome in outcomes.values())


def test_the_guard_tells_each_way_of_ending_and_goes_on(tmp_path):
    endings = {
        "crash": os.abort,
        "hang": lambda: (signal.setitimer(signal.ITIMER_REAL, 0.01), signal.pause()),
        "memory": lambda: b"x" * (64 << 20),
        "panic": lambda: os.write(2, b"thread panicked"),
        "exception": lambda: 1 / 0,
        "refused": lambda: epifeed.Dataset(tmp_path),
        "read": lambda: None,
    }
    outcomes = guard.run_each(lambda kind: endings[kind](), list(endings), resident_bytes=32 << 20)
    assert [outcome.kind for outcome in outcomes] == list(endings)
