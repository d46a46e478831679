"""The pages on RDT, conditions and augmentation: their examples run, and the full recipe gives pinned bytes."""

import contextlib
import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import epifeed
from support import command
from test_conditions import TEXTS, write_tasks
from test_docs import ROOT, blocks, run_commands
from test_golden import EPOCH, SEED, digest
from test_rdt import dataset, write_project
from writers.lerobot import write_lerobot
from writers.zarrs import pattern, write_buffer

DIGEST = "8ebbb5cde7e446eb49da1a506df1c08f2024d39519eb758818dfa8a9757faf81"


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """Stays in a folder with the pages' datasets and recipes. `small.toml` has all cameras, small, and no text."""
    with contextlib.chdir(tmp_path_factory.mktemp("pages")):
        write_project(Path())
        write_lerobot(Path("lerobot"))
        aloha, lerobot = blocks("docs/rdt.md", "toml")
        Path("aloha.toml").write_text(aloha)
        Path("lerobot.toml").write_text(lerobot)
        camera = aloha[aloha.index("[fields.cam_high]") :]
        full = aloha.replace("[fields.input_ids]", "[fields.task]")
        full += "".join(camera.replace("cam_high", name) for name in ["cam_right_wrist", "cam_left_wrist"])
        Path("small.toml").write_text(
            full.replace("[384, 384]", "[37, 37]").replace("brighten", "prescale = 42\nbrighten")
        )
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
    arrays = {"state": pattern((5, 3)), "camera_0": pattern((5, 18, 24, 3), "uint8")}
    steps, texts = write_buffer(tmp_path / "a.zarr", [5], arrays), write_tasks(tmp_path, TEXTS)
    for example in blocks(f"docs/{page}.md", "toml"):
        Path("example.toml").write_text(example)
        sample = epifeed.Dataset(texts if "task" in example else steps, "example.toml")[0]
        assert set(re.findall(r"\[fields\.(\w+)", example)) < sample.keys()


@pytest.mark.parametrize(
    ("page", "patterns"),
    [("conditions", ["recipe/conditions.rs"]), ("augmentation", ["recipe/augment.rs", "pixel/augment/*.rs"])],
)
def test_a_reference_page_names_every_key(page, patterns):
    source = "".join(path.read_text() for pattern in patterns for path in (ROOT / "core/src").glob(pattern))
    keys = set(re.findall(r"^    pub (\w+):", source, re.MULTILINE))
    assert "chance" in keys
    assert keys - set(re.findall(r"`(?:\w+\.)?(\w+)`", (ROOT / f"docs/{page}.md").read_text())) == set()
