"""Pinned digests of mixtures, weighted episodes, the block shuffle and substitutes, on lossless fixtures."""

import json

import pytest

import epifeed
from support.golden.digests import EPOCH, SEED, SETTINGS, digest
from support.golden.mixtures import CASES, DIGESTS
from support.processes import command
from support.writers.mixtures import write_mixture


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_mixture(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: "-".join(map(str, settings.values())))
@pytest.mark.parametrize("case", CASES)
def test_a_loader_gives_the_pinned_bytes_cold_and_warm(folder, case, settings):
    name, recipe = CASES[case]
    loader = epifeed.Loader(folder / name, recipe, batch_size=7, seed=SEED, **settings)
    for _ in range(2):
        loader.set_epoch(EPOCH)
        assert digest(loader) == DIGESTS[case]


@pytest.mark.parametrize(("engine", "threads"), [("native", 1), ("wasm", 5)])
@pytest.mark.parametrize("case", CASES)
def test_the_command_prints_the_pinned_digest(folder, tmp_path, case, engine, threads):
    (name, recipe) = CASES[case]
    file = tmp_path / "recipe.json"
    file.write_text(json.dumps(recipe))
    options = f"--seed {SEED} --epoch {EPOCH} --count 100 --engine {engine} --threads {threads}".split()
    assert command("sample", folder / name, "--recipe", file, *options).stdout.split()[-1] == DIGESTS[case]


@pytest.mark.parametrize(("engine", "threads"), [("native", 1), ("wasm", 5)])
def test_substitutes_are_pinned(tmp_path, engine, threads):
    (write_mixture(tmp_path) / "arm.zarr/data/image/2.0.0.0").write_text("rubbish")
    loader = epifeed.Loader(
        tmp_path, CASES["weights"][1], 7, SEED, engine=engine, threads=threads, max_substitutions=50
    )
    loader.set_epoch(EPOCH)
    with pytest.warns(epifeed.DataWarning, match="stands in"):
        assert digest(loader) == DIGESTS["substitutes"]
