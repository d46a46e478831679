"""RLDS datasets in loaders, mixtures and commands."""

import json
import pickle
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import epifeed
from support.browsing import serving
from support.processes import command
from support.rlds import column
from support.samples import fingerprint, fingerprints, read_all
from support.writers.rlds import episodes, shards_of, write_rlds
from support.writers.zarrs import write_buffer

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

IMAGE = "observation/image"
TRAIN = episodes([5, 1, 0, 7, 3, 8])
VAL = episodes([2, 6], first=10)
PICTURE = {"offsets": [-1, 0], "resize": [10, 14], "crop": {"mode": "random", "size": [8, 9]}}
RECIPE = {"fields": {"action": {"offsets": [0, 1, 3], "normalize": "quantile"}, IMAGE: PICTURE, "task": {}}}


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return write_rlds(tmp_path_factory.mktemp("rlds"), {"train": TRAIN, "val": VAL}, shards=3)


def loader(path, **options):
    return epifeed.Loader(path, RECIPE, **{"batch_size": 4, "seed": 5, **options})


def test_the_samples_are_those_of_a_replay_buffer_with_the_same_episodes(arm, tmp_path):
    arrays = {"action": column(TRAIN + VAL, "action"), "image": column(TRAIN + VAL, IMAGE)}
    buffer = write_buffer(tmp_path / "a.zarr", [len(one["steps"]["action"]) for one in TRAIN + VAL], arrays)

    def samples(path, camera):
        recipe = {"fields": {"action": RECIPE["fields"]["action"], "camera": {"from": camera, **PICTURE}}}
        batches = epifeed.Loader(path, recipe)
        return fingerprints({name: batch[name] for name in batch if name != "task"} for batch in batches)

    assert samples(f"{arm}#all", IMAGE) == samples(buffer, "image")


@pytest.mark.parametrize("options", [{"threads": 4}, {"batch_size": 7, "cache_bytes": 0}], ids=str)
def test_threads_batches_and_memory_change_no_byte(arm, options):
    assert fingerprints(loader(arm, **options)) == fingerprints(loader(arm, threads=1))


def test_ranks_share_out_the_samples_of_one_loader(arm):
    shares = [fingerprints(loader(arm, rank=rank, world_size=3)) for rank in range(3)]
    assert sorted(sample for share in shares for sample in share) == sorted(fingerprints(loader(arm)))


def test_a_state_resumes_on_its_own_split_and_on_no_other(arm):
    first = loader(arm)
    batches = iter(first)
    next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    second = loader(f"{arm.parent}#train", threads=1)
    second.load_state_dict(state)
    assert fingerprints(second) == fingerprints(batches)
    with pytest.raises(epifeed.Error, match=r"episodes|dataset"):
        loader(f"{arm}#val").load_state_dict(state)


def test_a_pickle_keeps_its_split_in_another_folder(arm, monkeypatch, tmp_path):
    monkeypatch.chdir(arm.parents[1])
    data = epifeed.Dataset("arm#val", RECIPE)
    monkeypatch.chdir(tmp_path)
    copy = pickle.loads(pickle.dumps(data))
    assert list(map(fingerprint, copy)) == list(map(fingerprint, data))
    assert len(copy) == 8


def test_a_mixture_names_splits_in_its_paths(arm, tmp_path):
    paths = ["arm#val", str(arm), "arm/1.0.0#all"]
    recipe = {"fields": {"action": {}, "task": {}}, "datasets": [{"path": path} for path in paths]}
    got = read_all(arm.parents[1], recipe)
    for index, stored in enumerate([VAL, TRAIN, TRAIN + VAL]):
        own = got["dataset_index"] == index
        assert_array_equal(got["action"][own], column(stored, "action"))
        assert_array_equal(got["task"][own], column(stored, "language_instruction"))
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    command("check", arm.parents[1], "--recipe", tmp_path / "recipe.json")
    with pytest.raises(ValueError, match='no split "test"'):
        epifeed.Dataset(arm.parents[1], recipe | {"datasets": [{"path": "arm#test"}]})


def test_inspect_gives_the_chosen_split_and_the_others(arm, buffer):
    report = json.loads(command("inspect", f"{arm}#val", "--json").stdout)
    assert (report["format"], report["split"], report["splits"]) == ("rlds", "val", ["train", "val"])
    assert (report["episodes"], report["steps"], report["fps"]) == (2, 8, None)
    assert report["tasks"] == ["stack the cups", "wipe the table"]
    assert [entry["camera_files"] for entry in report["episode_list"]] == [
        [str(file)] for file in shards_of(arm, "val")
    ]
    assert [name for name, field in report["fields"].items() if field["picture"]] == [IMAGE]
    assert "train (of train, val)" in command("inspect", arm).stdout
    other = json.loads(command("inspect", buffer, "--json").stdout)
    assert (other["split"], other["splits"]) == (None, [])


def test_check_covers_the_chosen_split(tmp_path):
    path = write_rlds(tmp_path, {"train": TRAIN, "val": VAL})
    shards_of(path, "val")[1].unlink()
    command("check", path)
    for suffix, sound in [("#val", [0]), ("#all", [*range(7)])]:
        assert json.loads(command("check", f"{path}{suffix}", "--json", status=1).stdout)["sound_episodes"] == sound


@pytest.mark.parametrize(("suffix", "stored"), [("#val", VAL), ("", TRAIN)])
def test_convert_writes_a_split_as_a_replay_buffer(arm, tmp_path, suffix, stored):
    command("convert", f"{arm}{suffix}", tmp_path / "out.zarr", "--image-compressor", "zstd")
    written = zarr.open_group(str(tmp_path / "out.zarr"), mode="r")
    assert_array_equal(written["data/action"][:], column(stored, "action"), strict=True)
    assert_array_equal(written[f"data/{IMAGE}"][:], column(stored, IMAGE), strict=True)
    recipe = {"fields": {name: {} for name in ["action", IMAGE, "task", "success"]}}
    assert fingerprint(read_all(tmp_path / "out.zarr", recipe)) == fingerprint(read_all(f"{arm}{suffix}", recipe))


def test_preview_serves_the_chosen_split(arm):
    def get(path):
        with build_opener(ProxyHandler({})).open(address + path, timeout=60) as response:
            return response.read()

    with serving(f"{arm}#val") as address:
        catalog = json.loads(get("site.json"))["catalog"]
        fields = [field["name"] for field in catalog["fields"]]
        action, said, frame = (
            get(f"rows/{fields.index('action')}/1"),
            get(f"rows/{fields.index('language_instruction')}/1"),
            get(f"frame/{fields.index(IMAGE)}/1/4"),
        )
    steps = VAL[1]["steps"]
    assert [episode["steps"] for episode in catalog["episodes"]] == [2, 6]
    assert_array_equal(np.frombuffer(action, np.float32), steps["action"].ravel())
    assert json.loads(said) == steps["language_instruction"]
    assert frame.endswith(steps[IMAGE][4].tobytes())
