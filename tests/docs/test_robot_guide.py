"""The code of docs/robot.md and docs/deployment.md runs on the demo's recording, and does what the pages say."""

import contextlib
import json
import re
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import epifeed
from support.manual import blocks
from support.paths import ROOT
from support.samples import fingerprint, fingerprints


def run_page(page):
    names = {}
    for text in blocks(page, "python"):
        exec(compile(text, page, "exec"), names)
    return names


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Stays in the folder that has the demo's recording."""
    with contextlib.chdir(tmp_path_factory.mktemp("guide")):
        runpy.run_path(str(ROOT / "docs/examples/demo.py"))["record"]()
        yield


@pytest.fixture(scope="module")
def guide(recording):
    """The guide's names, and under `seen` all that its loop got from `observe`."""
    seen = []
    observe = epifeed.Processor.observe

    def watched(processor, step):
        seen.append(observe(processor, step))
        return seen[-1]

    with mock.patch.object(epifeed.Processor, "observe", watched), torch.random.fork_rng():
        torch.manual_seed(0)
        threads = torch.get_num_threads()
        # On a busy machine, more threads only wait for each other.
        torch.set_num_threads(1)
        try:
            return {**run_page("docs/robot.md"), "seen": seen}
        finally:
            torch.set_num_threads(threads)


def test_the_loops_inputs_are_the_bytes_that_validation_saw(guide):
    names = {"camera", "state", "state_is_pad"}
    validated = [tuple(entry for entry in sample if entry[0] in names) for sample in fingerprints(guide["validation"])]
    assert list(map(fingerprint, guide["seen"])) == validated[:30]


def test_the_policy_beats_the_mean_action_on_episodes_that_it_never_saw(guide):
    assert not set(guide["validation"].episodes) & set(guide["loader"].episodes)
    actions = torch.cat([batch["action"][~batch["action_is_pad"]] for batch in guide["validation"]])
    assert guide["loss"] < 0.6 * actions.var(0).mean()


def test_the_commands_are_the_predictions_in_stored_units(guide):
    with torch.no_grad():
        predicted = torch.cat([guide["policy"](batch) for batch in guide["validation"]])[:30, 0].numpy()
    stats = guide["loader"].recipe["fields"]["action"]["stats"]
    states = np.stack([guide["robot"].steps[step]["state"] for step in range(30)])
    expected = (predicted + 1) / 2 * np.subtract(stats["max"], stats["min"]) + stats["min"] + states * [1, 1, 0]
    np.testing.assert_allclose(torch.stack(guide["robot"].sent), expected, atol=1e-5)


@pytest.mark.usefixtures("recording")
def test_the_reference_runs_and_names_every_key_of_the_file():
    run_page("docs/deployment.md")
    saved = json.loads(Path("demo/processor.json").read_text())
    named = re.findall(r"`(\w+)`", (ROOT / "docs/deployment.md").read_text())
    assert saved.keys() - set(named) == set()


def test_the_references_file_gives_what_the_page_says(tmp_path):
    (tmp_path / "processor.json").write_text(blocks("docs/deployment.md", "json")[0])
    processor = epifeed.Processor.load(tmp_path / "processor.json")
    assert processor.observe({"q": [1, 6]})["state"].tolist() == [[-0.5, 0.5], [-0.5, 0.5]]
