"""The recipe keys that policy training needs, each against NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import epifeed
from support.samples import fingerprint, read_all, read_field
from support.writers.lerobot import STATE, TASKS, picture_column, write_lerobot
from support.writers.zarrs import pattern

pytestmark = pytest.mark.filterwarnings("error::epifeed.DataWarning")

LENGTHS = {0: 9, 1: 6, 2: 12, 3: 7, 4: 2, 5: 8, 7: 5, 8: 11, 9: 4, 12: 10}
ROWS = sum(LENGTHS.values())
HEIGHT = 24
WIDTH = 32
MODES = ["min-max", "mean-std", "quantile"]


def map_of_places():
    """Red is 8 times a pixel's row and green 8 times its column, so a crop shows where it was cut."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    return np.stack([8 * rows, 8 * columns, 255 * (rows % 2)], -1).astype(np.uint8)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    episodes = np.repeat(list(LENGTHS), list(LENGTHS.values()))
    left = np.concatenate([np.arange(length)[::-1] for length in LENGTHS.values()])
    columns = {
        "success": np.isin(episodes, [1, 3, 8]) & (left == 0),
        "quality": (episodes / 10).astype(np.float32),
        "pose": pattern((ROWS, 6), np.float64, salt=2),
        "jaw": pattern((ROWS,), salt=3),
        "task_index": np.where((episodes == 0) & (left == 0), 1, episodes % 3),
        "map": picture_column([map_of_places()] * ROWS),
    }
    features = {"map": {"dtype": "image", "shape": [HEIGHT, WIDTH, 3]}}
    return write_lerobot(tmp_path_factory.mktemp("policy"), "v3.0", LENGTHS, {}, columns, features)


def episodes_of(data, **recipe):
    return sorted(set(read_all(data, {**recipe, "fields": {"action": {}}})["episode_index"].tolist()))


def normalised(values, population, mode):
    population = population.astype(np.float64)
    if mode == "mean-std":
        return (values - population.mean(0)) / population.std(0)
    low, high = np.quantile(population, [0, 1] if mode == "min-max" else [0.01, 0.99], axis=0)
    return 2 * (values - low) / (high - low) - 1


@pytest.mark.parametrize(
    ("seconds", "offsets"),
    [([0.3, -0.1, 0, 0.3], [3, -1, 0, 3]), ({"start": -0.2, "stop": 0.3}, range(-2, 3)), ([0.70005], [7])],
)
def test_seconds_are_offsets_at_the_datasets_rate(data, seconds, offsets):
    got = read_all(data, {"fields": {"action": {"seconds": seconds}}})
    (rows, padded) = data.window(offsets)
    assert_array_equal(got["action"], data.columns["action"][rows], strict=True)
    assert_array_equal(got["action_is_pad"], padded, strict=True)


def test_seconds_need_a_rate_from_the_recipe_where_the_data_has_none(buffer):
    fields = {"action": {"seconds": [-0.5, 0.25]}}
    with pytest.raises(ValueError, match="states no rate"):
        epifeed.Dataset(buffer, {"fields": fields})
    got = read_all(buffer, {"fps": 8, "fields": fields})["action"]
    assert_array_equal(got, read_field(buffer, "action", offsets=[-4, 2]))


def test_dropped_steps_are_no_anchors_but_appear_in_windows(data):
    recipe = {"anchors": {"drop_first": 1, "drop_last": 3}, "fields": {"action": {"offsets": [-1, 3]}}}
    got = read_all(data, recipe)
    (rows, padded) = data.window([-1, 3])
    kept = ~padded.any(1)
    assert len(epifeed.Dataset(data, recipe)) == sum(max(length - 4, 0) for length in LENGTHS.values())
    assert_array_equal(got["frame_index"], data.columns["frame_index"][kept])
    assert_array_equal(got["action"], data.columns["action"][rows[kept]])
    assert not got["action_is_pad"].any()


@pytest.mark.parametrize(("share", "count"), [(0.3, 3), (0.001, 1), (0.999, 9)])
def test_a_split_puts_each_whole_episode_in_one_part(data, share, count):
    train, held = (episodes_of(data, split={"validation": share, "part": part}) for part in ["train", "validation"])
    assert (len(held), sorted(train + held)) == (count, list(LENGTHS))
    recipe = {"split": {"validation": share, "part": "validation"}, "fields": {"action": {}}}
    assert_array_equal(read_all(data, recipe)["action"], data.columns["action"][data.rows(*held)])


def test_a_split_follows_its_own_seed_and_not_the_loaders(data):
    splits = [{"validation": 0.3, "part": "validation", "seed": seed} for seed in range(6)]
    assert len({tuple(episodes_of(data, split=split)) for split in splits}) > 3
    recipe = {"split": splits[1], "fields": {"action": {}}}
    assert fingerprint(read_all(data, recipe, seed=1)) == fingerprint(read_all(data, recipe, seed=2))


def test_no_subset_or_filter_moves_an_episode_to_the_other_part(data):
    split = {"validation": 0.5, "part": "train"}
    train = episodes_of(data, split=split)
    assert episodes_of(data, split=split, episodes=[0, 1, 2, 3, 4, 5]) == [e for e in train if e <= 5]
    assert episodes_of(data, split=split, filter={"min_length": 7}) == [e for e in train if LENGTHS[e] >= 7]


@pytest.mark.parametrize("mode", MODES)
def test_a_part_is_normalised_by_the_whole_dataset(data, mode):
    recipe = {"split": {"validation": 0.2, "part": "validation"}, "fields": {"action": {"normalize": mode}}}
    got = read_all(data, recipe)
    action = data.columns["action"]
    assert_allclose(got["action"], normalised(action[data.rows(*got["episode_index"])], action, mode), atol=1e-6)


@pytest.mark.parametrize("absolute", [[3], [-1], ["gripper"]])
def test_relative_actions_subtract_the_anchors_state_from_every_step(data, absolute):
    got = read_field(data, "action", offsets=[-1, 0, 4], relative={"to": STATE, "absolute": absolute})
    state = data.columns[STATE] * np.float32([1, 1, 1, 0])
    assert_array_equal(got, data.columns["action"][data.window([-1, 0, 4])[0]] - state[:, None], strict=True)


def test_columns_pair_actions_with_a_state_of_another_width(data):
    got = read_field(data, "action", relative={"to": ["pose", "jaw"], "absolute": [1], "columns": [4, 0, -1]})
    pose = data.columns["pose"]
    jaw = data.columns["jaw"]
    assert_array_equal(got, data.columns["action"] - np.stack([pose[:, 4], 0 * jaw, pose[:, 0], jaw], 1))


@pytest.mark.parametrize("mode", MODES)
def test_relative_actions_are_normalised_by_their_own_unpadded_values(data, mode):
    got = read_field(data, "action", offsets=[0, 1, 5], relative={"to": STATE}, normalize=mode, pad="zero")
    rows, padded = data.window([0, 1, 5])
    relative = data.columns["action"][rows] - data.columns[STATE][:, None]
    assert_allclose(got[~padded], normalised(relative[~padded], relative[~padded], mode), atol=1e-6)
    assert not got[padded].any()


def test_a_stored_field_can_be_renamed_and_used_twice(data):
    got = read_all(data, {"fields": {"now": {"from": STATE}, "next": {"from": STATE, "offsets": [1]}}})
    assert set(got) == {"now", "next", "next_is_pad", "episode_index", "frame_index", "task"}
    assert_array_equal(got["now"], data.columns[STATE], strict=True)
    assert_array_equal(got["next"], data.columns[STATE][data.window([1])[0]], strict=True)


@pytest.mark.parametrize(
    ("names", "dtype"), [(["jaw", STATE], np.float32), ([STATE, "pose"], np.float64), (["jaw", "success"], np.float32)]
)
def test_joined_fields_lie_side_by_side_in_the_order_given(data, names, dtype):
    joined = np.column_stack([data.columns[name] for name in names]).astype(dtype)
    assert_array_equal(read_field(data, "joined", **{"from": names}), joined, strict=True)


def test_width_adds_zeros_after_normalising_and_a_mask(data):
    field = {"from": ["action", "jaw"], "offsets": [0, 2], "normalize": "min-max", "width": 8}
    got = read_all(data, {"fields": {"wide": field}})
    joined = np.column_stack([data.columns["action"], data.columns["jaw"]])
    assert got["wide"].shape == (ROWS, 2, 8)
    assert_allclose(got["wide"][..., :5], normalised(joined, joined, "min-max")[data.window([0, 2])[0]], atol=1e-6)
    assert not got["wide"][..., 5:].any()
    assert_array_equal(got["wide_mask"], np.tile(np.arange(8) < 5, (ROWS, 1)), strict=True)


@pytest.mark.parametrize(
    ("tests", "kept"),
    [
        ({"min_length": 10}, [2, 8, 12]),
        ({"min_length": 4, "max_length": 6}, [1, 7, 9]),
        ({"task": TASKS[1]}, [0, 1, 4, 7]),
        ({"task": [TASKS[0], TASKS[2]]}, [0, 2, 3, 5, 8, 9, 12]),
        ({"task_contains": ["DRAWER", "杯子"]}, [0, 1, 2, 4, 5, 7, 8]),
        ({"where": [{"field": "success", "equals": True}]}, [1, 3, 8]),
        ({"where": [{"field": "success", "equals": True, "steps": "last"}]}, [1, 3, 8]),
        ({"where": [{"field": "success", "equals": False, "steps": "all"}]}, [0, 2, 4, 5, 7, 9, 12]),
        ({"where": [{"field": "task_index", "equals": 1, "steps": "first"}]}, [1, 4, 7]),
        ({"where": [{"field": "quality", "equals": [0.1, 0.7]}]}, [1, 7]),
        ({"where": [{"field": "quality", "min": 0.7, "max": 0.9}]}, [7, 8, 9]),
        ({"min_length": 7, "task_contains": "cube", "where": [{"field": "success", "equals": True}]}, [3]),
    ],
)
def test_a_filter_keeps_the_episodes_that_pass_all_its_tests(data, tests, kept):
    assert episodes_of(data, filter=tests) == kept


def test_a_filter_can_test_one_dimension_of_a_vector(data):
    kept = np.unique(data.columns["episode_index"][data.columns[STATE][:, 1] >= 450]).tolist()
    assert 0 < len(kept) < len(LENGTHS)
    assert episodes_of(data, filter={"where": [{"field": STATE, "dimension": "elbow", "min": 450}]}) == kept


@pytest.mark.parametrize("mode", ["center", "centre"])
def test_a_centre_crop_is_the_middle_of_the_resized_picture(data, mode):
    crop = {"mode": mode, "size": [6, 10]}
    assert_array_equal(read_field(data, "map", crop=crop)[0], map_of_places()[9:15, 11:21])
    small = read_field(data, "map", resize=[12, 16], layout="chw")
    assert_array_equal(read_field(data, "map", resize=[12, 16], layout="chw", crop=crop), small[..., 3:9, 3:13])


def test_a_random_crop_reaches_every_place_and_holds_still_over_a_window(data):
    got = read_field(data, "map", offsets=[-1, 0, 1], crop={"mode": "random", "size": [HEIGHT - 1, WIDTH - 2]})
    corners = [tuple(corner) for corner in (got[:, 0, 0, 0, :2] // 8).tolist()]
    assert set(corners) == set(np.ndindex(2, 3))
    for window, (top, left) in zip(got, corners, strict=True):
        assert_array_equal(window, [map_of_places()[top : top + HEIGHT - 1, left : left + WIDTH - 2]] * 3)


@pytest.mark.parametrize("mode", ["random", "random-resized"])
def test_a_crop_depends_on_the_seed_the_epoch_and_the_field_alone(data, mode):
    field = {"from": "map", "crop": {"mode": mode, "size": [8, 8]}}
    alone = epifeed.Dataset(data, {"fields": {"a": field}})
    pair = {"fields": {"a": field, "b": field}}
    got = read_all(data, pair, shuffle=True, batch_size=5, threads=2)
    assert_array_equal([alone[index]["a"] for index in range(ROWS)], got["a"])
    alone.set_epoch(1)
    for other in [got["b"], read_all(data, pair, seed=1)["a"], [alone[index]["a"] for index in range(ROWS)]]:
        assert np.mean(np.all(other == got["a"], axis=(1, 2, 3))) < 0.1


def test_a_random_resized_crop_is_a_box_of_the_asked_area_and_shape(data):
    crop = {"mode": "random-resized", "size": [48, 64], "scale": [0.2, 0.5], "ratio": [1, 2]}
    # Enlarged by the nearest pixel, the corners show the box. The filter moves no draw.
    corners = read_field(data, "map", crop=crop, filter="nearest")[:, [0, -1], [0, -1], :2].astype(int) // 8
    heights, widths = (corners[:, 1] - corners[:, 0] + 1).T
    areas = heights * widths / (HEIGHT * WIDTH)
    ratios = widths / heights
    assert_allclose([areas.min(), areas.max()], [0.2, 0.5], atol=0.04)
    assert_allclose([ratios.min(), ratios.max()], [1, 2], atol=0.15)
    for picture, ((top, left), (bottom, right)) in zip(read_field(data, "map", crop=crop), corners, strict=True):
        box = Image.fromarray(map_of_places()[top : bottom + 1, left : right + 1])
        assert_allclose(picture, np.asarray(box.resize((64, 48), Image.Resampling.BILINEAR), int), atol=1)


@pytest.mark.parametrize("mode", MODES)
def test_unnormalize_gives_back_the_stored_values_without_the_padding(data, mode):
    recipe = {"fields": {"action": {"offsets": [0, 1], "normalize": mode, "width": 6}}}
    loader = epifeed.Loader(data, recipe)
    stored = data.columns["action"][data.window([0, 1])[0]]
    batch = read_all(data, recipe)["action"]
    assert_allclose(loader.unnormalize("action", batch), stored, atol=1e-4, strict=True)
    assert_allclose(loader.unnormalize("action", batch[3, 1, :4].tolist()), stored[3, 1], atol=1e-4)
    assert_array_equal(loader.normalize("action", stored), batch[..., :4], strict=True)


def test_slots_that_only_reorder_keep_each_dimensions_statistics(buffer):
    keys = {"width": 2, "slots": [1, 0], "normalize": "min-max", "stats": {"min": [0, 0], "max": [10, 100]}}
    dataset = epifeed.Dataset(buffer, {"fields": {"action": keys}})
    assert_allclose(dataset.normalize("action", [5.0, 25.0]), [0, -0.5], atol=1e-6)
    assert_allclose(dataset.unnormalize("action", [-0.5, 0.0]), [5, 25], atol=1e-5)


def test_unnormalize_leaves_relative_actions_relative(data):
    dataset = epifeed.Dataset(data, {"fields": {"action": {"relative": {"to": STATE}, "normalize": "mean-std"}}})
    restored = dataset.unnormalize("action", dataset[5]["action"]) + data.columns[STATE][5]
    assert_allclose(restored, data.columns["action"][5], atol=1e-4)


def test_unnormalize_refuses_another_field_or_shape(data):
    dataset = epifeed.Dataset(data, {"fields": {"action": {"normalize": "min-max"}, STATE: {}}})
    with pytest.raises(ValueError, match=f'normalises no field "{STATE}"'):
        dataset.unnormalize(STATE, np.zeros(4))
    with pytest.raises(ValueError, match=r"must end in the shape \[4\]"):
        dataset.unnormalize("action", np.zeros((4, 2)))


def test_the_resolved_recipe_is_json_and_gives_the_same_samples(data):
    recipe = {
        "split": {"validation": 0.2, "part": "train"},
        "filter": {"task_contains": "the", "min_length": 5},
        "fields": {"action": {"seconds": [0, 0.1], "relative": {"to": STATE}, "normalize": "quantile", "width": 5}},
    }
    resolved = json.loads(json.dumps(epifeed.Dataset(data, recipe).recipe))
    assert len(resolved["fields"]["action"]["stats"]["q99"]) == 4
    assert fingerprint(read_all(data, resolved)) == fingerprint(read_all(data, recipe))


def test_a_transform_gets_each_batch_once_and_the_loop_gets_its_result(data):
    seen = []

    def doubled(batch):
        seen.append(len(batch["task"]))
        return 2 * batch["action"]

    loader = epifeed.Loader(data, {"fields": {"action": {}}}, batch_size=32, shuffle=False, transform=doubled)
    assert_array_equal(np.concatenate(list(loader)), 2 * data.columns["action"])
    assert seen == [32, 32, ROWS - 64]


def test_an_error_in_a_transform_reaches_the_loop_as_it_is(data):
    with pytest.raises(KeyError, match="absent"):
        list(epifeed.Loader(data, {"fields": {"action": {}}}, transform=lambda batch: batch["absent"]))
    with pytest.raises(ValueError, match="transform must be a function"):
        epifeed.Loader(data, transform="flip")


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("action", {"seconds": [0.13]}, "0.13 s falls between steps at 10 a second; the nearest is 0.1 s"),
        ("action", {"seconds": [0], "offsets": [0]}, "not both"),
        ("action", {"relative": {"to": "pose"}}, "pair them up with `columns`"),
        ("action", {"relative": {"to": "pose", "columns": [0]}}, "one for each of the 4"),
        ("action", {"relative": {"to": STATE, "absolute": [4]}}, "no dimension 4 among 4"),
        ("action", {"relative": {"to": STATE, "absolute": ["griper"]}}, "gripper"),
        ("action", {"width": 3}, "cannot hold the field's 4 values"),
        ("action", {"crop": {"mode": "center", "size": [2, 2]}}, "applies only to pictures"),
        ("both", {"from": ["action", "map"]}, "cannot be joined"),
        ("map", {"mean": 0.5, "std": [0.2, 0, 0.2]}, "std: it must be above 0"),
        ("map", {"mean": [124, 116, 104], "std": 58}, "divide `mean` and `std` by 255"),
        ("frame_index", {"from": "jaw"}, "already has this name"),
        ("map", {"crop": {"mode": "random", "size": [25, 8]}}, r"exceeds the picture's \[24, 32\]"),
        ("map", {"crop": {"mode": "random-resized", "size": [8, 8], "scale": [0.5, 2]}}, "at most 1"),
    ],
)
def test_a_mistake_in_a_field_is_refused_by_name(data, name, keys, message):
    with pytest.raises(ValueError, match=rf"fields\.{name}.*{message}"):
        epifeed.Dataset(data, {"fields": {name: keys}})


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"anchors": {"drop_last": 12}}, "leaves no samples"),
        ({"anchors": {"drop_first": -1}}, "anchors.drop_first"),
        ({"split": {"validation": 10, "part": "train"}}, "give a share"),
        ({"split": {"validation": 0.1}}, "missing key `part`"),
        ({"filter": {"task": "Open the drawers"}}, 'no task "Open the drawers".*"Open the drawer"'),
        ({"filter": {"task_contains": "banana"}}, "leaves no samples"),
        ({"filter": {"where": [{"field": "action", "min": 0}]}}, "name a `dimension`"),
        ({"filter": {"where": [{"field": "jaw"}]}}, "give `equals`, `min` or `max`"),
    ],
)
def test_a_mistake_in_the_choice_of_anchors_is_refused(data, recipe, message):
    with pytest.raises(ValueError, match=message):
        epifeed.Dataset(data, recipe)
