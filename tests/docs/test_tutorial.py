"""The steps of docs/tutorial.md lead from the demo's recording to a policy in a control loop."""

import contextlib
import io
import json
import re
import shlex
from pathlib import Path
from unittest import mock
from urllib.request import urlopen

import numpy as np
import pytest
import torch

import epifeed
from support.browsing import serving
from support.manual import blocks, record_demo, run_commands, run_page
from support.samples import fingerprint, fingerprints

PAGE = "docs/tutorial.md"
_, INSPECT, TEMPLATE, SAMPLE, PREVIEW = blocks(PAGE, "sh")


@pytest.fixture(scope="module", autouse=True)
def recording(tmp_path_factory):
    """Stays in the folder that has the demo's recording and the page's recipe."""
    with contextlib.chdir(tmp_path_factory.mktemp("tutorial")):
        record_demo()
        Path("demo/policy.toml").write_text(*blocks(PAGE, "toml"))
        yield


@pytest.fixture(scope="module")
def tutorial():
    """The page's names, under `seen` all that its loop got from `observe`, and under `printed` its output."""
    seen = []
    printed = io.StringIO()
    observe = epifeed.Processor.observe

    def watched(processor, step):
        seen.append(observe(processor, step))
        return seen[-1]

    with mock.patch.object(epifeed.Processor, "observe", watched), torch.random.fork_rng():
        threads = torch.get_num_threads()
        # On a busy machine, more threads only wait for each other.
        torch.set_num_threads(1)
        try:
            with contextlib.redirect_stdout(printed):
                return {**run_page(PAGE), "seen": seen, "printed": printed.getvalue()}
        finally:
            torch.set_num_threads(threads)


def test_the_commands_show_what_the_page_says():
    assert run_commands(INSPECT)[0].startswith(blocks(PAGE, "text")[0])
    assert "[fields.camera_0]" in run_commands(TEMPLATE.partition(">")[0])[0]
    assert " of 130," in run_commands(SAMPLE)[0]
    assert Path("demo/policy.png").exists()
    with serving(*shlex.split(PREVIEW)[2:]) as address, urlopen(address + "site.json") as answer:
        assert json.load(answer)["recipe_text"] == blocks(PAGE, "toml")[0]


def test_the_script_prints_about_what_the_page_says(tutorial):
    number = re.compile(r"\d+\.\d* *")
    shown = "".join(blocks(PAGE, "text")[1:])
    assert number.split(tutorial["printed"]) == number.split(shown)
    expected = pytest.approx(list(map(float, number.findall(shown))), abs=0.05)
    assert list(map(float, number.findall(tutorial["printed"]))) == expected


def test_the_resumed_loader_goes_on_after_the_first_ones_epochs(tutorial):
    assert [tutorial[name].state_dict()["epoch"] for name in ["loader", "resumed"]] == [3, 6]


def test_the_loops_inputs_are_the_bytes_that_validation_saw(tutorial):
    names = {"camera", "state", "state_is_pad"}
    samples = fingerprints(tutorial["validation"])
    validated = [tuple(entry for entry in sample if entry[0] in names) for sample in samples]
    assert list(map(fingerprint, tutorial["seen"])) == validated[:30]


def test_the_policy_beats_the_mean_action_on_episodes_that_it_never_saw(tutorial):
    assert not set(tutorial["validation"].episodes) & set(tutorial["loader"].episodes)
    actions = torch.cat([batch["action"][~batch["action_is_pad"]] for batch in tutorial["validation"]])
    assert tutorial["validation_loss"]() < 0.6 * actions.var(0).mean()


def test_the_commands_are_the_predictions_in_stored_units(tutorial):
    with torch.no_grad():
        predicted = torch.cat([tutorial["policy"](batch) for batch in tutorial["validation"]])[:30, 0].numpy()
    stats = tutorial["loader"].recipe["fields"]["action"]["stats"]
    states = np.stack([tutorial["steps"][step]["state"] for step in range(30)])
    expected = (predicted + 1) / 2 * np.subtract(stats["max"], stats["min"]) + stats["min"] + states * [1, 1, 0]
    np.testing.assert_allclose(torch.stack(tutorial["sent"]), expected, atol=1e-5)
