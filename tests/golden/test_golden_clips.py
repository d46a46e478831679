"""The pages on clips, SPiRL and VIMPAC: their examples run, and their recipes give pinned bytes in both engines."""

import contextlib

import pytest
from numpy.testing import assert_array_equal

import epifeed
from epifeed.compat.spirl import AttrDict, GlobalSplitVideoDataset
from support.golden.clips import DIGESTS, write_inputs
from support.golden.digests import EPOCH, SEED, digest
from support.manual import blocks
from support.processes import command

DATASETS = {"spirl": "rollouts", "vimpac": "tokens"}


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """Stays in a folder that has the pages' datasets and recipes."""
    with contextlib.chdir(write_inputs(tmp_path_factory.mktemp("pages"))):
        yield


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize(("threads", "cache_bytes"), [(1, None), (2, 0), (5, 30_000)])
@pytest.mark.parametrize("page", DATASETS)
def test_a_loader_gives_the_pinned_bytes_cold_and_warm(page, engine, threads, cache_bytes):
    settings = {"engine": engine, "threads": threads, "cache_bytes": cache_bytes}
    loader = epifeed.Loader(DATASETS[page], f"{page}.toml", batch_size=4, seed=SEED, **settings)
    for _ in range(2):
        loader.set_epoch(EPOCH)
        assert digest(loader) == DIGESTS[page]


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize("page", DATASETS)
def test_the_command_prints_the_pinned_digest(page, engine):
    options = f"--recipe {page}.toml --seed {SEED} --epoch {EPOCH} --count 9 --engine {engine}".split()
    assert command("sample", DATASETS[page], *options).stdout.split()[-1] == DIGESTS[page]


@pytest.mark.parametrize("page", DATASETS)
def test_a_pages_examples_run(page):
    for example in blocks(f"docs/guides/{page}.md", "python"):
        exec(example, names := {})
        assert names.keys() & {"batch", "labels"}


def test_the_spirl_recipe_gives_the_drop_ins_items():
    spec = AttrDict(split={"train": 1}, crop_rand_subseq=True, subseq_len=11)
    data = GlobalSplitVideoDataset("rollouts", AttrDict(dataset_spec=spec, device="cpu"), "train", resolution=32)
    items = {int(item.states[0, 0]): item for item in data.__getitems__(list(range(10)) * 150)}
    for sample in epifeed.Dataset("rollouts", "spirl.toml"):
        for name, values in items[100 * sample["episode_index"] + sample["frame_index"]].items():
            assert_array_equal(sample[name], values, name, strict=True)
