"""A mixture that cannot work is refused, with the key or dataset at fault named."""

import pytest

import epifeed
from support.writers.mixtures import mixed, write_mixture

ACTION = ["action"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_mixture(tmp_path_factory.mktemp("mixture"))


def second_has(**keys):
    return mixed(None, ACTION, {1: keys})


def second_action_has(**keys):
    return second_has(fields={"action": keys})


REFUSALS = {
    "no datasets": ({"datasets": []}, "datasets.*1 to 4096"),
    "too many": ({"datasets": 4097 * [{"path": "arm.zarr"}]}, "datasets.*4096"),
    "a table of datasets": ({"datasets": {"path": "arm.zarr"}}, r"\[\[datasets\]\]"),
    "a bare path": ({"datasets": ["arm.zarr"]}, r"datasets\[0\].*path ="),
    "no path": ({"datasets": [{"weight": 1}]}, r"datasets\[0\].*path"),
    "nesting": (second_has(datasets=[{"path": "robot"}]), r"datasets\[1\].*datasets.*top"),
    "an epoch of its own": (second_has(epoch_samples=5), r"datasets\[1\].*epoch_samples.*top"),
    "an empty epoch": (mixed(epoch_samples=0), "epoch_samples"),
    "an endless epoch": (mixed(epoch_samples=2**60), "epoch_samples"),
    "half a sample": (mixed(epoch_samples=1.5), "epoch_samples"),
    "some weights": (second_has(weight=2), "each a `weight`, or none"),
    "a weight of 0": (mixed([1, 0, 1]), r"datasets\[1\].*weight.*above 0"),
    "a negative weight": (mixed([1, 1, -2]), r"datasets\[2\].*weight.*above 0"),
    "a weight as text": (mixed([1, "2", 1]), r"datasets\[1\].*weight.*number"),
    "weights that overflow": (mixed(3 * [1e308]), "finite weights"),
    "a misspelt weight": (second_has(wieght=2), r'datasets\[1\].*"weight"'),
    "a misspelt own key": (second_has(epsiodes=[0]), r"datasets\[1\].*episodes"),
    "a misspelt shared key": (mixed(epsiodes=[0]), "^epsiodes.*episodes"),
    "an unmapped field": (mixed(None, ACTION, {2: {"fields": {}}}), r"datasets\[2\].*action.*actions"),
    "no rate": (mixed(None, ACTION, {2: {"fps": None}}), r"datasets\[2\].*fps"),
    "a shared rate": (mixed(fps=10), "^fps.*each dataset"),
    "a rate between the times": (second_has(fps=15), r"datasets\[1\].*seconds"),
    "another width": (second_action_has(width=9), r"\[3, 8\].*arm.zarr.*\[3, 9\].*robot"),
    "another window": (second_action_has(offsets=[0]), r"\[3, 8\].*arm.zarr.*\[1, 8\].*robot"),
    "another dtype": (second_action_has(dtype="float16"), "float32.*arm.zarr.*float16.*robot"),
    "another flag": (second_action_has(drop={"chance": 0.1}), "robot.*action_is_dropped.*arm.zarr"),
    "a field of its own": (second_has(fields={"index": {}}), "robot.*index.*arm.zarr.*absent"),
    "a lacking field": (mixed(own={0: {"absent": []}}), r"datasets\[0\].*wrist"),
    "an unknown absent field": (second_has(absent=["wrsit"]), r"datasets\[1\].*absent.*wrsit"),
    "absent but mapped": (mixed(own={1: {"absent": ["wrist"]}}), r"datasets\[1\]|robot"),
    "absent everywhere": (
        {"fields": {"act": {}, "depth": {}}, "datasets": [{"path": "arm.zarr", "absent": ["depth"]}]},
        "absent.*depth",
    ),
    "a taken name": (
        {"fields": {"dataset_index": {"from": "act"}}, "datasets": [{"path": "arm.zarr"}]},
        "dataset_index",
    ),
    "an unknown episode": (second_has(episode_weights={9: 2}), r"datasets\[1\].*episode_weights.*9"),
    "a negative episode weight": (second_has(episode_weights={1: -1}), r"datasets\[1\].*episode_weights.*0 or more"),
    "no episode left": (second_has(episodes=[1], episode_weights={1: 0}), r"datasets\[1\].*episode_weights.*weight 0"),
    "a list of episode weights": (second_has(episode_weights=[1, 2]), r"datasets\[1\].*episode_weights.*table"),
    "an episode by name": (second_has(episode_weights={"first": 2}), r"datasets\[1\].*episode_weights"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_wrong_recipe_is_a_usage_error(folder, case):
    recipe, named = REFUSALS[case]
    with pytest.raises(ValueError, match=named) as raised:
        epifeed.Loader(folder, recipe)
    assert isinstance(raised.value, epifeed.Error)


def test_a_missing_dataset_is_named_by_its_whole_path(folder):
    with pytest.raises(FileNotFoundError, match=str(folder / "elsewhere")):
        epifeed.Loader(folder, second_has(path="elsewhere"))


def test_a_missing_dataset_shows_before_the_others_are_read(folder):
    recipe = mixed(None, ACTION, {0: {"episodes": [999]}, 2: {"path": "elsewhere"}})
    with pytest.raises(FileNotFoundError, match="elsewhere"):
        epifeed.Loader(folder, recipe)


def test_a_list_of_paths_is_pointed_to_datasets(folder):
    with pytest.raises(ValueError, match=r"one path.*`datasets`"):
        epifeed.Loader([folder / "arm.zarr", folder / "robot"])


@pytest.mark.parametrize("method", ["normalize", "unnormalize"])
@pytest.mark.parametrize("dataset", [None, 3, -1, "robot"])
def test_normalising_needs_the_index_of_a_dataset(folder, method, dataset):
    with pytest.raises(epifeed.Error, match="dataset"):
        getattr(epifeed.Dataset(folder, mixed()), method)("action", [0.0, 0.0], dataset=dataset)


@pytest.mark.parametrize("recipe", [mixed([1, 1, 1]), mixed(epoch_samples=90), second_has(episode_weights={0: 2})])
def test_a_weighted_recipe_cannot_give_each_sample_once(folder, recipe):
    with pytest.raises(ValueError, match=r"each_once.*weights"):
        epifeed.Loader(folder, recipe, each_once=True)


@pytest.mark.parametrize(
    ("recipe", "named"),
    [
        (mixed([5, 4, 2]), r"datasets\[1\]\.weight"),
        (mixed(), r"datasets\[0\]\.weight"),
        (mixed([5, 3, 2], epoch_samples=91), "epoch_samples"),
        (mixed([5, 3, 2], own={2: {"episodes": [5]}}), r"datasets\[2\]\.episodes"),
        (mixed([5, 3, 2], own={2: {"episode_weights": {5: 2}}}), r"datasets\[2\]\.episode_weights"),
        (mixed([5, 3, 2], own={0: {"fps": 10}}), r"datasets\[0\]\.f"),
        (mixed([5, 3, 2], ["action", "front"]), "fields.wrist"),
        (mixed([5, 3, 2]) | {"datasets": mixed([5, 3, 2])["datasets"][::-1]}, r"datasets\[0\]\.episodes"),
    ],
)
def test_the_state_of_another_mixture_is_refused(folder, recipe, named):
    state = epifeed.Loader(folder, mixed([5, 3, 2])).state_dict()
    with pytest.raises(ValueError, match=named):
        epifeed.Loader(folder, recipe).load_state_dict(state)
