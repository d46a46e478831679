"""The demo and the manual's examples run, and its links lead somewhere."""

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
import tomllib
from PIL import Image

import epifeed
from epifeed.compat.diffusion_policy import ReplayBuffer, SequenceSampler
from support.browsing import serving
from support.manual import FENCE, blocks, run_commands
from support.paths import ROOT, TESTS
from support.processes import command
from support.samples import fingerprint, fingerprints, read_all
from support.writers.zarrs import pattern, write_buffer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# The examples of the other pages are about datasets that the demo does not make.
DEMO_PAGES = [
    "README.md",
    "docs/command-line.md",
    "docs/diffusion-policy.md",
    "docs/large-data.md",
    "docs/performance.md",
    "docs/python.md",
    "docs/recipes.md",
    "docs/reproducibility.md",
    "docs/statistics.md",
]
# What runs the other pages' examples. Those of install.md build the package, so only their tasks are looked up.
RUN_BY = {
    "augmentation": "golden/test_golden_rdt",
    "clips": "golden/test_golden_clips",
    "conditions": "golden/test_golden_rdt",
    "deployment": "docs/test_robot_guide",
    "distributed": "api/test_distributed",
    "embedding": "golden/test_hosts",
    "groot": "docs/test_groot_docs",
    "hdf5": "formats/test_hdf5_masks",
    "hub": "docs/test_hub_docs",
    "install": "docs/test_docs",
    "lerobot": "docs/test_lerobot_docs",
    "lerobot-train": "trainers/test_lerobot_train_docs",
    "mixtures": "core/test_mixture",
    "object-storage": "storage/test_object_storage",
    "openpi": "docs/test_openpi_docs",
    "openvla": "docs/test_openvla_docs",
    "poses": "core/test_poses",
    "preview": "docs/test_docs",
    "ray": "tools/test_ray",
    "rdt": "golden/test_golden_rdt",
    "rdt-pretraining": "docs/test_rdt_pretraining_docs",
    "rlds": "docs/test_rlds_docs",
    "robot": "docs/test_robot_guide",
    "spirl": "golden/test_golden_clips",
    "substitution": "feed/test_substitution",
    "vimpac": "golden/test_golden_clips",
}


def headings(page):
    titles = re.findall(r"^#+ (.*)$", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", page.read_text()))
    return [target for target in targets if "://" not in target]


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
    native, wasm = run_commands(blocks("docs/reproducibility.md", "sh")[0])
    assert native == wasm


@pytest.mark.usefixtures("demo_output")
def test_the_preview_pages_commands_serve_and_export_the_demo():
    serve, export = blocks("docs/preview.md", "sh")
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
    run_commands(blocks("docs/embedding.md", "sh")[0])
    assert Path("epifeed.wasm").read_bytes()[:8] == b"\0asm\x0d\0\1\0"


def test_every_page_with_examples_has_a_test_that_runs_them():
    with_examples = {page.stem for page in PAGES if {kind for kind, _ in FENCE.findall(page.read_text())} - {"text"}}
    assert with_examples - {Path(page).stem for page in DEMO_PAGES} == RUN_BY.keys()
    assert [page for page, test in RUN_BY.items() if page not in (TESTS / f"{test}.py").read_text()] == []


@pytest.mark.parametrize("shape", ["16, 1, 7", "4, 0, 0", "5, 2, 2", "1, 0, 0"])
def test_the_diffusion_policy_recipe_gives_the_windows_of_sequence_sampler(tmp_path, monkeypatch, shape):
    monkeypatch.chdir(tmp_path)
    Path("demo").mkdir()
    arrays = {"action": pattern((44, 2)), "camera_0": pattern((44, 6, 8, 3), np.uint8)}
    path = write_buffer(Path("demo/buffer.zarr.zip"), [21, 1, 0, 7, 8, 7], arrays)
    names = {}
    example = blocks("docs/diffusion-policy.md", "python")[1]
    exec(example.replace("16, 1, 7", shape).replace("batch_size=64", "shuffle=False"), names)

    sampler = SequenceSampler(ReplayBuffer.create_from_path(path), *map(int, shape.split(",")))
    got = [tuple(entry for entry in sample if entry[0] in arrays) for sample in fingerprints(names["loader"])]
    assert got == [fingerprint(sampler.sample_sequence(number)) for number in range(len(sampler))]


@pytest.mark.parametrize(
    ("modules", "pages"),
    [
        (["recipe/mod.rs", "recipe/field.rs", "recipe/filter.rs", "recipe/poses.rs"], ["recipes", "poses"]),
        (["pixel/options.rs"], ["recipes", "augmentation"]),
        (["recipe/steps.rs", "pixel/augment/affine.rs"], ["augmentation"]),
    ],
)
def test_the_pages_on_recipes_name_every_key(modules, pages):
    sources = "".join((ROOT / "core/src" / name).read_text() for name in modules)
    sources = re.sub(r"#\[serde\(skip\)\]\n.*", "", sources)
    sources = re.sub(r'#\[serde\(rename = "(\w+)".*\n    pub \w+:', r"pub \1:", sources)
    keys = set(re.findall(r"^    pub (\w+):", sources, re.MULTILINE))
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    named = set(re.findall(r"`(?:\w+\.)?(\w+)`", FENCE.sub("", text)))
    assert keys
    assert keys - named == set()


@pytest.mark.parametrize("name", ["inspect", "sample", "stats", "check", "preview", "convert", "bench"])
def test_the_manual_names_every_option_of_a_command(name):
    options = set(re.findall(r"^ +(--[\w-]+)", command(name, "--help").stdout, re.MULTILINE))
    pages = [
        "command-line",
        {"stats": "statistics", "check": "statistics", "preview": "preview"}.get(name, "command-line"),
    ]
    named = set(re.findall(r"--[\w-]+", "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)))
    assert "--threads" in options
    assert options - named == set()


@pytest.mark.parametrize("action", ["fill", "info", "clear"])
def test_the_manual_names_every_option_of_the_cache_command(action):
    options = set(re.findall(r"^ +(--[\w-]+)", command("cache", action, "--help").stdout, re.MULTILINE))
    assert "--disk-cache" in options
    assert options - set(re.findall(r"--[\w-]+", (ROOT / "docs/command-line.md").read_text())) == set()


@pytest.mark.usefixtures("demo_output")
def test_the_manual_names_every_key_of_a_report(tmp_path):
    report = epifeed.Loader("demo/recording", disk_cache=tmp_path).report()
    keys = {*report, *report["thread_seconds"], *report["memory_cache"], *report["disk_cache"]}
    assert keys - set(re.findall(r"`(\w+)`", (ROOT / "docs/python.md").read_text())) == set()


@pytest.mark.usefixtures("demo_output")
def test_the_disk_caches_page_names_the_folder_of_its_format(tmp_path):
    epifeed.Dataset("demo/recording", disk_cache=tmp_path)
    named = set(re.findall(r"`(epifeed-\d+)`", (ROOT / "docs/disk-cache.md").read_text()))
    assert named == {folder.name for folder in tmp_path.iterdir()}


def test_the_tasks_that_the_manual_names_exist():
    named = set(re.findall(r"pixi run ([\w-]+)", "".join(page.read_text() for page in PAGES)))
    assert {"demo", "test", "wheel"} <= named <= tomllib.loads((ROOT / "pixi.toml").read_text())["tasks"].keys()


def test_the_paths_on_the_architecture_page_exist():
    paths = re.findall(r"`((?:core|host|tests)/[\w./]+)`", (ROOT / "docs/architecture.md").read_text())
    assert "host/src/formats" in paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_to_files_and_headings(page):
    def resolves(link):
        path, _, heading = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not heading or heading in headings(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {ROOT / link for link in links(PAGES[0])}
