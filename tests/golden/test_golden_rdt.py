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
from support.processes import command
from support.rdt import dataset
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
    exec("\n".join(blocks("docs/guides/rdt.md", "python")), names := {})
    assert (names["images"].shape, names["item"]["states"].shape) == ((2, 2, 3, 384, 384), (64, 128))
    assert '"state_max"' in run_commands(blocks("docs/guides/rdt.md", "sh")[0])[0]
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


def test_the_list_in_the_reference_is_the_lerobot_preset(tmp_path):
    steps = write_buffer(tmp_path / "a.zarr", [40], {"camera_0": pattern((40, 18, 24, 3), "uint8")})
    [example] = [text for text in blocks("docs/reference/recipe.md", "toml") if "pick = 3" in text]
    Path("example.toml").write_text(example)
    preset = {"fields": {"camera_0": {"augment": {"preset": "lerobot"}}}}
    assert digest(epifeed.Loader(steps, "example.toml")) == digest(epifeed.Loader(steps, preset))
