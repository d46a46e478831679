"""The demo and the manual's examples run."""

import contextlib
import json
import re
import shlex
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

import epifeed
from epifeed.compat.diffusion_policy import ReplayBuffer, SequenceSampler
from support.browsing import serving
from support.manual import FENCE, PAGES, blocks, run_commands
from support.paths import ROOT, TESTS
from support.samples import fingerprint, fingerprints, read_all
from support.writers.zarrs import pattern, write_buffer

# The examples of the other pages are about datasets that the demo does not make.
DEMO_PAGES = [
    "README.md",
    "docs/concepts.md",
    "docs/guides/diffusion-policy.md",
    "docs/guides/large-data.md",
    "docs/reference/commands.md",
    "docs/reference/python.md",
    "docs/reference/statistics.md",
]
# These build, test or time the package, so their commands are only looked up among pixi's tasks.
TASK_PAGES = ["docs/contributing.md", "docs/guides/install.md", "docs/performance.md"]
# What runs the other pages' examples.
RUN_BY = {
    "tutorial": "docs/test_tutorial",
    "guides/damaged-data": "feed/test_substitution",
    "guides/deployment": "docs/test_deployment_docs",
    "guides/embedding": "golden/test_hosts",
    "guides/groot": "docs/test_groot_docs",
    "guides/hub": "docs/test_hub_docs",
    "guides/lerobot": "trainers/test_lerobot_train_docs",
    "guides/mixtures": "core/test_mixture",
    "guides/openpi": "docs/test_openpi_docs",
    "guides/openvla": "docs/test_openvla_docs",
    "guides/preview": "docs/test_docs",
    "guides/ranks": "api/test_distributed",
    "guides/ray": "tools/test_ray",
    "guides/rdt": "golden/test_golden_rdt",
    "guides/remote-data": "storage/test_object_storage",
    "guides/spirl": "golden/test_golden_clips",
    "guides/vimpac": "golden/test_golden_clips",
    "reference/recipe": "docs/test_reference",
}


@pytest.fixture(scope="module")
def demo_output(tmp_path_factory):
    """Runs the demo, and stays in the folder where it ran."""
    with contextlib.chdir(tmp_path_factory.mktemp("manual")):
        done = subprocess.run(
            [sys.executable, ROOT / "docs/examples/demo.py"], capture_output=True, text=True, check=False
        )
        assert (done.returncode, done.stderr) == (0, "")
        yield done.stdout


def test_the_demo_prints_rates_and_the_digest_of_the_command_that_it_shows(demo_output):
    assert len(re.findall(r"176 samples in 6 batches, [\d,]+ samples/s", demo_output)) == 2
    (digest,) = re.findall(r"^[0-9a-f]{64}$", demo_output, re.MULTILINE)
    (printed,) = run_commands(demo_output.split("\n$ ")[1])
    assert printed.splitlines()[-1] == digest


@pytest.mark.usefixtures("demo_output")
def test_the_contact_sheet_shows_the_first_sample_in_its_corner():
    first = next(iter(epifeed.Loader("demo/recording", "demo/recipe.toml")))["camera_0"][0, 0]
    with Image.open("demo/sheet.png") as sheet:
        np.testing.assert_array_equal(np.asarray(sheet)[8 : 8 + 96, 8 : 8 + 128], first)


@pytest.mark.usefixtures("demo_output")
def test_the_demos_pictures_show_the_gripper_where_its_state_says():
    steps = read_all("demo/recording", {"fields": {"camera_0": {}, "state": {}}})
    pictures = steps["camera_0"].astype(int)
    blue = pictures[..., 2] - pictures[..., 0] > 100
    seen = np.array([np.argwhere(mask).mean(axis=0)[::-1] for mask in blue])
    expected = (steps["state"][:, :2] - [-0.1, 0.05]) / [1.2, 0.9] * [239, 179]
    assert np.abs(seen - expected).max() < 1.5


@pytest.mark.usefixtures("demo_output")
def test_the_readme_shows_the_demos_recipe():
    assert blocks("README.md", "toml") == [Path("demo/recipe.toml").read_text()]


@pytest.mark.usefixtures("demo_output")
@pytest.mark.parametrize("page", DEMO_PAGES)
def test_a_pages_examples_run_in_order(page):
    namespace = {}
    ran = 0
    for language, text in FENCE.findall((ROOT / page).read_text()):
        if language == "python":
            exec(compile(text, page, "exec"), namespace)
            ran += 1
        elif language == "toml":
            Path("demo/example.toml").write_text(text)
            assert len(next(iter(epifeed.Loader("demo/recording", "demo/example.toml")))["frame_index"]) == 32
            ran += 1
        elif language == "sh":
            ran += len(run_commands(text))
    assert ran > 0


@pytest.mark.usefixtures("demo_output")
def test_the_commands_that_compare_engines_print_the_same():
    native, wasm = run_commands(blocks("docs/concepts.md", "sh")[0])
    assert native == wasm


@pytest.mark.usefixtures("demo_output")
def test_the_preview_pages_commands_serve_and_export_the_demo():
    serve, export = blocks("docs/guides/preview.md", "sh")
    program, subcommand, *arguments = shlex.split(serve)
    assert (program, subcommand) == ("epifeed", "preview")
    with (
        serving(*arguments) as address,
        contextlib.closing(HTTPConnection(urlsplit(address).netloc, timeout=60)) as link,
    ):
        link.request("GET", "/site.json")
        served = json.load(link.getresponse())
    run_commands(export)
    exported = json.loads(Path("site/site.json").read_text())
    assert (served["live"], exported["live"]) == (True, False)
    assert [episode["number"] for episode in exported["episodes"]] == [0, 2]
    assert exported["recipe"]["fields"] == served["recipe"]["fields"]


def test_the_embedding_pages_command_saves_a_component(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_commands(blocks("docs/guides/embedding.md", "sh")[0])
    assert Path("epifeed.wasm").read_bytes()[:8] == b"\0asm\x0d\0\1\0"


def test_every_page_with_examples_has_a_test_that_runs_them():
    with_examples = {page for page in PAGES if FENCE.search((ROOT / page).read_text())}
    assert with_examples - {*DEMO_PAGES, *TASK_PAGES} == {f"docs/{page}.md" for page in RUN_BY}
    assert [page for page, test in RUN_BY.items() if Path(page).name not in (TESTS / f"{test}.py").read_text()] == []


@pytest.mark.parametrize("shape", ["16, 1, 7", "4, 0, 0", "5, 2, 2", "1, 0, 0"])
def test_the_diffusion_policy_recipe_gives_the_windows_of_sequence_sampler(tmp_path, monkeypatch, shape):
    monkeypatch.chdir(tmp_path)
    Path("demo").mkdir()
    arrays = {"action": pattern((44, 2)), "camera_0": pattern((44, 6, 8, 3), np.uint8)}
    path = write_buffer(Path("demo/buffer.zarr.zip"), [21, 1, 0, 7, 8, 7], arrays)
    names = {}
    example = blocks("docs/guides/diffusion-policy.md", "python")[1]
    exec(example.replace("16, 1, 7", shape).replace("batch_size=64", "shuffle=False"), names)

    sampler = SequenceSampler(ReplayBuffer.create_from_path(path), *map(int, shape.split(",")))
    got = [tuple(entry for entry in sample if entry[0] in arrays) for sample in fingerprints(names["loader"])]
    assert got == [fingerprint(sampler.sample_sequence(number)) for number in range(len(sampler))]


@pytest.mark.usefixtures("demo_output")
def test_the_check_of_the_guide_on_damage_finds_the_demo_sound():
    (printed,) = run_commands(*blocks("docs/guides/damaged-data.md", "sh"))
    assert "4 of 4" in printed
