"""`info`, `episodes`, and the evaluation of a loader or a dataset: the same samples with nothing random."""

import json
import pickle

import h5py
import numpy as np
import pytest
import torch

import epifeed
from support.processes import command
from support.samples import anchors, fingerprint, fingerprints, read_all
from support.writers.hdf5s import demo, write_robomimic
from support.writers.lerobot import LENGTHS, TASKS, write_lerobot
from support.writers.mixtures import EPISODES, STORED, mixed, places, write_mixture
from support.writers.zarrs import pattern, write_buffer

STEPS = [5, 3, 6, 4, 7, 2, 5, 4, 6, 3, 4, 5]
ALL = range(len(STEPS))
EPISODE = np.repeat(ALL, STEPS)
ARRAYS = {
    # Each episode has its own scale, so statistics of a part differ from those of the whole.
    "action": (pattern((54, 3)) * (1 + EPISODE[:, None])).astype(np.float32),
    "image": pattern((54, 12, 16, 3), np.uint8),
    "success": (EPISODE % 3 > 0).astype(np.float32),
    "tokens": pattern((54, 4, 4), np.int32) % 50,
}
SPLIT = {"validation": 0.35, "test": 0.2, "part": "train"}
JITTER = {"brightness": [0.5, 1.5]}

# Each has the keys of a field that draws, and those of one that gives what its evaluation should.
RANDOM = {
    "crop": (
        {"from": "image", "crop": {"mode": "random", "size": [8, 10]}},
        {"from": "image", "crop": {"mode": "center", "size": [8, 10]}},
    ),
    "augment": (
        {"from": "image", "offsets": [-1, 0], "augment": {"jitter": JITTER, "noise": {}, "blur": {}}},
        {"from": "image", "offsets": [-1, 0]},
    ),
    "steps": (
        {"from": "image", "augment": {"steps": [{"flip": "horizontal"}, {"rotate": [5, 20]}, {"jitter": JITTER}]}},
        {"from": "image"},
    ),
    "lerobot": (
        {"from": "image", "augment": {"preset": "lerobot"}, "resize": [6, 8], "flip": "vertical"},
        {"from": "image", "resize": [6, 8], "flip": "vertical"},
    ),
    "noise": (
        {"from": "action", "noise": {"snr": 10}, "normalize": "mean-std"},
        {"from": "action", "normalize": "mean-std"},
    ),
    "drop": (
        {"from": "action", "offsets": [0, 1], "drop": {"chance": 0.5, "to": "mean"}},
        {"from": "action", "offsets": [0, 1], "drop": {"chance": 0}},
    ),
}
EVERYTHING = {
    **{name: random for name, (random, _) in RANDOM.items()},
    "groot": {"from": "image", "augment": {"preset": "groot"}},
    "zoom": {"from": "image", "crop": {"mode": "random-resized", "size": [5, 5]}},
    "goal": {"from": "action", "at": {"future": [1, 5]}},
    "tokens": {"mask_tokens": {"rate": 0.5, "token": 99, "vocabulary": 50}},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_buffer(tmp_path_factory.mktemp("evaluation") / "buffer.zarr", STEPS, ARRAYS)


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return write_lerobot(tmp_path_factory.mktemp("robot"), cameras={})


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return write_mixture(tmp_path_factory.mktemp("mixture"))


def whole(loader):
    batches = list(loader)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def items(dataset):
    return [fingerprint(dataset[index]) for index in range(len(dataset))]


def steps_of(episodes):
    return [(episode, step) for episode in episodes for step in range(STEPS[episode])]


def part_of(path, part, **keys):
    """The episodes of a recipe that names the part itself."""
    return np.unique(read_all(path, {"split": {**SPLIT, "part": part}, **keys})["episode_index"]).tolist()


@pytest.mark.parametrize("feed", [epifeed.Dataset, epifeed.Loader])
def test_info_is_what_inspect_prints_whatever_the_recipe_chooses(robot, feed):
    data = feed(robot, {"episodes": [3, 1], "fields": {"action": {"dimensions": [0]}}})
    assert data.info == json.loads(command("inspect", robot, "--json").stdout)
    assert (data.info["episodes"], data.info["tasks"], data.info["fields"]["action"]["shape"]) == (4, TASKS, [4])
    assert data.episodes == [1, 3]


def test_a_mixture_has_info_and_episodes_for_each_dataset(mixture):
    data = epifeed.Dataset(mixture, mixed(own={1: {"episodes": [2, 0]}}))
    assert [info["steps"] for info in data.info] == [sum(lengths.values()) for lengths in EPISODES]
    assert data.episodes == [[0, 1, 2], [0, 2], [2, 5]]


def test_a_mixture_of_one_still_gives_lists(path):
    data = epifeed.Dataset(path.parent, {"datasets": [{"path": path.name, "limit": 2}]})
    assert (data.episodes, [info["episodes"] for info in data.info]) == ([[0, 1]], [12])


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize("case", RANDOM)
def test_an_evaluation_is_the_recipe_without_its_draws(path, case, engine):
    random, fixed = RANDOM[case]
    loader = epifeed.Loader(path, {"fields": {"x": random}}, seed=3, engine=engine)
    expected = fingerprints([read_all(path, {"fields": {"x": fixed}})])
    assert fingerprints(loader.evaluation()) == expected
    assert sorted(fingerprints(loader)) != sorted(expected)


def test_a_random_crop_becomes_the_middle_of_the_picture(path):
    got = whole(epifeed.Loader(path, {"fields": {"x": RANDOM["crop"][0]}}).evaluation())
    np.testing.assert_array_equal(got["x"], ARRAYS["image"][:, 2:10, 3:13])


def test_a_random_resized_crop_keeps_the_middle_of_its_ranges(path):
    crop = {"mode": "random-resized", "size": [8, 8], "scale": [1 / 6, 0.5], "ratio": [0.5, 2]}
    got = whole(epifeed.Loader(path, {"fields": {"image": {"crop": crop}}}).evaluation())
    np.testing.assert_array_equal(got["image"], ARRAYS["image"][:, 2:10, 4:12])


def test_a_crop_step_that_always_applies_is_centred_and_others_are_off(path):
    def evaluated(**step):
        fields = {"image": {"augment": {"steps": [{"crop": 0.5, **step}]}}}
        return whole(epifeed.Loader(path, {"fields": fields}).evaluation())["image"]

    middle = torch.from_numpy(ARRAYS["image"][:, 3:9, 4:12]).permute(0, 3, 1, 2).float()
    enlarged = torch.nn.functional.interpolate(middle, (12, 16), mode="bilinear").permute(0, 2, 3, 1).numpy()
    np.testing.assert_allclose(evaluated(), enlarged, atol=1.5)
    np.testing.assert_array_equal(evaluated(chance=0.9), ARRAYS["image"])


def test_a_future_becomes_the_middle_offset_or_the_last_step(path):
    got = whole(epifeed.Loader(path, {"episodes": [4], "fields": {"goal": EVERYTHING["goal"]}}).evaluation())
    assert got["goal_offset"].tolist() == [3, 3, 3, 3, 2, 1, 0]
    np.testing.assert_array_equal(got["goal"], ARRAYS["action"][EPISODE == 4][[3, 4, 5, 6, 6, 6, 6]])


def test_a_choice_of_wordings_becomes_the_first_and_no_text_is_dropped(robot):
    task = {"choose": {TASKS[0]: [["grab it", "take it"], "lift it"]}, "drop": {"chance": 0.9}}
    got = whole(epifeed.Loader(robot, {"fields": {"task": task}}).evaluation())
    assert got["task"].tolist() == np.repeat(["grab it", *TASKS[1:], "grab it"], list(LENGTHS.values())).tolist()
    assert not got["task_is_dropped"].any()


def test_clips_are_evenly_spaced_and_whole(path):
    def recipe(**clips):
        return {"clips": {"length": 3, "count": 3, **clips}, "fields": {"action": {}}}

    loader = epifeed.Loader(path, {**recipe(within=1, random_length={"min": 1}), "repeat": 4})
    assert fingerprints(loader.evaluation()) == fingerprints(epifeed.Loader(path, recipe(start="even"), shuffle=False))


def test_it_has_the_names_dtypes_and_shapes_of_training(path):
    loader = epifeed.Loader(path, {"fields": EVERYTHING, "split": SPLIT}, batch_size=4)
    trained, evaluated = (fingerprints(feed)[0] for feed in [loader, loader.evaluation("validation")])
    assert [entry[:3] for entry in evaluated] == [entry[:3] for entry in trained]


def test_seeds_epochs_and_engines_change_nothing(path):
    recipe = {"fields": EVERYTHING}
    loader = epifeed.Loader(path, recipe).evaluation()
    first = fingerprints(loader)
    assert (whole(loader)["tokens"] == 99).any()
    assert fingerprints(loader) == first
    assert fingerprints(epifeed.Loader(path, recipe, seed=9, batch_size=5, engine="wasm").evaluation()) == first
    data = epifeed.Dataset(path, recipe, seed=4).evaluation()
    data.set_epoch(7)
    assert items(data) == first


@pytest.mark.parametrize(
    "keys",
    [
        {"repeat": 3},
        {"epoch_samples": 7},
        {"episode_weights": {0: 5, 1: 0}},
        {"block_shuffle": {"size": 4, "blocks": 2}},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_every_sample_comes_once_and_in_stored_order(path, keys):
    recipe = {"fields": {"action": {}}, **keys}
    loader = epifeed.Loader(path, recipe, batch_size=5, drop_last=True, max_substitutions=2).evaluation()
    assert (len(loader), anchors(loader)) == (11, steps_of(ALL))
    assert items(epifeed.Dataset(path, recipe).evaluation()) == fingerprints(loader)


def test_the_recipe_key_and_the_resolved_recipe_evaluate_too(path):
    recipe = {"fields": EVERYTHING, "repeat": 2}
    evaluation = epifeed.Dataset(path, recipe).evaluation()
    assert items(epifeed.Dataset(path, {**recipe, "evaluation": True}, seed=1)) == items(evaluation)
    assert items(epifeed.Dataset(path, evaluation.recipe, seed=2)) == items(evaluation)


def test_training_goes_on_as_if_nothing_had_happened(path):
    loader, untouched = (epifeed.Loader(path, {"fields": EVERYTHING}, batch_size=4, seed=2) for _ in range(2))
    batches = iter(loader)
    seen = [next(batches)]
    state = loader.state_dict()
    evaluation = loader.evaluation()
    evaluation.set_epoch(5)
    assert anchors(evaluation) == steps_of(ALL)
    assert loader.state_dict() == state
    assert fingerprints([*seen, *batches]) == fingerprints(untouched)

    data = epifeed.Dataset(path, {"fields": EVERYTHING})
    before = items(data)
    data.evaluation().set_epoch(5)
    assert items(data) == before


def test_a_loaders_batch_size_output_and_transform_are_kept(path):
    loader = epifeed.Loader(path, batch_size=20, output="torch", transform=lambda batch: batch["action"])
    got = list(loader.evaluation())
    assert [len(actions) for actions in got] == [20, 20, 14]
    assert torch.equal(torch.cat(got), torch.from_numpy(ARRAYS["action"]))


@pytest.mark.parametrize("part", ["train", "validation", "test"])
def test_a_part_is_normalised_with_the_statistics_of_training(path, part):
    recipe = {"split": SPLIT, "stats_over": "episodes", "fields": {"action": {"normalize": "min-max"}}}
    loader = epifeed.Loader(path, recipe)
    evaluation = loader.evaluation(part)
    assert evaluation.episodes == part_of(path, part)
    trained = ARRAYS["action"][np.isin(EPISODE, part_of(path, "train"))]
    stored = ARRAYS["action"][np.isin(EPISODE, evaluation.episodes)]
    expected = 2 * (stored - trained.min(0)) / np.ptp(trained, axis=0) - 1
    np.testing.assert_allclose(whole(evaluation)["action"], expected, atol=1e-5)
    assert evaluation.recipe["fields"] == loader.recipe["fields"]


@pytest.mark.parametrize("feed", [epifeed.Dataset, epifeed.Loader])
@pytest.mark.parametrize(
    "copy", [lambda data: data, lambda data: pickle.loads(pickle.dumps(data))], ids=["", "pickled"]
)
def test_a_filter_that_reads_data_applies_to_the_other_part(path, feed, copy):
    recipe = {"split": SPLIT, "filter": {"where": [{"field": "success", "equals": 1}]}, "fields": {"action": {}}}
    held_out = part_of(path, "validation")
    expected = [episode for episode in held_out if episode % 3]
    assert [] != expected != held_out
    data = copy(feed(path, recipe))
    validation = copy(data.evaluation("validation"))
    assert validation.episodes == validation.evaluation().episodes == expected
    assert validation.evaluation("train").episodes == data.evaluation().episodes == data.episodes


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_of_a_data_loader_give_the_same_samples(path, start):
    validation = epifeed.Dataset(path, {"fields": EVERYTHING, "split": SPLIT}).evaluation("validation")
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start}
    batches = list(torch.utils.data.DataLoader(validation, batch_size=3, **workers))
    assert anchors(batches) == steps_of(part_of(path, "validation"))
    assert fingerprints(batches) == items(validation)


@pytest.mark.parametrize("world_size", [2, 5])
def test_ranks_together_see_each_sample_once(path, world_size):
    recipe = {"fields": EVERYTHING, "split": SPLIT, "episode_weights": {0: 3}}
    options = {"batch_size": 4, "world_size": world_size, "drop_last": True}
    ranks = [epifeed.Loader(path, recipe, rank=rank, **options).evaluation("test") for rank in range(world_size)]
    seen = [sample for rank in ranks for sample in fingerprints(rank)]
    assert sorted(seen) == sorted(items(epifeed.Dataset(path, recipe).evaluation("test")))


@pytest.mark.parametrize("engine", ["native", "wasm"])
def test_a_weighted_mixture_gives_one_dataset_after_another(mixture, engine):
    recipe = mixed([5, 1, 2], own={1: {"episode_weights": {0: 4}}}, epoch_samples=10)
    evaluation = epifeed.Loader(mixture, recipe, engine=engine).evaluation()
    plain = mixed()
    plain["fields"]["front"]["crop"] = {"mode": "center", "size": [7, 9]}
    assert places(evaluation) == STORED
    assert fingerprints(evaluation) == fingerprints(epifeed.Loader(mixture, plain, shuffle=False))


@pytest.mark.parametrize("engine", ["native", "wasm"])
@pytest.mark.parametrize("without", [0, 1, 2])
def test_a_dataset_without_a_split_gives_nothing_to_a_part(mixture, without, engine):
    def recipe(part, weights=None):
        return mixed(weights, own={without: {"split": False}}, split={"validation": 0.4, "part": part})

    plain = places(epifeed.Loader(mixture, recipe("validation"), shuffle=False))
    expected = [place for place in plain if place[0] != without]
    with pytest.warns(match=rf"datasets\[{without}\].* gives no samples"):
        validation = epifeed.Loader(mixture, recipe("train", [1, 2, 3]), engine=engine).evaluation("validation")
    assert places(validation) == places(pickle.loads(pickle.dumps(validation))) == expected
    assert validation.episodes == [sorted({place[1] for place in expected if place[0] == at}) for at in range(3)]
    data = epifeed.Dataset(mixture, recipe("train", [1, 2, 3])).evaluation("validation")
    assert items(data) == fingerprints(validation)


def test_evaluating_a_part_again_lets_no_training_data_in(mixture):
    recipe = mixed(own={1: {"split": {"validation": 0.4, "part": "train"}}})
    validation = epifeed.Dataset(mixture, recipe).evaluation("validation")
    assert validation.evaluation().episodes == validation.episodes


@pytest.mark.parametrize(("mask", "held_out"), [("train", [2]), ("half_train", [1])])
def test_a_robomimic_mask_is_validated_on_its_sibling(tmp_path, mask, held_out):
    path = write_robomimic(tmp_path / "sim.hdf5", [demo(number, 4) for number in range(4)])
    with h5py.File(path, "a") as root:
        for name, number in {"valid": 2, "half_train": 0, "half_valid": 1, "best": 3}.items():
            root[f"mask/{name}"] = np.array([f"demo_{number}".encode()])
    data = epifeed.Dataset(path, {"filter": {"mask": mask}})
    assert [data.evaluation(part).episodes for part in [None, "validation", "best"]] == [[0], held_out, [3]]
    with pytest.raises(ValueError, match=r"worst"):
        data.evaluation("worst")


def test_a_mask_whose_name_only_ends_in_train_has_no_sibling(tmp_path):
    path = write_robomimic(tmp_path / "sim.hdf5", [demo(number, 4) for number in range(2)])
    with h5py.File(path, "a") as root:
        root["mask/pretrain"] = root["mask/prevalid"] = np.array([b"demo_0"])
    with pytest.raises(ValueError, match="no part of a pair"):
        epifeed.Dataset(path, {"filter": {"mask": "pretrain"}}).evaluation("validation")


@pytest.mark.parametrize(
    ("recipe", "part", "message"),
    [
        ({}, "validation", r"holds nothing out; give it a `split`"),
        ({"split": SPLIT}, "valid", r"part: .*validation"),
        ({"split": SPLIT}, 1, r"part must be a name"),
        ({"split": {"validation": 0.2, "part": "train"}}, "test", r"test"),
    ],
)
def test_a_part_that_is_not_there_is_refused(path, recipe, part, message):
    with pytest.raises(ValueError, match=message):
        epifeed.Dataset(path, recipe).evaluation(part)


class Scaled(epifeed.Dataset):
    """It has its own arguments, and uses the names `info` and `episodes` for itself."""

    def __init__(self, path, gain):
        super().__init__(path, {"split": SPLIT, "fields": {"action": {"noise": {"snr": 0}}}})
        self.gain = gain
        self.info = "mine"
        self.episodes = 12

    def __getitem__(self, index):
        return self.gain * super().__getitem__(index)["action"]


def test_a_subclass_keeps_its_methods_and_attributes(path):
    validation = pickle.loads(pickle.dumps(Scaled(path, 2).evaluation("validation")))
    assert (type(validation), validation.info, validation.episodes) == (Scaled, "mine", 12)
    got = torch.cat(list(torch.utils.data.DataLoader(validation, batch_size=4)))
    np.testing.assert_array_equal(got, 2 * ARRAYS["action"][np.isin(EPISODE, part_of(path, "validation"))])
