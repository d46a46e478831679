"""Pinned digests of mixtures, weighted episodes, the block shuffle and substitutes, on lossless fixtures."""

import hashlib
import json
import struct

import pytest

import epifeed
from support import command
from test_golden import EPOCH, SEED, SETTINGS
from writers.mixtures import alone, mixed, write_mixture

ARM, ARM_RECIPE = alone(0)
BLOCKS = {"size": 4, "blocks": 3}
CASES = {
    "sizes": (".", mixed()),
    "weights": (".", mixed([5, 3, 2], epoch_samples=100)),
    "everything": (".", mixed([0.6, 0.3, 0.1], own={1: {"episode_weights": {"0": 2.5, "3": 0}}}, block_shuffle=BLOCKS)),
    "episodes": (ARM, {**ARM_RECIPE, "episode_weights": {"1": 7, "2": 0.3}}),
    "blocks": (ARM, {**ARM_RECIPE, "block_shuffle": BLOCKS}),
}
DIGESTS = {
    "sizes": "cfeaadefcb97a7edf46660f5764ac844e5387415019116de17f3b5423a68aad3",
    "weights": "5a10de65a5bcbecea6e4effa2188d1d83026f24444ae0e86bd2f8800129f5226",
    "everything": "e94ae7f7874a5a2ad98e5577b037df71ffa39f8e2d50dffc2b9bf128985ddd44",
    "episodes": "a0bb6f1f1ff76a911f71318fcbb42800a382c3df6e243f7aeac9bce4cfe255ef",
    "blocks": "72a75afbb5a17b23b8cfe2e69b5870f85fd3215d5a6d4d6389f85548b721911c",
    "substitutes": "13a4ade545790641715e525353b06596739a192fd6780fa455e320964c05a9c4",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_mixture(tmp_path_factory.mktemp("golden"))


def digest(batches):
    """The digest that the command prints, worked out apart from it."""
    chain = ""
    for batch in batches:
        for row in range(len(batch["frame_index"])):
            parts = [chain.encode()]
            for name, values in sorted(batch.items()):
                if isinstance(values, list):
                    text = values[row].encode()
                    parts += [name.encode(), b"text", b"", struct.pack("<I", len(text)) + text]
                else:
                    shape = struct.pack(f"<{values.ndim - 1}Q", *values.shape[1:])
                    parts += [name.encode(), values.dtype.name.encode(), shape, values[row].tobytes()]
            chain = hashlib.sha256(b"".join(struct.pack("<Q", len(part)) + part for part in parts)).hexdigest()
    return chain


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
    (name, recipe), file = CASES[case], tmp_path / "recipe.json"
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
