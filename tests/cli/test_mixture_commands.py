"""`stats`, `check` and `inspect` go through the datasets of a mixture."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import epifeed
from support.processes import command
from support.samples import fingerprints
from support.writers.lerobot import save, write_lerobot
from support.writers.mixtures import ACTIONS, DATASETS, SIZES, alone, mixed, write_mixture
from support.writers.zarrs import pattern, write_buffer

PATHS = [dataset["path"] for dataset in DATASETS]
HEADINGS = [f"datasets[{position}] ({path})" for position, path in enumerate(PATHS)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_mixture(tmp_path_factory.mktemp("mixture"))
    write_buffer(folder / "twin.zarr", [11], {"act": pattern((11, 2), salt=9), "extra": pattern((11, 5))})
    return folder


@pytest.fixture
def run(folder, tmp_path):
    def run(name, recipe, *words, root=folder, status=0):
        save(tmp_path / "recipe.json", recipe)
        return command(name, root, "--recipe", tmp_path / "recipe.json", *words, status=status)

    return run


@pytest.fixture(scope="module")
def saved(folder, tmp_path_factory):
    """The path of the mixture's saved statistics, and what the command printed."""
    place = tmp_path_factory.mktemp("saved")
    save(place / "recipe.json", mixed())
    done = command("stats", folder, "--recipe", place / "recipe.json", "--json", "--out", place / "stats.json")
    return place / "stats.json", json.loads(done.stdout)


def twins(fields, **keys):
    return {
        "fields": fields,
        "datasets": [{"path": "arm.zarr", "weight": 1}, {"path": "twin.zarr", "weight": 3}],
        **keys,
    }


def used(folder, recipe, name="action", statistic="mean"):
    return [entry["fields"][name]["stats"][statistic] for entry in epifeed.Dataset(folder, recipe).recipe["datasets"]]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("inspect", [rf"steps +{size} " for size in SIZES]),
        ("check", [f"faults: 0, notes: 0, episodes that read whole: {count} of {count}" for count in [3, 4, 2]]),
        ("stats", [rf"action\[{values.shape[1] - 1}\] +{values[:, -1].min():.2f} " for values in ACTIONS]),
    ],
    ids=["inspect", "check", "stats"],
)
def test_each_dataset_is_shown_under_its_heading(run, name, lines):
    before, *parts = re.split(r"^(datasets\[.*)\n", run(name, mixed()).stdout, flags=re.MULTILINE)
    assert (before, parts[::2]) == ("", HEADINGS)
    for line, part in zip(lines, parts[1::2], strict=True):
        assert re.search(line, part), part


@pytest.mark.parametrize("name", ["inspect", "check"])
def test_the_json_lists_what_each_whole_dataset_gives_alone(run, folder, name):
    each = [json.loads(command(name, folder / path, "--json").stdout) for path in PATHS]
    recipe = mixed(limit=1)
    assert json.loads(run(name, recipe, "--json").stdout) == each
    assert json.loads(run(name, {"datasets": recipe["datasets"][:1]}, "--json").stdout) == each[:1]
    assert json.loads(run(name, {"episodes": [0]}, "--json", root=folder / PATHS[0]).stdout) == each[0]


def test_inspect_prints_a_loaders_info(run, folder):
    assert json.loads(run("inspect", mixed(), "--json").stdout) == epifeed.Loader(folder, mixed()).info


def test_a_dataset_is_read_in_its_own_layout(run):
    recipe = {"datasets": [{"path": "sim.hdf5", "episode_layout": "groups:data/demo_5"}, {"path": "sim.hdf5"}]}
    assert [report["steps"] for report in json.loads(run("inspect", recipe, "--json").stdout)] == [8, 23]


def test_inspect_lists_groots_groups(tmp_path):
    write_lerobot(tmp_path, cameras={})
    save(tmp_path / "meta/modality.json", {"state": {"arm": {"start": 1, "end": 3}}})
    assert re.search(r"^state\.arm +observation\.state\[1:3\]$", command("inspect", tmp_path).stdout, re.MULTILINE)
    groups = json.loads(command("inspect", tmp_path, "--json").stdout)["groups"]
    assert groups == {"state.arm": {"field": "observation.state", "start": 1, "stop": 3}}


def test_check_goes_on_after_a_faulty_dataset_and_says_where_to_list_its_sound_episodes(run, tmp_path):
    values = pattern((9, 2))
    write_buffer(tmp_path / "sound", [3, 3, 3], {"action": values})
    values[4] = np.nan
    write_buffer(tmp_path / "spoilt", [3, 3, 3], {"action": values})
    recipe = {"datasets": [{"path": "spoilt"}, {"path": "sound"}]}
    reports = json.loads(run("check", recipe, "--json", root=tmp_path, status=1).stdout)
    assert [(report["sound"], report["sound_episodes"]) for report in reports] == [(False, [0, 2]), (True, [0, 1, 2])]
    assert "in its entry of `datasets`:\nepisodes = [0, 2]\n" in run("check", recipe, root=tmp_path, status=1).stdout


@pytest.mark.parametrize("name", ["inspect", "check", "stats"])
def test_a_missing_dataset_is_named_and_no_json_is_printed(run, name):
    done = run(name, {"datasets": [{"path": "arm.zarr"}, {"path": "gone.zarr"}]}, "--json", status=1)
    assert (done.stdout, "gone.zarr: no such file" in done.stderr) == ("", True)


def test_the_saved_file_has_a_version_and_each_datasets_path_and_fields(saved):
    path, printed = saved
    assert json.loads(path.read_text()) == printed
    assert (printed.keys(), printed["version"]) == ({"version", "datasets"}, 1)
    assert [(entry["path"], list(entry["fields"])) for entry in printed["datasets"]] == [
        (path, ["action"]) for path in PATHS
    ]
    for entry, values in zip(printed["datasets"], ACTIONS, strict=True):
        assert_allclose(entry["fields"]["action"]["std"], values.astype(np.float64).std(0))


def test_a_mixture_that_names_the_file_gives_the_samples_of_computed_statistics(folder, saved):
    named = epifeed.Loader(folder, mixed(stats=str(saved[0])))
    assert fingerprints(named) == fingerprints(epifeed.Loader(folder, mixed()))


def test_datasets_find_their_entries_by_path_in_any_order(folder, saved, tmp_path):
    content = json.loads(saved[0].read_text())
    for position, entry in enumerate(content["datasets"]):
        entry["fields"]["action"]["mean"] = [position]
    save(tmp_path / "marked.json", content)
    recipe = mixed(fields=["action"], stats=str(tmp_path / "marked.json"))
    recipe["datasets"] = recipe["datasets"][:0:-1]
    assert used(folder, recipe) == [[2], [1]]


def test_a_path_that_is_listed_twice_keeps_the_statistics_of_each_listing(run, folder, tmp_path):
    datasets = [{"path": "arm.zarr", "episodes": [0]}, {"path": "arm.zarr", "episodes": [2]}]
    recipe = {"fields": {"act": {"normalize": "min-max"}}, "datasets": datasets}
    run("stats", {**recipe, "stats_over": "episodes"}, "--out", tmp_path / "s.json")
    expected = [ACTIONS[0][:12].max(0), ACTIONS[0][13:].max(0)]
    assert_allclose(used(folder, {**recipe, "stats": str(tmp_path / "s.json")}, "act", "max"), expected)


def test_one_dataset_takes_its_entry_by_the_path_after_the_file(folder, saved):
    path, recipe = alone(2)
    data = epifeed.Dataset(folder / path, {**recipe, "stats": f"{saved[0]}#{path}"})
    assert_allclose(data.recipe["fields"]["action"]["stats"]["min"], ACTIONS[2].min(0))
    for chosen in ["", "#other.hdf5"]:
        with pytest.raises(epifeed.Error, match=r"stats\.json: .*arm\.zarr, robot, sim\.hdf5.*FILE\.json#PATH"):
            epifeed.Dataset(folder / path, {**recipe, "stats": f"{saved[0]}{chosen}"})


def test_a_dataset_that_the_file_lacks_is_named(folder, saved):
    with pytest.raises(epifeed.Error, match=r"datasets\[1\].*save them anew"):
        epifeed.Dataset(folder, twins({"action": {"from": "act", "normalize": "min-max"}}, stats=str(saved[0])))


def test_a_file_of_a_later_version_is_refused(folder, saved, tmp_path):
    save(tmp_path / "later.json", {**saved[1], "version": 2})
    with pytest.raises(epifeed.Error, match=r"later\.json.*version 2; upgrade"):
        epifeed.Dataset(folder, mixed(stats=str(tmp_path / "later.json")))


def test_pooled_statistics_are_saved_for_each_dataset_of_the_pool(run, folder, tmp_path):
    fields = {"act": {"normalize": "mean-std"}}
    run("stats", twins(fields, stats="pooled"), "--out", tmp_path / "s.json")
    mean = np.average([ACTIONS[0].mean(0), pattern((11, 2), salt=9).mean(0)], 0, [1, 3])
    assert_allclose(used(folder, twins(fields, stats=str(tmp_path / "s.json")), "act"), [mean, mean], 1e-6)


def test_two_fields_of_the_same_values_each_get_their_own_saved_statistics(run, folder, tmp_path):
    field = {"from": "act", "normalize": "mean-std"}
    recipe = twins({"own": field, "shared": {**field, "stats": "pooled"}})
    run("stats", recipe, "--out", tmp_path / "s.json")
    named = twins({"own": field, "shared": field}, stats=str(tmp_path / "s.json"))
    for name in ["own", "shared"]:
        assert_allclose(used(folder, named, name), used(folder, recipe, name))


def test_a_field_that_is_not_normalised_need_not_fit_the_pool(run, folder):
    recipe = twins({"act": {"normalize": "min-max"}, "state": {"from": "act", "width": 5}}, stats="pooled")
    recipe["datasets"][1]["fields"] = {"state": {"from": "extra"}}
    expected = used(folder, recipe, "act")
    printed = json.loads(run("stats", recipe, "--json").stdout)
    assert_allclose([entry["fields"]["act"]["mean"] for entry in printed["datasets"]], expected)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("stats", ["--episodes", "0"]),
        ("stats", ["--rdt", "arm"]),
        ("check", ["--episode-layout", "file"]),
        ("inspect", ["--episode-layout", "file"]),
    ],
    ids=str,
)
def test_an_option_for_one_dataset_is_refused(run, name, words):
    done = run(name, mixed(), *words, status=2)
    assert (done.stdout, words[0] in done.stderr, "mixture" in done.stderr) == ("", True, True)


def test_a_wrong_field_is_blamed_on_its_dataset_and_nothing_is_saved(run, tmp_path):
    recipe = mixed(fields=["action"], own={2: {"fields": {}}})
    done = run("stats", recipe, "--out", tmp_path / "s.json", status=2)
    assert f"{HEADINGS[2]}: fields.action" in done.stderr
    assert not (tmp_path / "s.json").exists()
