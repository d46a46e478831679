"""The pages on RDT, conditions and augmentation: their examples run, and the full recipe gives pinned bytes."""

import contextlib
import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import epifeed
from support.golden.digests import EPOCH, SEED, digest
from support.golden.rdt import DIGEST, write_inputs
from support.manual import blocks, run_commands
from support.paths import ROOT
from support.processes import command
from support.rdt import dataset
from support.writers.texts import TEXTS, write_tasks
from support.writers.zarrs import pattern, write_buffer


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """Stays in a folder with the pages' datasets and recipes."""
    with contextlib.chdir(write_inputs(tmp_path_factory.mktemp("pages"))):
        yield


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize(("threads", "cache_bytes"), [(1, None), (2, 0), (5, 30_000)])
def test_a_loader_gives_the_pinned_bytes_cold_and_warm(engine, threads, cache_bytes):
    settings = {"engine": engine, "threads": threads, "cache_bytes": cache_bytes}
    loader = epifeed.Loader("aloha", "small.toml", batch_size=7, seed=SEED, **settings)
    for _ in range(2):
        loader.set_epoch(EPOCH)
        assert digest(loader) == DIGEST


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_the_command_prints_the_pinned_digest(engine):
    options = f"--recipe small.toml --seed {SEED} --epoch {EPOCH} --count 999 --engine {engine}".split()
    assert command("sample", "aloha", *options).stdout.split()[-1] == DIGEST


def test_the_examples_of_the_rdt_page_run():
    exec("\n".join(blocks("docs/rdt.md", "python")), names := {})
    assert (names["images"].shape, names["item"]["states"].shape) == ((2, 2, 3, 384, 384), (64, 128))
    assert '"state_max"' in run_commands(blocks("docs/rdt.md", "sh")[0])[0]
    sample = epifeed.Dataset("lerobot", "lerobot.toml")[0]
    for name in ["states", "actions", "cam_high"]:
        assert sample[name].shape == names["batch"][name].shape[1:]


def test_the_recipe_without_its_draws_gives_the_drop_ins_items():
    plain = re.sub(r"chance = 0\.\d", "chance = 0", Path("aloha.toml").read_text()).replace("[384, 384]", "[16, 16]")
    Path("plain.toml").write_text(plain.replace("noise = { snr = 40 }", ""))
    samples = {int(sample["states"][0, 50]): sample for sample in epifeed.Dataset("aloha", "plain.toml")}
    for item in dataset(num_cameras=1).__getitems__([0] * 40):
        sample = samples[int(item["states"][0, 50])]
        assert_allclose(sample["cam_high"], [picture.numpy() for picture in item["images"]], atol=1e-6)
        for name in ["states", "actions", "state_norm", "state_elem_mask", "ctrl_freq"]:
            assert_allclose(sample[name], item[name], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("page", ["conditions", "augmentation"])
def test_a_reference_pages_examples_give_their_fields(page, tmp_path):
    cameras = {f"camera_{number}": pattern((5, 18, 24, 3), "uint8", number) for number in range(2)}
    arrays = {"state": pattern((5, 3)), **cameras}
    steps = write_buffer(tmp_path / "a.zarr", [5], arrays)
    texts = write_tasks(tmp_path, TEXTS)
    for example in blocks(f"docs/{page}.md", "toml"):
        Path("example.toml").write_text(example)
        sample = epifeed.Dataset(texts if "task" in example else steps, "example.toml")[0]
        assert set(re.findall(r"\[fields\.(\w+)", example)) < sample.keys()


def test_the_list_on_the_augmentation_page_is_the_lerobot_preset(tmp_path):
    steps = write_buffer(tmp_path / "a.zarr", [40], {"camera_0": pattern((40, 18, 24, 3), "uint8")})
    [example] = [text for text in blocks("docs/augmentation.md", "toml") if "pick = 3" in text]
    Path("example.toml").write_text(example)
    preset = {"fields": {"camera_0": {"augment": {"preset": "lerobot"}}}}
    assert digest(epifeed.Loader(steps, "example.toml")) == digest(epifeed.Loader(steps, preset))


@pytest.mark.parametrize(
    ("page", "patterns"),
    [
        ("conditions", ["recipe/conditions.rs"]),
        ("augmentation", ["recipe/augment.rs", "recipe/steps.rs", "pixel/augment/*.rs"]),
    ],
)
def test_a_reference_page_names_every_key(page, patterns):
    source = "".join(path.read_text() for pattern in patterns for path in (ROOT / "core/src").glob(pattern))
    keys = set(re.findall(r"^    pub (\w+):", source, re.MULTILINE))
    assert "chance" in keys
    assert keys - set(re.findall(r"`(?:\w+\.)?(\w+)`", (ROOT / f"docs/{page}.md").read_text())) == set()
