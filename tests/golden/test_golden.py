"""A replay buffer and videos give their pinned digests, whatever the engine, the threads and the cache."""

import json

import pytest

import epifeed
from support.golden.digests import EPOCH, SEED, SETTINGS, digest
from support.golden.windows import CASES, DIGESTS, write_inputs
from support.processes import command


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: "-".join(map(str, settings.values())))
@pytest.mark.parametrize("case", CASES)
def test_a_loader_gives_the_pinned_bytes_cold_and_warm(folder, case, settings):
    name, fields = CASES[case]
    loader = epifeed.Loader(folder / name, {"fields": fields}, batch_size=4, seed=SEED, **settings)
    for _ in range(2):
        loader.set_epoch(EPOCH)
        assert digest(loader) == DIGESTS[case]


@pytest.mark.parametrize(("engine", "threads"), [("native", 1), ("wasm", 5)])
@pytest.mark.parametrize("case", CASES)
def test_the_command_prints_the_pinned_digest(folder, tmp_path, case, engine, threads):
    (name, fields) = CASES[case]
    recipe = tmp_path / "recipe.json"
    recipe.write_text(json.dumps({"fields": fields}))
    options = f"--seed {SEED} --epoch {EPOCH} --count 33 --engine {engine} --threads {threads}".split()
    assert command("sample", folder / name, "--recipe", recipe, *options).stdout.split()[-1] == DIGESTS[case]
