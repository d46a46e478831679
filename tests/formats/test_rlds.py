"""RLDS datasets: their shards, versions, splits, episodes and tasks."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import epifeed
from support.disk_cache import settle
from support.processes import command
from support.rlds import assert_holds, column, editing
from support.samples import read_all, read_field, read_scattered
from support.writers.rlds import episodes, shards_of, write_rlds
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

TRAIN = episodes([5, 1, 7, 3, 4])
VAL = episodes([2, 6], first=10)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return write_rlds(tmp_path_factory.mktemp("rlds"), {"train": TRAIN, "val": VAL}, shards=3)


def saying(root, *texts, name="language_instruction", **more):
    """An episode for each list of texts."""
    stored = [{"steps": {"action": pattern((len(said), 2)), name: said}, **more} for said in texts]
    return write_rlds(root, {"train": stored})


def kept(path, **tests):
    return sorted(set(read_all(path, {"filter": tests, "fields": {"action": {}}})["episode_index"].tolist()))


def test_episodes_are_numbered_by_shard_and_then_by_record(arm):
    for got in [read_all(arm), read_scattered(arm)]:
        assert_holds(got, TRAIN)
        assert_array_equal(np.stack([got["episode_index"], got["frame_index"]], 1), got["action"][:, :2])


def test_a_window_ends_with_its_record_whatever_the_flags_say(tmp_path):
    flags = {"is_first": np.array([False, True, True]), "is_last": np.array([True, False, False])}
    stored = [{"steps": {**flags, "x": np.arange(3) + first}} for first in [10, 20]]
    got = read_field(write_rlds(tmp_path, {"train": stored}, shards=1), "x", offsets=[-1, 1])
    assert got.tolist() == [[10, 11], [10, 12], [11, 12], [20, 21], [20, 22], [21, 22]]


@pytest.mark.parametrize("has_text", [True, False])
def test_an_empty_episode_keeps_its_number(tmp_path, has_text):
    stored = episodes([0, 3, 0, 0, 2, 0])
    for episode in [] if has_text else stored:
        del episode["steps"]["language_instruction"]
    path = write_rlds(tmp_path, {"train": stored}, shards=[2, 0, 2, 2])
    got = read_all(path)
    assert_holds(got, stored)
    assert got["episode_index"].tolist() == [1, 1, 1, 4, 4]
    assert json.loads(command("check", path, "--json").stdout)["faults"] == []


def test_a_split_without_steps_is_refused(tmp_path):
    path = write_rlds(tmp_path, {"train": TRAIN, "hollow": episodes([0, 0]), "bare": []})
    for split in ["hollow", "bare"]:
        with pytest.raises(ValueError, match=r"no (steps|episodes)"):
            read_all(f"{path}#{split}")


@pytest.mark.parametrize(
    "template", ["{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}", "{SHARD_INDEX}_{NUM_SHARDS}.{SPLIT}"]
)
def test_shards_are_named_by_the_template_and_not_by_the_folder(tmp_path, template):
    path = write_rlds(tmp_path, {"train": TRAIN}, template=template)
    assert_holds(read_all(path.rename(tmp_path / "renamed")), TRAIN)


def test_another_file_format_is_refused_by_name(tmp_path):
    path = write_rlds(tmp_path, {"train": TRAIN})
    with editing(path / "dataset_info.json") as info:
        info["fileFormat"] = "array_record"
    with pytest.raises(ValueError, match=r'dataset_info\.json.*"array_record"'):
        epifeed.Dataset(path)


def test_a_parent_stands_for_its_highest_version_by_value(tmp_path):
    for number, version in enumerate(["1.9.0", "1.10.0", "0.99.99", "9.0", "2.0.0.incomplete"]):
        write_rlds(tmp_path, {"train": episodes([1], number), "val": episodes([1], number + 10)}, version=version)
    assert read_field(tmp_path / "arm", "action")[0, 0] == 1
    assert read_field(tmp_path / "arm#val", "action")[0, 0] == 11
    assert read_field(tmp_path / "arm/1.9.0", "action")[0, 0] == 0


@pytest.mark.parametrize("missing", ["features.json", "dataset_info.json"])
def test_an_unfinished_download_is_named_and_no_older_version_stands_in(tmp_path, missing):
    write_rlds(tmp_path, {"train": VAL}, version="1.0.0")
    newest = write_rlds(tmp_path, {"train": VAL}, version="2.0.0")
    (newest / missing).unlink()
    for path in [newest, newest.parent, tmp_path]:
        with pytest.raises(epifeed.Error, match=f"2.0.0.*{missing}"):
            epifeed.Dataset(path)


def test_an_unknown_key_of_a_feature_is_ignored(tmp_path):
    path = write_rlds(tmp_path, {"train": VAL})
    features = path / "features.json"
    features.write_text(features.read_text().replace('"tensor":', '"docs": {"unit": "m"}, "tensor":'))
    assert '"docs"' in features.read_text()
    assert_holds(read_all(path), VAL)


def test_the_cache_command_finds_the_entries_of_a_split(tmp_path, arm):
    settle()
    list(epifeed.Loader(f"{arm}#val", disk_cache=tmp_path))
    assert f"{arm}#val" in command("cache", "info", arm, "--disk-cache", tmp_path).stdout


def test_a_folder_is_taken_for_the_dataset_below_it_only_if_there_is_no_other(tmp_path):
    write_rlds(tmp_path, {"train": VAL}, "arm")
    assert_holds(read_all(tmp_path), VAL)
    write_rlds(tmp_path, {"train": VAL}, "hand")
    with pytest.raises(epifeed.Error, match=r"several datasets.*such as .*/arm$"):
        epifeed.Dataset(tmp_path)


@pytest.mark.parametrize(("suffix", "want"), [("#train", TRAIN), ("#val", VAL), ("/#val", VAL), ("#all", TRAIN + VAL)])
def test_a_suffix_chooses_a_split_whose_episodes_count_from_0(arm, suffix, want):
    got = read_all(f"{arm}{suffix}")
    assert_holds(got, want)
    assert set(got["episode_index"]) == set(range(len(want)))


def test_an_unknown_split_is_refused_with_the_known_ones(arm, tmp_path):
    with pytest.raises(ValueError, match=r'no split "test".*"train", "val"'):
        epifeed.Dataset(f"{arm}#test")
    with pytest.raises(ValueError, match=r'no split "train".*"val".*PATH#NAME'):
        epifeed.Dataset(write_rlds(tmp_path, {"val": VAL}))


def test_a_split_of_another_format_is_refused(buffer):
    with pytest.raises(ValueError, match=r"#val.*stores no splits"):
        epifeed.Dataset(f"{buffer}#val")


def test_a_path_that_exists_as_it_is_written_has_no_suffix(arm, tmp_path):
    for name in ["run", "run#val"]:
        shutil.copytree(arm, tmp_path / name)
    assert_holds(read_all(tmp_path / "run#val"), TRAIN)
    assert_holds(read_all(tmp_path / "run#val#val"), VAL)


@pytest.mark.parametrize("name", ["language_instruction", "observation/natural_language_instruction"])
def test_the_task_is_each_steps_instruction(tmp_path, name):
    texts = [["reach", "reach", "grasp", "", "reach"], ["", ""], ["grasp"], ["lift", "drop"]]
    path = saying(tmp_path, *texts, name=name)
    for got in [read_all(path), read_scattered(path)]:
        assert got["task"].tolist() == got[name].tolist() == [text for said in texts for text in said]
    assert kept(path, task="grasp") == [0, 2]
    assert kept(path, task_contains="DRO") == [3]


def test_language_instruction_wins_if_it_is_text(tmp_path):
    def task(first):
        steps = {"language_instruction": first, "observation/natural_language_instruction": ["second"]}
        return read_field(write_rlds(tmp_path, {"train": [{"steps": steps}]}), "task").tolist()

    assert task(["first"]) == ["first"]
    assert task(np.int32([[104, 105, 0]])) == ["second"]


def test_a_stored_task_is_renamed_only_beside_an_instruction(tmp_path):
    got = read_all(saying(tmp_path / "clash", ["lift"], task=7))
    assert (got["task"].tolist(), got["stored_task"].tolist()) == (["lift"], [7])
    got = read_all(saying(tmp_path / "alone", ["lift"], name="note", task=7))
    assert (got["task"].tolist(), "stored_task" in got) == ([7], False)
    assert "task" not in read_all(saying(tmp_path / "none", ["lift"], name="note"))


@pytest.mark.parametrize(
    ("conditions", "want"),
    [
        ([{"field": "success", "equals": True}], [0, 2, 4]),
        ([{"field": "episode_metadata/file_path", "contains": "day1/"}], [1, 3]),
        ([{"field": "episode_metadata/file_path", "contains": ["RUN0", "Run3."]}], [0, 3]),
        ([{"field": "task", "contains": "drawer"}, {"field": "success", "equals": False}], [3]),
        ([{"field": "task", "contains": "the"}, {"field": "episode_metadata/file_path", "contains": "2"}], [2]),
    ],
)
def test_a_filter_tests_an_episodes_numbers_and_text(arm, conditions, want):
    assert kept(arm, where=conditions) == want


@pytest.mark.parametrize("field", ["task", "language_instruction"])
@pytest.mark.parametrize(("steps", "want"), [("any", [0, 1, 2]), ("all", [2]), ("first", [0, 2]), ("last", [1, 2])])
def test_contains_looks_at_the_chosen_steps(tmp_path, field, steps, want):
    path = saying(tmp_path, ["Öffne", "lift"], ["lift", "lift", "öffne es"], ["öffne"], ["lift"], [])
    assert kept(path, where=[{"field": field, "contains": "ÖFFNE", "steps": steps}]) == want


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ({"field": "success", "contains": "1"}, '`contains` is for text, and "success"'),
        ({"field": "observation/image", "contains": "1"}, "`contains` is for text"),
        ({"field": "task", "contains": "a", "equals": 1}, "give only `contains` and `steps`"),
        ({"field": "task", "contains": "a", "dimension": 0}, "give only `contains` and `steps`"),
        ({"field": "episode_metadata/file_path", "min": 1}, "test text with `contains`"),
        ({"field": "episode_metadata/file_path", "equals": "day0/run0.npy"}, "test text with `contains`"),
        ({"field": "episode_metadata/filepath", "contains": "a"}, "episode_metadata/file_path"),
        ({"field": "task", "contains": "no such words"}, "filter"),
    ],
    ids=["number", "picture", "with equals", "with dimension", "min of text", "equals text", "misspelt", "none left"],
)
def test_a_condition_that_does_not_suit_its_field_is_refused(arm, condition, cause):
    with pytest.raises(epifeed.Error, match=cause):
        kept(arm, where=[condition])


@pytest.mark.parametrize(("suffix", "own"), [("", TRAIN), ("#val", VAL), ("#all", TRAIN + VAL)])
def test_statistics_span_all_splits(arm, suffix, own):
    everything = column(TRAIN + VAL, "action").astype(np.float64)
    want = (column(own, "action") - everything.mean(0)) / everything.std(0)
    assert_allclose(read_field(f"{arm}{suffix}", "action", normalize="mean-std"), want, atol=1e-5)
    printed = json.loads(command("stats", f"{arm}{suffix}", "--json").stdout)["action"]
    assert (printed["count"], printed["max"]) == ([len(everything)] * 4, everything.max(0).tolist())
    assert_allclose(printed["q90"], np.quantile(everything, 0.9, axis=0))


def test_statistics_of_chosen_episodes_are_those_of_the_split(arm):
    printed = json.loads(command("stats", f"{arm}#val", "--episodes", 1, "--json").stdout)["action"]
    assert printed["min"] == VAL[1]["steps"]["action"].min(0).tolist()


def test_statistics_are_computed_again_once_another_split_changes(tmp_path):
    for number in [10, 20]:
        new = write_rlds(tmp_path / str(number), {"train": TRAIN, "val": episodes([2], number)})
        path = tmp_path / "10/arm/1.0.0"
        shards_of(new, "val")[0].replace(shards_of(path, "val")[0])
        settle()
        recipe = epifeed.Dataset(path, {"fields": {"action": {"normalize": "min-max"}}}).recipe
        assert recipe["fields"]["action"]["stats"]["max"][0] == number


def test_a_split_that_was_not_downloaded_is_needed_only_for_statistics(tmp_path):
    path = write_rlds(tmp_path, {"train": TRAIN, "val": VAL})
    for shard in shards_of(path, "val"):
        shard.unlink()
    assert_holds(read_all(path), TRAIN)
    with pytest.raises(epifeed.Error, match=r"arm-val\.tfrecord-00000-of-00002.*stats_over"):
        read_field(path, "action", normalize="min-max")
